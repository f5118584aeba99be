"""Checks a station's clearance, trial allocation and home kit grant (S10, S12)."""

from stimloop_core.kit.installation import Installation
from stimloop_core.kit.rules import compute_daily_allowance, get_kit_setup_refusal
from stimloop_core.running.clock import Instant
from stimloop_core.station.commands import SHARE_CHANGED_REASON, Clearance
from stimloop_core.station.setup import Setup
from stimloop_trigger.journal import Journal, Permission
from stimloop_trigger.relay.interface import RelayStatus

_POLL_INTERVAL_S = 0.5
"""Bounds how long a station appears armed after a revocation. Each pulse reads it anyway."""
_ALLOCATION_CHANGED_REASON = "The patient was allocated to a trial or unblinded."


class PermissionMonitor:
    """Holds the `Permission` under which the station was armed, and detects its revocation."""

    def __init__(self, journal: Journal) -> None:
        self.current = Permission(None, None)
        self._journal = journal
        self._checked_at = 0.0

    def load_permission(self, setup: Setup) -> None:
        """Replace `current` with the stored permission. Call it only while disarmed."""
        self.current = self._journal.read_permission(setup.patient)

    def get_arming_refusal(
        self, setup: Setup, relay: RelayStatus, ticket: str, now: Instant
    ) -> str | None:
        """Return why `current` does not permit arming under `ticket`, or None."""
        return _get_home_refusal(self.current.kit, setup, relay, now) or _get_clearance_refusal(
            self.current.clearance, setup, ticket
        )

    def is_check_due(self, now: float) -> bool:
        return now >= self._checked_at + _POLL_INTERVAL_S

    def check_revocation(
        self, setup: Setup, relay: RelayStatus, ticket: str, now: Instant
    ) -> str | None:
        """Read the stored permission, and return why the armed station must disarm, or None."""
        self._checked_at = now.monotonic
        stored = self._journal.read_permission(setup.patient)
        reason = _get_clearance_refusal(stored.clearance, setup, ticket)
        if refusal := _get_home_refusal(stored.kit, setup, relay, now):  # S12
            return refusal
        if _count_reserved(stored, setup, now) > self.count_reserved_pulses(setup, now):  # S12
            return reason or SHARE_CHANGED_REASON
        if stored != self.current:  # S10
            is_same_arm = stored.allocation == self.current.allocation
            return reason or (SHARE_CHANGED_REASON if is_same_arm else _ALLOCATION_CHANGED_REASON)
        self.current = stored
        return None

    def count_reserved_pulses(self, setup: Setup, now: Instant) -> int:
        """Return the part of the daily dose that this station may not give."""
        return _count_reserved(self.current, setup, now)


def _get_clearance_refusal(clearance: Clearance | None, setup: Setup, ticket: str) -> str | None:
    """Return why the clinic's record does not permit arming under `ticket`, or None."""
    if not clearance or (clearance.session, clearance.ticket) != (setup.session, ticket):  # S10
        return (
            "The dashboard has not checked this session against the patient's record and dose. "
            "See that it is running, and that it reports no fault."
        )
    if clearance.refusal:  # S10
        return clearance.refusal
    return None


def _get_home_refusal(
    kit: Installation | None, setup: Setup, relay: RelayStatus, now: Instant
) -> str | None:
    """Return why the home kit `kit` forbids stimulation, or None. At a clinic, `kit` is None."""
    if kit and (refusal := get_kit_setup_refusal(kit, setup, relay.identity, now)):  # S12
        return refusal.message
    return None


def _count_reserved(permission: Permission, setup: Setup, now: Instant) -> int:
    if permission.kit:  # S12
        return setup.prescription.dose.per_day - compute_daily_allowance(permission.kit, now)
    return permission.clearance.reserved_count if permission.clearance else 0
