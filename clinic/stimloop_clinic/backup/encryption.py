"""Backups in the age format (age-encryption.org/v1), under an X25519 recovery key.

The data directory holds only the public key. It encrypts unattended, and decrypts nothing.
"""

import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import pyrage
from pyrage.x25519 import Identity, Recipient

from stimloop_core.errors import StimloopError
from stimloop_core.files import read_text, translate_write_errors, write_atomically

AGE_MAGIC = b"age-encryption.org/v1\n"
PUBLIC_KEY_FILE = "backup-public-key.txt"
_SECRET_KEY = re.compile(r"AGE-SECRET-KEY-1[0-9A-Z]+", re.IGNORECASE)


class DecryptionError(Exception):
    """The ciphertext is truncated or altered, or no key matches it."""

    @property
    def is_wrong_key(self) -> bool:
        return "No matching keys" in str(self)


def read_public_key(home: Path) -> Recipient:
    path = home / PUBLIC_KEY_FILE
    if not path.exists():
        raise StimloopError(
            f"Backups are encrypted, and {home} has no recovery key yet. Run "
            "`stimloop recovery-key` once, and keep the key away from this computer."
        )
    try:
        return Recipient.from_str(read_text(path).strip())
    except pyrage.RecipientError:
        raise StimloopError(f"{path} is damaged. Run `stimloop recovery-key --replace`.") from None


def write_public_key(home: Path, key: Identity) -> None:
    with translate_write_errors(path := home / PUBLIC_KEY_FILE):
        write_atomically(path, f"{key.to_public()}\n".encode())


def generate_key() -> Identity:
    return Identity.generate()


def format_key_file(key: Identity) -> str:
    """Returns an identity file that `age --decrypt --identity` reads too."""
    return f"# stimloop recovery key. Without it, no backup can be restored.\n{key}\n"


def parse_keys(text: str) -> list[Identity]:
    try:
        keys = [Identity.from_str(match.upper()) for match in _SECRET_KEY.findall(text)]
    except pyrage.IdentityError:
        raise StimloopError("The recovery key is mistyped: its checksum is wrong.") from None
    if not keys:
        raise StimloopError("That is not a recovery key. One begins with AGE-SECRET-KEY-1.")
    return keys


def encrypt_stream(
    produce: Callable[[IO[bytes]], None],
    write: Callable[[bytes], object],
    recipients: Sequence[Recipient],
) -> None:
    """Encrypts what `produce` writes. A pipe joins the two, since age pulls its input."""
    read_descriptor, write_descriptor = os.pipe()

    def run_producer() -> None:
        with os.fdopen(write_descriptor, "wb") as pipe:
            produce(pipe)

    with ThreadPoolExecutor(1) as pool, os.fdopen(read_descriptor, "rb") as pipe:
        producer = pool.submit(run_producer)
        _Streams(pipe.read, write).run(pyrage.encrypt_io, recipients)
        producer.result()


def decrypt_stream(
    read: Callable[[int], bytes], write: Callable[[bytes], object], keys: Sequence[Identity]
) -> None:
    try:
        _Streams(read, write).run(pyrage.decrypt_io, keys)
    except (pyrage.DecryptError, _FormatError) as error:
        raise DecryptionError(str(error)) from None


class _FormatError(Exception):
    """An `OSError` that pyrage raised itself, for a chunk that fails authentication."""


class _Streams:
    """The reader and writer for pyrage, which would report their errors as errors of its own."""

    def __init__(self, read: Callable[[int], bytes], write: Callable[[bytes], object]) -> None:
        self._read, self._write = read, write
        self._error: BaseException | None = None

    def run(self, operation: Callable[..., None], keys: Sequence[object]) -> None:
        try:
            operation(self, self, list(keys))
        except OSError as error:
            raise _FormatError(str(error)) from None
        finally:
            if self._error:
                raise self._error

    def read(self, size: int) -> bytes:
        return bytes(self._call_stream(self._read, size))

    def write(self, data: bytes) -> int:
        self._call_stream(self._write, data)
        return len(data)

    def flush(self) -> None:
        """The caller flushes."""

    def _call_stream(self, function: Callable[[Any], Any], argument: object) -> Any:
        try:
            return function(argument)
        except BaseException as error:
            self._error = self._error or error
            raise
