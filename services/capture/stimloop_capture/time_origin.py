"""The origin of a session's source time, stored so that time continues after a restart."""

from hashlib import sha256
from typing import NamedTuple

from stimloop_core.running import clock
from stimloop_core.state import Store, keys
from stimloop_core.state.store import Change
from stimloop_core.station.setup import Setup
from stimloop_core.wire.messages import Model


class TimeOrigin(NamedTuple):
    """On the monotonic clock."""

    session: float
    source: float
    """When the current source started, which is t = 0 of a file."""


class _StoredOrigin(Model):
    session: str
    monotonic: float
    wall: float
    boot: str
    source: str
    source_after_s: float = 0.0


def claim_origin(store: Store, setup: Setup, lead_in_s: float) -> TimeOrigin:
    """Return the stored origin. For a new session or source, store one `lead_in_s` from now."""
    key = keys.origin(setup.station)
    source = sha256(repr(setup.source).encode(errors="replace")).hexdigest()
    while True:
        [text] = store.get(key)
        stored = _StoredOrigin.model_validate_json(text) if text else None
        now = clock.now()
        monotonic, wall = now.monotonic + lead_in_s, now.wall + lead_in_s
        if stored is None or stored.session != setup.session:
            stored = _StoredOrigin(
                session=setup.session, monotonic=monotonic, wall=wall, boot=now.boot, source=source
            )
        # The wall clock can be set back, so it serves only across a reboot.
        session_origin = (
            stored.monotonic if stored.boot == now.boot else monotonic - (wall - stored.wall)
        )
        if stored.source != source:
            stored.source, stored.source_after_s = source, monotonic - session_origin
        updated_text = stored.model_dump_json()
        if updated_text == text or store.commit(
            Change(expect={key: text}, put={key: updated_text})
        ):
            return TimeOrigin(session_origin, session_origin + stored.source_after_s)
