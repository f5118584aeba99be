"""Implements `stimloop relay test`: sends orders through the same driver that a session uses."""

import queue
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from stimloop_core.errors import StimloopError
from stimloop_core.running.clock import monotonic
from stimloop_trigger.relay.driver import MAX_PULSE_S
from stimloop_trigger.relay.factory import open_relay
from stimloop_trigger.relay.interface import PulseOrder, RelayAnswer, RelayStatus
from stimloop_trigger.relay.protocol import Outcome
from stimloop_trigger.relay.signed_driver import POLL_INTERVAL_S, REFUSAL_REASONS

_ORDER_INTERVAL_S = 1.5
_DEADLINE_S = 0.1
_STARTUP_TIMEOUT_S = 15.0


class Trial(NamedTuple):
    relay: str
    outcome: str
    round_trip_ms: float | None
    reason: str


class BenchCheck:
    def __init__(
        self, kind: Literal["ble", "serial"], address: str | None, key_directory: Path
    ) -> None:
        self._reports: queue.SimpleQueue[tuple[RelayAnswer | RelayStatus, float]]
        self._reports = queue.SimpleQueue()
        self._status = RelayStatus(False, "")
        self._relay = open_relay(
            kind, address, key_directory, lambda report: self._reports.put((report, monotonic()))
        )

    def close(self) -> None:
        self._relay.close()

    def connect(self, timeout_s: float) -> None:
        deadline = monotonic() + timeout_s
        while not self._status.ready:
            if monotonic() > deadline:
                raise StimloopError(self._status.reason or "The relay was not found.")
            self._poll_answer()
        self._relay.enable()

    def run_trials(self, count: int, raise_pin: bool) -> Iterator[Trial]:
        """Without `raise_pin` every order is a sham: only the LED lights."""
        startup_deadline = monotonic() + _STARTUP_TIMEOUT_S
        while count:
            sent_at = monotonic()
            self._relay.pulse(
                PulseOrder("bench", sent_at + _DEADLINE_S, MAX_PULSE_S, sham=not raise_pin)
            )
            while (timed_answer := self._poll_answer_while_ready()) is None:
                pass
            answer, received_at = timed_answer
            if answer.reason != REFUSAL_REASONS[Outcome.STARTING] or received_at > startup_deadline:
                count -= 1
                round_trip_ms = (
                    (received_at - sent_at) * 1000 if answer.outcome == "delivered" else None
                )
                yield Trial(self._status.identity, answer.outcome, round_trip_ms, answer.reason)
            while monotonic() < sent_at + _ORDER_INTERVAL_S:
                self._poll_answer_while_ready()

    def _poll_answer_while_ready(self) -> tuple[RelayAnswer, float] | None:
        timed_answer = self._poll_answer()
        if not self._status.ready:
            raise StimloopError(self._status.reason)
        return timed_answer

    def _poll_answer(self) -> tuple[RelayAnswer, float] | None:
        self._relay.heartbeat()
        try:
            report, received_at = self._reports.get(timeout=POLL_INTERVAL_S)
        except queue.Empty:
            return None
        if isinstance(report, RelayAnswer):
            return report, received_at
        self._status = report
        return None
