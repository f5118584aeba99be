"""The trigger's state store access: it writes the intent before a pulse and the outcome after."""

import json
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from stimloop_core.errors import StimloopError
from stimloop_core.kit.installation import (
    Installation,
    has_kit_parts,
    read_installation,
    update_state,
)
from stimloop_core.running.clock import Instant
from stimloop_core.state import Store, StoreUnavailable, keys
from stimloop_core.state.store import Change
from stimloop_core.station.commands import Arming, Clearance, Stop
from stimloop_core.station.dose import Ledger
from stimloop_core.station.setup import Setup
from stimloop_core.station.trial import Allocation
from stimloop_core.wire.events import ArmingChange, Stimulation

_MAX_STORED_SCORES = 100
_MAX_BACKLOG = 10_000
"""Enough for hours of withheld verdicts. No pulse is given while the store is unavailable, so
the backlog holds none."""


@dataclass(frozen=True, slots=True)
class History:
    """A patient's dose and scores, as read for one decision."""

    saved_ledger: str | None
    ledger: Ledger
    scores: list[float]


@dataclass(frozen=True, slots=True)
class Permission:
    """The stored values on which arming depends. A change to either disarms (S10)."""

    clearance: Clearance | None
    allocation: Allocation | None
    kit: Installation | None = field(default=None, compare=False)
    """The home kit whose data directory this is. Its state changes with each pulse."""


@lru_cache(maxsize=1024)
def _parse_permission(
    clearance: str | None, allocation: str | None
) -> tuple[Clearance | None, Allocation | None]:
    """Cached, since each poll and each pulse reads the same values again."""
    return (
        Clearance.model_validate_json(clearance) if clearance else None,
        Allocation.model_validate_json(allocation) if allocation else None,
    )


class Journal:
    def __init__(
        self, store: Store, station: str, replica: str, monotonic: Callable[[], float], home: Path
    ) -> None:
        self._home = home
        self._store = store
        self._station = station
        self._replica = replica
        self._monotonic = monotonic
        self._lease = keys.lease("trigger", station)
        self._backlog: deque[Change] = deque(maxlen=_MAX_BACKLOG)
        self._published_arming: Arming | None = None
        self.intent_commit_s = 0.0

    def read_permission(self, patient: str) -> Permission:
        """At a clinic this takes one request, since it precedes each pulse."""
        clearance, allocation, kit_state = self._store.get(
            keys.clearance(self._station), keys.allocation(patient), keys.KIT_STATE
        )
        is_kit = has_kit_parts(kit_state, self._home)
        kit = read_installation(self._store, self._home) if is_kit else None
        return Permission(*_parse_permission(clearance, allocation), kit)

    def advance_kit_state(self, now: Instant) -> bool:
        """Make every earlier copy of the store invalid (S12). Return False if that fails."""
        with suppress(StimloopError):
            return update_state(self._store, self._home, now) is not None
        return False

    def rebase_ledger(self, setup: Setup, now: Instant) -> None:
        """Store the ledger on this boot's clock, so that its pulses age from the first arming."""
        history, key = self.read_history(setup), keys.dose(setup.patient)
        if history.ledger.edges and history.ledger.boot != now.boot:
            rebased = history.ledger.rebase_to_clock(now, now.monotonic).model_dump_json()
            self._store.commit(Change(expect={key: history.saved_ledger}, put={key: rebased}))

    def read_history(self, setup: Setup) -> History:
        ledger, scores = self._store.get(keys.dose(setup.patient), self._get_scores_key(setup))
        return History(
            ledger, Ledger.model_validate_json(ledger or "{}"), json.loads(scores or "[]")
        )

    def pop_orphaned_intent(self) -> Stimulation | None:
        """Remove and return the intent that a previous trigger left without an outcome, if any."""
        key = keys.intent(self._station)
        [intent_json] = self._store.get(key)
        if intent_json and self._store.commit(Change(expect={key: intent_json}, put={key: None})):
            return Stimulation.model_validate_json(intent_json)
        return None

    def commit_intent(
        self, patient: str, intent: Stimulation, before: History, after: Ledger
    ) -> bool:
        """Durably record `intent` and count it as dose. Return False if the ledger has changed."""
        intent_json, dose = intent.model_dump_json(), keys.dose(patient)
        start_time = self._monotonic()
        recorded = self._store.commit(
            Change(
                expect={dose: before.saved_ledger},
                put={dose: after.model_dump_json(), keys.intent(self._station): intent_json},
                journal=[intent_json],
            )
        )
        self.intent_commit_s = self._monotonic() - start_time
        return recorded

    def confirm_authority(self, epoch: int, stop: str | None) -> float | None:
        """Return a time at which this replica held the lease with no new setup or Stop, or None."""
        read_at = self._monotonic()
        station = self._station
        holder, current, stop_json = self._store.get(
            self._lease, keys.epoch(station), keys.stop(station)
        )
        if stop_json and Stop.model_validate_json(stop_json).id != stop:  # S7
            return None
        if (holder, current) != (self._replica, str(epoch)):  # S1
            return None
        return read_at

    def queue_ledger_correction(self, patient: str, counted: Ledger, corrected: str | None) -> None:
        """Queue the replacement of the worst-case ledger `counted` with `corrected`.

        If the compare-and-set fails, the worst case stays counted.
        """
        dose = keys.dose(patient)
        self._backlog.append(
            Change(expect={dose: counted.model_dump_json()}, put={dose: corrected})
        )

    def queue_event(
        self, event: Stimulation | ArmingChange, *, closes_intent: bool = False
    ) -> None:
        put = {keys.intent(self._station): None} if closes_intent else {}
        self._backlog.append(Change(put=put, journal=[event.model_dump_json()]))

    def queue_scores(self, setup: Setup, scores: list[float]) -> None:
        self._backlog.append(
            Change(put={self._get_scores_key(setup): json.dumps(scores[-_MAX_STORED_SCORES:])})
        )

    def flush(self, arming: Arming) -> bool:
        """Write the backlog and `arming`. Return False if the store is unavailable."""
        with suppress(StoreUnavailable):
            # The batch size is limited so that a long backlog cannot starve the relay's heartbeat.
            for _ in range(min(len(self._backlog), 16)):
                self._store.commit(self._backlog[0])
                self._backlog.popleft()
            if arming != self._published_arming:
                arming_json = arming.model_copy(update={"replica": self._replica}).model_dump_json()
                change = Change(
                    {self._lease: self._replica}, {keys.arming(self._station): arming_json}
                )
                if self._store.commit(change):
                    self._published_arming = arming
            return True
        return False

    @staticmethod
    def _get_scores_key(setup: Setup) -> str:
        return keys.scores(setup.patient, setup.exercise.name)
