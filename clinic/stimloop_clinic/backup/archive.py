"""The backup format: a zip of the record, the models, the exercises and one JSON document."""

import shutil
import sys
import zlib
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Annotated, Literal
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from pydantic import Field, ValidationError
from pyrage.x25519 import Identity

from stimloop_clinic.accounts import Role
from stimloop_clinic.backup.encryption import AGE_MAGIC, DecryptionError, decrypt_stream
from stimloop_clinic.backup.origins import DIRECTORIES, list_files
from stimloop_clinic.backup.state_snapshot import StateSnapshot
from stimloop_clinic.storage.record import Record
from stimloop_clinic.storage.verification import find_corruption
from stimloop_core.errors import StimloopError
from stimloop_core.files import translate_read_errors, translate_write_errors
from stimloop_core.output_files import STANDARD_STREAM
from stimloop_core.store_binding import RECORD_FILE
from stimloop_core.wire.messages import Model, Name

MANIFEST_FILE = "stimloop-backup.json"
MAX_MANIFEST_BYTES = 500_000_000
"""More than a clinic's Redis may hold."""
BLOCK_BYTES = 1 << 20
ZIP_ERRORS = (BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError)


class Manifest(Model):
    """Everything in a backup except the record and the files."""

    format: Literal[1]
    made: Annotated[float, Field(ge=0, lt=1e10)]
    software: str
    state: StateSnapshot = Field(repr=False)
    accounts: list[tuple[Name, Role, str]] = Field(repr=False)


class ItemCounts(Model):
    patients: int
    sessions: int
    accounts: int
    files: int
    """Models, their reports and the clinic's own exercises."""

    def __str__(self) -> str:
        return " ".join(f"{name.title()}: {count}." for name, count in self)


def write_archive(manifest: Manifest, record: Path, home: Path, output: IO[bytes]) -> None:
    with ZipFile(output, "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.writestr(MANIFEST_FILE, manifest.model_dump_json())
        # Most of it is compressed already, and the loop may need the CPU.
        archive.write(record, RECORD_FILE, ZIP_STORED)
        # An empty directory says that its files were removed, and a missing one does not.
        directories = [home / name for name in DIRECTORIES if (home / name).is_dir()]
        for path in directories + list_files(home):
            archive.write(path, path.relative_to(home))


def unpack_backup(
    backup: Path, workspace: Path, get_keys: Callable[[], list[Identity]]
) -> tuple[Manifest, list[Identity]]:
    """Decrypts, extracts and verifies all of `backup`. Also returns the keys that it asked for."""
    name = "Standard input" if backup == STANDARD_STREAM else str(backup)
    spool, keys = workspace / "backup.zip", []
    with ExitStack() as files, translate_read_errors(name):
        source = sys.stdin.buffer
        if backup != STANDARD_STREAM:
            source = files.enter_context(backup.open("rb"))
        header = source.read(len(AGE_MAGIC))
        keys = get_keys() if header == AGE_MAGIC else []
        if keys or not source.seekable():
            _spool_backup(source, header, keys, name, spool)
            source = files.enter_context(spool.open("rb"))
        manifest = _extract_archive(source, name, workspace)
    spool.unlink(missing_ok=True)
    # A version 1 backup may hold a chunk that was damaged before it was made.
    if find_corruption(workspace / RECORD_FILE, check_bodies=False):
        raise StimloopError(f"The record in {name} is damaged.")
    with closing(Record(workspace / RECORD_FILE)):  # Applies the migrations that it lacks.
        return manifest, keys


def _spool_backup(
    source: IO[bytes], header: bytes, keys: list[Identity], name: str, spool: Path
) -> None:
    """Writes the zip to `spool`, since reading a zip needs to seek."""

    def read_block(size: int) -> bytes:
        nonlocal header
        block, header = header[:size], header[size:]
        with translate_read_errors(name):
            return block or source.read(size)

    with translate_write_errors(spool.parent.parent), spool.open("wb") as target:
        if not keys:
            target.writelines(iter(partial(read_block, BLOCK_BYTES), b""))
            return
        try:
            decrypt_stream(read_block, target.write, keys)
        except DecryptionError as error:
            if error.is_wrong_key:
                raise StimloopError(f"The recovery key does not open {name}.") from error
            raise StimloopError(f"{name} is damaged or cut short.") from error


def _extract_archive(source: IO[bytes], name: str, workspace: Path) -> Manifest:
    try:
        with ZipFile(source) as archive:
            if not {MANIFEST_FILE, RECORD_FILE} <= set(archive.namelist()):
                raise StimloopError(f"{name} was not made by `stimloop backup`.")
            for member in archive.infolist():
                archive.open(
                    member
                ).close()  # A damaged name must not be skipped as an unknown member.
            members = [m for m in archive.infolist() if _is_restored(m.filename)]
            required_bytes = 2 * sum(member.file_size for member in members)
            if required_bytes > shutil.disk_usage(workspace).free:
                raise StimloopError(
                    f"Restoring {name} needs {required_bytes / 1e6:.1f} MB of free disk space."
                )
            if archive.getinfo(MANIFEST_FILE).file_size > MAX_MANIFEST_BYTES:
                raise BadZipFile
            manifest = Manifest.model_validate_json(archive.read(MANIFEST_FILE))
            for member in members:
                _extract_member(archive, member, workspace)
            return manifest
    except ValidationError:  # Its message could reveal a trial arm.
        raise StimloopError(f"{name} is damaged, or from a newer stimloop.") from None
    except ZIP_ERRORS as error:
        raise StimloopError(f"{name} is damaged, cut short, or not a backup.") from error


def _extract_member(archive: ZipFile, member: ZipInfo, workspace: Path) -> None:
    """Every header was read before, so an `OSError` here is not a fault of the archive."""
    with translate_write_errors(workspace.parent):
        archive.extract(member, workspace)


def _is_restored(name: str) -> bool:
    path = PurePosixPath(name)
    is_file = len(path.parts) == 2 and path.parts[0] in DIRECTORIES and path.name[0] != "."
    return is_file or name in (RECORD_FILE, *(f"{directory}/" for directory in DIRECTORIES))
