"""Stores the secrets that a server generates once. Only the `init` container reads them all."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path

from stimloop.deploy import certificates
from stimloop_core.errors import StimloopError
from stimloop_core.files import read_text, write_atomically


def write_secrets(directory: Path, files: Mapping[str, str]) -> None:
    """Write each file atomically, readable by the group that the containers share."""
    try:
        directory.mkdir(mode=0o750, parents=True, exist_ok=True)
        for name, text in files.items():
            write_atomically(directory / name, text.encode(), 0o640)
    except OSError as error:
        raise StimloopError(f"Cannot write secrets into {directory}: {error.strerror}.") from error


class SecretStore:
    """One file for each secret. A deleted secret is generated again at the next start."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def get_password(self, name: str) -> str:
        return self._read_or_generate(f"{name}.password", lambda: secrets.token_hex(24)).strip()

    def get_ca_certificate(self) -> str:
        """The certificate that clients trust."""
        return certificates.strip_private_key(self._get_authority_pem())

    def get_certificate(
        self, name: str, hosts: Sequence[str], validity: timedelta = certificates.VALIDITY
    ) -> str:
        authority_pem = self._get_authority_pem()
        return self._read_or_generate(
            f"{name}.pem",
            lambda: certificates.issue_certificate(authority_pem, hosts, validity),
            lambda pem: certificates.is_certificate_current(pem, authority_pem, hosts),
        )

    def prune_station_secrets(self, accounts: Sequence[str]) -> None:
        """Delete station secrets not in `accounts`, so that a removed room's invitation stays
        invalid.
        """
        for file in self._directory.glob("*.*.*"):
            if file.stem not in accounts:
                file.unlink()

    def _get_authority_pem(self) -> str:
        return self._read_or_generate("authority.pem", certificates.create_authority)

    def _read_or_generate(
        self, name: str, generate: Callable[[], str], is_valid: Callable[[str], bool] = bool
    ) -> str:
        file = self._directory / name
        if not (file.exists() and is_valid(read_text(file))):
            write_secrets(self._directory, {name: generate()})
        return read_text(file)
