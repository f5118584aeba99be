"""Suppresses the log lines that native libraries write to file descriptor 2."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_STDERR_FD = 2
_lock = threading.Lock()


@contextmanager
def suppress_stderr() -> Iterator[None]:
    """Redirect standard error to the null device. This affects all threads: keep it brief."""
    with _lock, Path(os.devnull).open("wb") as devnull:
        saved_fd = os.dup(_STDERR_FD)
        os.dup2(devnull.fileno(), _STDERR_FD)
        try:
            yield
        finally:
            os.dup2(saved_fd, _STDERR_FD)
            os.close(saved_fd)
