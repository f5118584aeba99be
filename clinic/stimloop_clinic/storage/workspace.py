"""The scratch directory of a backup or restore, and the lock that serialises them with erasure.

A killed process leaves its scratch directory behind, so each holder of the lock first removes any.
"""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from stimloop_core.errors import StimloopError
from stimloop_core.output_files import TEMPORARY_PREFIX, exit_on_sigterm

LOCK_FILE = ".backup.lock"
LOCK_TIMEOUT_S = 20
_PREFIX = ".backup-"
_DRAFT_POINTER = "draft-path"


@contextmanager
def lock_data_directory(home: Path) -> Iterator[None]:
    """SQLite's file lock works on every platform, and ends with the process that holds it."""
    with _report_disk_errors(home):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(home / LOCK_FILE, LOCK_TIMEOUT_S)) as lock:
            try:
                lock.executescript("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                raise StimloopError(
                    "A backup, restore or erasure is running. Nothing was changed. Try again."
                ) from error
            for workspace in home.glob(f"{_PREFIX}*"):
                _remove_workspace(workspace)
            yield


@contextmanager
def open_workspace(home: Path) -> Iterator[Path]:
    """Yields a private directory inside `home`, since a container's /tmp is too small."""
    with exit_on_sigterm(), lock_data_directory(home):
        workspace = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=home))
        try:
            yield workspace
        finally:
            _remove_workspace(workspace)


def register_draft(workspace: Path, draft_directory: Path) -> None:
    """Register `draft_directory`, which may be on another disk, for removal with `workspace`."""
    (workspace / _DRAFT_POINTER).write_bytes(os.fsencode(draft_directory.absolute()))


def _remove_workspace(workspace: Path) -> None:
    if (pointer := workspace / _DRAFT_POINTER).exists():
        draft_directory = Path(os.fsdecode(pointer.read_bytes()))
        if draft_directory.name.startswith(TEMPORARY_PREFIX):
            shutil.rmtree(draft_directory, ignore_errors=True)
    shutil.rmtree(workspace)


@contextmanager
def _report_disk_errors(home: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        reason = getattr(error, "strerror", None) or error
        raise StimloopError(f"Cannot write in {home}: {reason}.") from error
