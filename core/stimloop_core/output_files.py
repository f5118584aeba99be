"""Output files that hold patient data: owner-only, synced, and created atomically."""

import os
import signal
import stat
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import UnsupportedOperation
from pathlib import Path
from typing import IO

from stimloop_core.errors import StimloopError
from stimloop_core.files import sync_directory, translate_write_errors

STANDARD_STREAM = Path("-")
TEMPORARY_PREFIX = ".stimloop-"


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Turns SIGTERM into `SystemExit`, so that temporary files are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def create_output_path(output_path: Path) -> Iterator[Path]:
    """Yield a temporary file or directory path that is renamed to `output_path` on success."""
    if output_path.exists():
        raise StimloopError(f"{output_path} exists already. Choose another name.")
    with (
        exit_on_sigterm(),
        translate_write_errors(output_path),
        tempfile.TemporaryDirectory(
            prefix=TEMPORARY_PREFIX, dir=output_path.parent
        ) as temporary_directory,
    ):
        yield (temporary_path := Path(temporary_directory) / output_path.name)
        temporary_path.chmod(0o700 if temporary_path.is_dir() else 0o600)
        temporary_path.replace(output_path)
    sync_directory(output_path.parent)


@contextmanager
def open_output_file(output_path: Path) -> Iterator[IO[bytes]]:
    if output_path != STANDARD_STREAM:
        with create_output_path(output_path) as path, path.open("wb") as file:
            yield file
            sync_file(file)
    elif sys.stdout.isatty():
        raise StimloopError(
            "Send the output to a file, with `>`. In `docker compose exec`, add -T."
        )
    else:
        with translate_write_errors("standard output"):
            yield sys.stdout.buffer
            sync_file(sys.stdout.buffer)


def sync_file(file: IO[bytes]) -> None:
    """Flushes `file`, and syncs it if it is a regular file."""
    file.flush()
    with suppress(UnsupportedOperation):  # An in-memory stream has no descriptor.
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            os.fsync(file.fileno())


def require_outside(home: Path, path: Path) -> None:
    if path.resolve().is_relative_to(home.resolve()):
        raise StimloopError(f"{path} is in the data directory {home}. Choose a path outside it.")
