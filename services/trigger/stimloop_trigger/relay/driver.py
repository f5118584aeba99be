"""The base class of the hardware relays' drivers: a reconnect loop on its own thread."""

import asyncio
import itertools
import logging
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from stimloop_core.running.clock import monotonic
from stimloop_trigger.relay.frame_transport import FrameTransport, LinkError, TransportFactory
from stimloop_trigger.relay.interface import (
    PulseOrder,
    RelayAnswer,
    RelayKind,
    RelayStatus,
    ReportCallback,
)

MAX_PULSE_S = 1.0
NOT_ARMED_REASON = "The relay was not armed."

_RECONNECT_DELAY_S = 0.2
_CLEANUP_TIMEOUT_S = 1.5
_CLOSE_TIMEOUT_S = 2 * _CLEANUP_TIMEOUT_S + 1

log = logging.getLogger(__name__)


class Driver(ABC):
    """Implements `interface.Relay`. A subclass runs the protocol on each connection."""

    def __init__(
        self, kind: RelayKind, identity: str, connect: TransportFactory, report: ReportCallback
    ) -> None:
        self.kind = kind
        self._connect = connect
        self._report = report
        # Guards the state shared with callers' threads: the status, the arming id and the orders.
        self._lock = threading.RLock()
        self._status = RelayStatus(False, identity, "Looking for the relay.")
        self._arming_ids = itertools.count(1)
        self._arming_id = 0
        """The sequence number of the operator's current arming, or 0 while disarmed."""
        self._orders: deque[PulseOrder] = deque()
        self._heartbeat_pending = False
        self._wake_event = asyncio.Event()

        report(self._status)
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run_event_loop, name="relay", daemon=True)
        self._thread.start()

    def enable(self) -> None:
        with self._lock:
            if self._status.ready and not self._arming_id:
                self._arming_id = next(self._arming_ids)
        self._set_event_threadsafe(self._wake_event)

    def halt(self) -> None:
        with self._lock:
            self._arming_id = 0
            while self._orders:
                self._report_withheld(self._orders.popleft(), NOT_ARMED_REASON)
        self._set_event_threadsafe(self._wake_event)

    def heartbeat(self) -> None:
        self._heartbeat_pending = True

    def pulse(self, order: PulseOrder) -> None:
        with self._lock:
            if not self._arming_id:
                self._report_withheld(order, self._status.reason or NOT_ARMED_REASON)
            elif not 0.001 <= order.length_s <= MAX_PULSE_S:
                self._report_withheld(order, f"A pulse must last from 0.001 to {MAX_PULSE_S} s.")
            else:
                self._orders.append(order)
        self._set_event_threadsafe(self._wake_event)

    def close(self) -> None:
        self.halt()
        self._set_event_threadsafe(self._closing)
        if threading.current_thread() is not self._thread:
            self._thread.join(_CLOSE_TIMEOUT_S)

    @abstractmethod
    async def _run_protocol(self, transport: FrameTransport) -> None:
        """Serve one connection until it fails with `LinkError`."""

    def _pop_next_order(self) -> PulseOrder | None:
        """Return the next order whose deadline has not passed. The caller must answer it."""
        with self._lock:
            while self._orders:
                order = self._orders.popleft()
                if monotonic() < order.deadline:
                    return order
                self._report_withheld(order, "The link to the relay was too slow.")
        return None

    def _report_withheld(self, order: PulseOrder, reason: str) -> None:
        self._report(RelayAnswer(order.id, "withheld", reason=reason))

    def _set_status(self, not_ready_reason: str = "", identity: str | None = None) -> None:
        with self._lock:
            status = RelayStatus(
                not not_ready_reason, identity or self._status.identity, not_ready_reason
            )
            if status == self._status:
                return
            self._status = status
            self._report(status)
            if not status.ready:
                self.halt()

    def _set_event_threadsafe(self, event: asyncio.Event) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(event.set)

    def _run_event_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(
                run_until_first_completes(
                    self._run_reconnect_loop(),
                    self._closing.wait(),
                    cancel_interval_s=_CLEANUP_TIMEOUT_S,
                )
            )
        with self._lock:
            # Not reported, because the caller requested the close.
            self._status = RelayStatus(False, self._status.identity, "The relay is closed.")
            self.halt()

    async def _run_reconnect_loop(self) -> None:
        while not self._closing.is_set():
            try:
                async with self._connect() as transport:
                    try:
                        await self._run_protocol(transport)
                    except Exception as error:
                        # Reported here, because closing a dead connection can take a second.
                        self._report_link_error(error)
            except Exception as error:
                self._report_link_error(error)
            await asyncio.sleep(_RECONNECT_DELAY_S)

    def _report_link_error(self, error: Exception) -> None:
        if isinstance(error, LinkError):
            self._set_status(str(error))
            return
        # Each platform's Bluetooth stack raises its own errors; none may end the reconnect loop.
        reason = f"The link to the relay failed ({error!r}). Reconnecting."
        if reason != self._status.reason:
            log.error("The link to the relay failed", exc_info=error)
        self._set_status(reason)


async def run_until_first_completes(
    *coroutines: Coroutine[Any, Any, object], cancel_interval_s: float = 0.01
) -> None:
    """Run `coroutines` until one ends, then cancel the rest. Raises what that one raised.

    A library can swallow a cancellation that coincides with its reply, so the cancellation is
    repeated every `cancel_interval_s`.
    """
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        all_tasks = asyncio.gather(*tasks, return_exceptions=True)
        while not all_tasks.done():
            for task in tasks:
                task.cancel()
            await asyncio.wait([all_tasks], timeout=cancel_interval_s)
