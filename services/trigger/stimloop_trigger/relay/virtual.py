"""A relay without hardware, which only records the times at which its pin would have risen."""

from collections import deque
from collections.abc import Callable

from stimloop_core.running import clock
from stimloop_trigger.relay.interface import (
    PulseOrder,
    RelayAnswer,
    RelayKind,
    RelayStatus,
    ReportCallback,
)


class VirtualRelay:
    kind: RelayKind = "virtual"

    def __init__(
        self, report: ReportCallback, monotonic: Callable[[], float] = clock.monotonic
    ) -> None:
        self.edges: deque[float] = deque(maxlen=10_000)
        self._report = report
        self._monotonic = monotonic
        self._enabled = False
        report(RelayStatus(ready=True, identity="virtual"))

    def enable(self) -> None:
        self._enabled = True

    def halt(self) -> None:
        self._enabled = False

    def heartbeat(self) -> None:
        """Do nothing: this relay runs in the trigger's process and ends with it."""

    def pulse(self, order: PulseOrder) -> None:
        now = self._monotonic()
        if not self._enabled:
            self._report(RelayAnswer(order.id, "withheld", reason="The relay was stopped."))
        elif now > order.deadline:
            self._report(
                RelayAnswer(order.id, "withheld", reason="The order reached the relay late.")
            )
        else:
            if not order.sham:
                self.edges.append(now)
            self._report(RelayAnswer(order.id, "delivered", edge=now))

    def close(self) -> None:
        self.halt()
