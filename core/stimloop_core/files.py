"""Size-limited reads and atomic writes, with I/O errors translated to `StimloopError`."""

import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from stimloop_core.errors import StimloopError

MAX_TEXT_BYTES = 1_000_000
MAX_TOML_BYTES = 100_000
MAX_TOML_KEY_PARTS = 16
"""`tomllib` takes time and memory quadratic in the number of parts of a dotted key."""
_TOML_KEY_PART = r"""(?:[A-Za-z0-9_-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_OVERLONG_TOML_KEY = re.compile(rf"(?:\.[ \t]*+{_TOML_KEY_PART}[ \t]*+){{{MAX_TOML_KEY_PARTS}}}")


@contextmanager
def translate_read_errors(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StimloopError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise StimloopError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


@contextmanager
def translate_write_errors(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StimloopError(f"Cannot write {path}: {error.strerror}.") from error


def require_max_size(source: Path | str, size_bytes: int, max_bytes: int) -> None:
    if size_bytes > max_bytes:
        limit = f"{max_bytes / 1e6:g} MB" if max_bytes >= 1e6 else f"{max_bytes / 1e3:g} kB"
        raise StimloopError(f"{source} is too large: the limit is {limit}.")


def read_bytes(path: Path, max_bytes: int) -> bytes:
    with translate_read_errors(path), path.open("rb") as file:
        require_max_size(path, path.stat().st_size, max_bytes)
        content = file.read(max_bytes + 1)
    require_max_size(path, len(content), max_bytes)  # A pipe has no `st_size`.
    return content


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    with translate_read_errors(path):
        return read_bytes(path, max_bytes).decode("utf-8-sig")


def parse_toml(text: str, source: Path | str) -> dict[str, Any]:
    require_max_size(source, len(text), MAX_TOML_BYTES)
    if match := _OVERLONG_TOML_KEY.search(text):
        line_number = text.count("\n", 0, match.start()) + 1
        raise StimloopError(
            f"{source}, line {line_number}: a dotted key is too deeply nested: "
            f"the limit is {MAX_TOML_KEY_PARTS} parts."
        )
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise StimloopError(f"{source} is not valid TOML: {error}.") from error
    except RecursionError as error:
        raise StimloopError(f"{source} is not valid TOML: it is nested too deeply.") from error


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_text(path, MAX_TOML_BYTES), path)


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` on success. Safe across processes."""
    temporary_path = path.parent / f".{uuid4().hex}.part"
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Write `content` with permissions `mode`. A power loss leaves the old or the new file."""
    with replace_atomically(path) as temporary_path:
        temporary_path.touch(mode, exist_ok=False)
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    sync_directory(path.parent)


def sync_directory(directory: Path) -> None:
    """Makes a rename durable. Windows and some network file systems cannot sync a directory."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
