"""Stores an uploaded video in a temporary file for the duration of its analysis."""

import shutil
import sys
import tempfile
from contextlib import ExitStack
from http import HTTPStatus
from pathlib import Path
from typing import IO

from fastapi import HTTPException, Request
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from stimloop_core.errors import StimloopError

RESERVED_DISK_BYTES = 500_000_000
"""Free space to leave for the record and the trigger's journal, which share this disk."""


async def receive_video(
    request: Request, directory: Path, resources: ExitStack
) -> tuple[str, IO[bytes]]:
    """Return the path that a job reads, and the file. Closing `resources` deletes the file."""
    size_bytes = int(request.headers.get("content-length", 0))
    if size_bytes == 0:
        raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, "The file is empty. Choose a video.")
    if size_bytes > shutil.disk_usage(directory).free - RESERVED_DISK_BYTES:
        message = (
            "The disk has too little room for this video. Free some, or cut the video shorter."
        )
        raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
    try:
        path, file = _create_temporary_file(directory, resources)
        async for chunk in request.stream():
            await run_in_threadpool(file.write, chunk)  # A slow disk must not hold up Stop.
        await run_in_threadpool(file.seek, 0)
    except OSError as error:
        raise StimloopError(f"The video could not be held: {error.strerror}.") from error
    except ClientDisconnect as error:
        raise StimloopError("The upload was broken off.") from error
    return path, file


def _create_temporary_file(directory: Path, resources: ExitStack) -> tuple[str, IO[bytes]]:
    if sys.platform == "win32":  # There, only a file with a name can be opened twice.
        path = Path(resources.enter_context(tempfile.TemporaryDirectory(dir=directory))) / "video"
        return str(path), resources.enter_context(path.open("w+b"))
    # The file is unlinked, so it neither survives a kill nor enters a backup.
    return "/dev/stdin", resources.enter_context(tempfile.TemporaryFile(dir=directory))
