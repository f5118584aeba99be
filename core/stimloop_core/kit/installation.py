"""Reads and writes an installed kit: its device file, and its state in the state store.

Each write of the state creates a new anchor file and deletes the previous one. A state store that
was rolled back or copied therefore names a file that is missing, or has other metadata.
"""

import hashlib
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pydantic import Field, ValidationError

from stimloop_core.files import sync_directory, translate_write_errors, write_atomically
from stimloop_core.kit.grant import Grant, HomePrescription, KitId
from stimloop_core.kit.signing import Hex256, InvalidTokenError, verify_model
from stimloop_core.kit.state import Anchor, KitClock, KitState
from stimloop_core.running.clock import Instant
from stimloop_core.state import Store, keys
from stimloop_core.state.store import Change
from stimloop_core.wire.messages import Model

KIT_DIRECTORY = "kit"
DEVICE_FILE = "device.json"
_MACHINE_ID_PATH = Path("/etc/machine-id")


class Device(Model):
    """The keys of one installation, and of its clinic."""

    kit: KitId
    clinic_key: Hex256
    clinic_recipient: str
    activation_code: str = Field(repr=False)
    signing_key: Hex256 = Field(repr=False)
    identity: str = Field(repr=False)
    """The age key that decrypts the clinic's replies."""
    fingerprint: Hex256
    terms: HomePrescription
    """The latest from the clinic, for display and contact. Only a `Grant` permits a pulse."""


@dataclass(frozen=True, slots=True)
class Installation:
    """What a kit's data directory holds. A part that is missing or invalid is None."""

    device: Device | None = None
    is_copy: bool = False
    state: KitState | None = None
    grant: Grant | None = None


def compute_fingerprint(home: Path) -> str:
    """Hash the computer's id, where it has one, and the inode of the kit directory."""
    machine_id = _MACHINE_ID_PATH.read_bytes() if _MACHINE_ID_PATH.exists() else b""
    return hashlib.sha256(b"%b %d" % (machine_id, (home / KIT_DIRECTORY).stat().st_ino)).hexdigest()


def write_device(home: Path, device: Device) -> None:
    with translate_write_errors(path := home / KIT_DIRECTORY / DEVICE_FILE):
        write_atomically(path, device.model_dump_json().encode(), 0o600)


def has_kit_parts(state_json: str | None, home: Path) -> bool:
    """`state_json` is the stored value of `keys.KIT_STATE`."""
    return state_json is not None or (home / KIT_DIRECTORY).exists()


def read_installation(store: Store, home: Path) -> Installation | None:
    """Return None only if neither `home` nor `store` holds any part of a kit."""
    state_json, state = _read_state(store, home)
    if not has_kit_parts(state_json, home):
        return None
    try:
        device = _parse_device((home / KIT_DIRECTORY / DEVICE_FILE).read_bytes())
        is_copy = device.fingerprint != compute_fingerprint(home)
    except (OSError, ValidationError):
        return Installation()
    grant = None
    if state and state.grant_token:
        try:
            grant = _verify_grant(state.grant_token, device.clinic_key)
        except InvalidTokenError:
            state = None
    return Installation(device, is_copy, state, grant)


def create_state(store: Store, home: Path, now: Instant, *, is_replacement: bool) -> KitState:
    """Store a state without a grant, and invalidate every earlier one."""
    with translate_write_errors(directory := home / KIT_DIRECTORY):
        for path in directory.glob("anchor-*"):
            path.unlink(missing_ok=True)
    state = KitState(
        id=secrets.token_hex(16),
        is_replacement=is_replacement,
        anchor=_create_anchor(home),
        clock=KitClock(read_at=now, latest_time=now.wall),
    )
    store.commit(Change(put={keys.KIT_STATE: state.model_dump_json()}))
    return state


def update_state(
    store: Store, home: Path, now: Instant, edit: Callable[[KitState], KitState] = lambda s: s
) -> KitState | None:
    """Advance the clock, apply `edit` and replace the anchor. Return None if the state is lost."""
    while True:
        state_json, previous = _read_state(store, home)
        if previous is None:
            return None
        state = edit(previous.model_copy(update={"clock": previous.clock.advance_to(now)}))
        state = state.model_copy(update={"anchor": _create_anchor(home)})
        is_committed = store.commit(
            Change({keys.KIT_STATE: state_json}, {keys.KIT_STATE: state.model_dump_json()})
        )
        with translate_write_errors(directory := home / KIT_DIRECTORY):
            (directory / (previous if is_committed else state).anchor.name).unlink(missing_ok=True)
        sync_directory(directory)
        if is_committed:
            return state


def _read_state(store: Store, home: Path) -> tuple[str | None, KitState | None]:
    """Return the stored text, and the state if its anchor is intact."""
    [state_json] = store.get(keys.KIT_STATE)
    while state_json:
        with suppress(OSError, ValidationError):
            state = KitState.model_validate_json(state_json)
            if _read_anchor(home / KIT_DIRECTORY / state.anchor.name) == state.anchor:
                return state_json, state
        # A concurrent update may have deleted the anchor since the first read.
        previous_json, [state_json] = state_json, store.get(keys.KIT_STATE)
        if state_json == previous_json:
            break
    return state_json, None


def _create_anchor(home: Path) -> Anchor:
    with translate_write_errors(path := home / KIT_DIRECTORY / f"anchor-{secrets.token_hex(8)}"):
        write_atomically(path, b"", 0o600)
        return _read_anchor(path)


def _read_anchor(path: Path) -> Anchor:
    metadata = path.stat()
    return Anchor(name=path.name, inode=metadata.st_ino, changed_ns=metadata.st_ctime_ns)


@lru_cache(maxsize=1)
def _parse_device(content: bytes) -> Device:
    return Device.model_validate_json(content)


@lru_cache(maxsize=1)
def _verify_grant(token: str, clinic_key: str) -> Grant:
    return verify_model(Grant, token, clinic_key)
