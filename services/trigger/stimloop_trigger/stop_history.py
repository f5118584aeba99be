"""Orders Arm commands against Stops by when each was issued, not by when it arrived (S7)."""

from collections import deque

from stimloop_core.running.clock import Instant
from stimloop_core.station.commands import Command, HostTime, Stop

_MAX_STOP_COUNT = 64


class StopHistory:
    def __init__(self) -> None:
        self._times: deque[HostTime] = deque(maxlen=_MAX_STOP_COUNT)

    def record_stop(self, stop: Stop, now: Instant) -> None:
        """Record when `stop` was issued.

        On this host's clock, the arrival time is used unless `stop.issued_at` is an earlier reading
        of that clock.
        """
        arrival = HostTime(boot=now.boot, monotonic=now.monotonic)
        if stop.issued_at:
            if stop.issued_at.boot != now.boot:
                self._times.append(stop.issued_at)
            elif stop.issued_at.monotonic < now.monotonic:
                arrival = stop.issued_at
        self._times.append(arrival)

    def is_cancelled(self, command: Command) -> bool:
        """Return whether a Stop was issued after `command`, comparing only times of one `boot`."""
        issued_at = command.issued_at
        return issued_at is not None and any(
            time.boot == issued_at.boot and time.monotonic > issued_at.monotonic
            for time in self._times
        )
