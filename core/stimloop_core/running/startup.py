"""Log markers with which a service suspends the launcher's startup timeouts."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

_BEGIN_MARKER = "Startup task began:"
_END_MARKER = "Startup task ended:"


@contextmanager
def suspend_startup_timeouts(task_name: str) -> Iterator[None]:
    """Mark a task, such as a download, that may block for long and has its own timeout."""
    log.info("%s %s", _BEGIN_MARKER, task_name)
    try:
        yield
    finally:
        log.info("%s %s", _END_MARKER, task_name)


def is_startup_task_running(log_text: str) -> bool:
    """Whether the service that wrote `log_text` is inside `suspend_startup_timeouts`."""
    return log_text.rfind(_BEGIN_MARKER) > log_text.rfind(_END_MARKER)
