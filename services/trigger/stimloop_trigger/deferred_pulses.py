"""Schedules the requests for an unpaired trial's deferred pulses. The gate decides on each."""

import secrets

from stimloop_trigger.gate import DeferredPulseRequest
from stimloop_trigger.rest_monitor import RestMonitor

_REQUEST_INTERVAL_S = 0.2


class DeferredPulseScheduler:
    def __init__(self) -> None:
        self.rest_monitor = RestMonitor()
        self.due_count = 0
        """How many deferred pulses the session had yet to give when the ledger was last read."""
        self._next_request_at = 0.0

    def reset_for_setup(self) -> None:
        self.rest_monitor, self.due_count = RestMonitor(), 0

    def poll_request(self, now: float) -> DeferredPulseRequest | None:
        """Return a request with the current rest, or None if the previous one is too recent."""
        if now < self._next_request_at:
            return None
        self.postpone_requests(now + _REQUEST_INTERVAL_S)
        return DeferredPulseRequest(secrets.token_hex(8), self.rest_monitor.get_rest())

    def postpone_requests(self, until: float) -> None:
        self._next_request_at = until
