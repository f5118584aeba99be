"""Stores the keys of the relays paired with this computer, in one private file each."""

import os
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from stimloop_core.errors import StimloopError
from stimloop_core.files import write_atomically
from stimloop_trigger.relay.protocol import KEY_BYTES, NAME_PREFIX

PAIR_ADVICE = "Plug it in by USB and run `stimloop relay pair`."


class Pairing(BaseModel, frozen=True):
    name: str = Field(pattern=f"^{NAME_PREFIX}[0-9A-F]{{16}}$")
    key_hex: str = Field(pattern=f"^[0-9a-f]{{{2 * KEY_BYTES}}}$", repr=False)
    port: str
    usb_serial: str | None = None
    """Identifies the relay if the operating system renames its port."""

    @property
    def key(self) -> bytes:
        return bytes.fromhex(self.key_hex)


def save_pairing(key_directory: Path, pairing: Pairing) -> Path:
    path = key_directory / f"{pairing.name}.json"
    try:
        key_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, pairing.model_dump_json(indent=2).encode(), 0o600)
    except OSError as error:
        raise StimloopError(
            f"Cannot save the relay's key in {key_directory} ({error.strerror}). "
            "Fix that and pair again."
        ) from error
    return path


def load_pairings(key_directory: Path) -> list[Pairing]:
    return [_load_pairing(path) for path in sorted(key_directory.glob(f"{NAME_PREFIX}*.json"))]


def _load_pairing(path: Path) -> Pairing:
    try:
        if os.name == "posix" and path.stat().st_mode & 0o077:  # S9
            raise StimloopError(f"Other users can reach the relay's key. Run `chmod 600 {path}`.")
        return Pairing.model_validate_json(path.read_bytes())
    except OSError as error:
        raise StimloopError(f"Cannot read the relay's key {path}: {error.strerror}.") from error
    except ValidationError:
        # Not chained: the validation error would print the key.
        raise StimloopError(f"{path} is damaged. Delete it and pair that relay again.") from None


def select_pairing(pairings: list[Pairing], address: str | None) -> Pairing | None:
    """Return the pairing that `address` names, or None if it is a port or a Bluetooth address."""
    if not pairings:
        raise StimloopError(f"No relay is paired with this computer. {PAIR_ADVICE}")
    names = ", ".join(pairing.name for pairing in pairings)
    if address is None:
        if len(pairings) > 1:
            raise StimloopError(f"Several relays are paired. Give one as the address: {names}.")
        return pairings[0]
    if not address.lower().startswith(NAME_PREFIX):
        return None
    for pairing in pairings:
        if pairing.name.lower() == address.lower():
            return pairing
    raise StimloopError(f"{address} is not paired with this computer (only {names}). {PAIR_ADVICE}")
