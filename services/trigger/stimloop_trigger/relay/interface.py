"""The interface between the trigger and any relay: orders, answers and status reports."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

RelayKind = Literal["virtual", "ble", "serial", "published"]
"""`published` is the relay that takes one unauthenticated byte and answers nothing."""


@dataclass(frozen=True, slots=True)
class PulseOrder:
    id: str
    deadline: float
    """No edge after this time on the host's monotonic clock."""
    length_s: float
    sham: bool
    """If true, the pin stays low. The LED and the answer are the same as for a pulse."""


@dataclass(frozen=True, slots=True)
class RelayAnswer:
    """The result of a `PulseOrder`. Exactly one is reported for each order."""

    id: str
    outcome: Literal["delivered", "withheld", "unconfirmed"]
    """`withheld` only where it is certain that there was no edge."""
    edge: float | None = None
    """When the pin rose, on the host's monotonic clock."""
    reason: str = ""


@dataclass(frozen=True, slots=True)
class RelayStatus:
    """Sent at the start and at each change. A reset or a lost link is never skipped."""

    ready: bool
    identity: str
    """Identifies this individual device, for the record and for arming (S1)."""
    reason: str = ""
    """The fault and its remedy, if `ready` is false."""


ReportCallback = Callable[[RelayAnswer | RelayStatus], None]
"""Passed to a relay when it is opened. It may be called from any thread, and never blocks."""


class Relay(Protocol):
    """No call blocks or raises, and each may come from any thread."""

    @property
    def kind(self) -> RelayKind: ...

    def enable(self) -> None:
        """An operator has armed: accept orders until `halt` or the loss of the link."""

    def halt(self) -> None:
        """Drop any order not yet sent, and accept none until `enable`."""

    def heartbeat(self) -> None:
        """Called while the trigger's loop is alive: about every 50 ms after `enable`."""

    def pulse(self, order: PulseOrder) -> None:
        """Send `order` immediately and at most once. It is never retried."""

    def close(self) -> None: ...
