"""Drives stimloop's own relay with the signed protocol, over Bluetooth or USB."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from stimloop_core.running.clock import monotonic
from stimloop_trigger.relay.driver import NOT_ARMED_REASON, Driver, run_until_first_completes
from stimloop_trigger.relay.frame_transport import FrameTransport, LinkError, TransportFactory
from stimloop_trigger.relay.handshake import open_session
from stimloop_trigger.relay.interface import PulseOrder, RelayAnswer, RelayKind, ReportCallback
from stimloop_trigger.relay.keys import Pairing
from stimloop_trigger.relay.protocol import Answer, Outcome, Session, State
from stimloop_trigger.relay.relay_clock import RelayClock

POLL_INTERVAL_S = 0.05
ANSWER_TIMEOUT_S = 0.4
"""With no answer for this long the link counts as lost, and an order as unconfirmed."""

REFUSAL_REASONS = {
    Outcome.DISABLED: NOT_ARMED_REASON,
    Outcome.LATE: "The order reached the relay too late.",
    Outcome.BAD_DEADLINE: "The relay refused a deadline so far ahead.",
    Outcome.BAD_LENGTH: "The relay refused a pulse of that length.",
    Outcome.STARTING: "The relay gives no pulse in the first 14 s after it starts.",
    Outcome.TOO_SOON: "The relay keeps pulses at least 1.2 s apart.",
    Outcome.TOO_MANY: "The relay gives at most 40 pulses a minute.",
}
_NOT_READY_REASONS = {
    State.STOPPED: "The relay's stop button was pressed. Release it on the relay, then arm again.",
    State.BUSY: "Another program has armed this relay. Stop that one first.",
}
_HEARTBEAT_MISSED_REASON = (
    "The relay disarmed itself: it missed the trigger's heartbeat. Arm again."
)
_NO_ANSWER_REASON = "The relay stopped answering: it was reset, or its link was lost."


@dataclass
class _Connection:
    """The state of one connection, discarded when the link is lost."""

    transport: FrameTransport
    session: Session
    clock: RelayClock
    last_answer_at: float
    last_answer_counter: int
    """The highest counter answered."""
    sent_arming_id: int = 0
    arming_poll_counter: int = 0
    """The counter of the first poll that carried `sent_arming_id`."""
    pending_orders: dict[int, tuple[PulseOrder, float]] = field(default_factory=dict)
    """Each unanswered order and its send time, by counter."""


class SignedRelay(Driver):
    def __init__(
        self,
        kind: RelayKind,
        identity: str,
        connect: TransportFactory,
        pairings: Sequence[Pairing],
        report: ReportCallback,
    ) -> None:
        self._pairings = pairings
        super().__init__(kind, identity, connect, report)

    async def _run_protocol(self, transport: FrameTransport) -> None:
        name, session, answer, received_at = await open_session(transport, self._pairings)
        clock = RelayClock(answer.clock_us, received_at)
        link = _Connection(transport, session, clock, received_at, answer.counter)
        self._set_status(_NOT_READY_REASONS.get(answer.state, ""), name)
        try:
            await run_until_first_completes(self._run_send_loop(link), self._run_receive_loop(link))
        finally:
            self._expire_pending_orders(link, sent_before=float("inf"))
            if self._closing.is_set():
                with suppress(LinkError, TimeoutError):
                    await asyncio.wait_for(
                        transport.write(session.encode_poll(0, False)), ANSWER_TIMEOUT_S
                    )

    async def _run_send_loop(self, link: _Connection) -> None:
        next_poll_at = 0.0
        while True:
            self._wake_event.clear()
            with self._lock:
                # Under one lock, so that an order is never sent before the arming that allows it.
                arming_id = self._arming_id
                order = self._pop_next_order() if arming_id == link.sent_arming_id else None
            if order:
                await link.transport.write(self._build_pulse_frame(link, order))
            elif arming_id != link.sent_arming_id or monotonic() >= next_poll_at:
                next_poll_at = monotonic() + POLL_INTERVAL_S
                await link.transport.write(self._build_poll_frame(link, arming_id))
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout(next_poll_at - monotonic()):
                        await self._wake_event.wait()

    def _build_pulse_frame(self, link: _Connection, order: PulseOrder) -> bytes:
        # Registered first, so that the order is answered even if a later step fails.
        link.pending_orders[link.session.counter + 1] = order, monotonic()
        deadline_us = link.clock.to_relay_deadline_us(order.deadline)
        return link.session.encode_pulse(deadline_us, round(order.length_s * 1000), order.sham)

    def _build_poll_frame(self, link: _Connection, arming_id: int) -> bytes:
        heartbeat, self._heartbeat_pending = self._heartbeat_pending, False
        frame = link.session.encode_poll(arming_id, heartbeat)
        if arming_id != link.sent_arming_id:
            link.sent_arming_id, link.arming_poll_counter = arming_id, link.session.counter
        return frame

    async def _run_receive_loop(self, link: _Connection) -> None:
        while (timeout_s := link.last_answer_at + ANSWER_TIMEOUT_S - monotonic()) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    frame, received_at = await link.transport.read()
                if answer := link.session.decode_answer(frame):
                    self._handle_answer(link, answer, received_at)
            self._expire_pending_orders(link, sent_before=monotonic() - ANSWER_TIMEOUT_S)
        raise LinkError(_NO_ANSWER_REASON)

    def _handle_answer(self, link: _Connection, answer: Answer, received_at: float) -> None:
        if answer.counter in link.pending_orders:
            self._report_order_outcome(link, answer, received_at)
        if answer.counter <= link.last_answer_counter:  # S9: a replay does not prove liveness
            return
        link.last_answer_counter, link.last_answer_at = answer.counter, received_at
        link.clock.add_reading(answer.clock_us, received_at)
        with self._lock:
            should_be_enabled = (
                self._arming_id != 0
                and self._arming_id == link.sent_arming_id
                and answer.counter >= link.arming_poll_counter
            )
            if should_be_enabled and answer.state is State.DISABLED:
                self._set_status(_HEARTBEAT_MISSED_REASON)
            else:
                self._set_status(_NOT_READY_REASONS.get(answer.state, ""))

    def _report_order_outcome(self, link: _Connection, answer: Answer, received_at: float) -> None:
        order, sent_at = link.pending_orders.pop(answer.counter)
        if answer.outcome is Outcome.DELIVERED:
            edge = link.clock.to_host_time(answer.clock_us)
            edge = max(sent_at, min(edge, received_at, order.deadline))
            self._report(RelayAnswer(order.id, "delivered", edge))
        else:
            self._report_withheld(
                order, _NOT_READY_REASONS.get(answer.state) or REFUSAL_REASONS[answer.outcome]
            )

    def _expire_pending_orders(self, link: _Connection, sent_before: float) -> None:
        for counter, (order, sent_at) in list(link.pending_orders.items()):
            if sent_at < sent_before:
                del link.pending_orders[counter]
                reason = "The relay did not acknowledge the order; it may have pulsed."
                self._report(RelayAnswer(order.id, "unconfirmed", reason=reason))
