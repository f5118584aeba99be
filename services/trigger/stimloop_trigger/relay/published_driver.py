"""Drives the relay of the published work, which fires on one byte and answers nothing."""

import asyncio

from stimloop_core.running.clock import monotonic
from stimloop_trigger.relay.driver import Driver, run_until_first_completes
from stimloop_trigger.relay.frame_transport import FrameTransport, LinkError
from stimloop_trigger.relay.interface import RelayAnswer

_TRIGGER_BYTE = b"a"
_WRITE_TIMEOUT_S = 0.4
_ANSWER_DELAY_S = 0.05
"""Every order is answered this long after it is dequeued, so that timing does not reveal a sham."""


class PublishedRelay(Driver):
    """This relay enforces no limit and checks no deadline, so it cannot meet S8 or S9."""

    async def _run_protocol(self, transport: FrameTransport) -> None:
        self._set_status()
        await run_until_first_completes(
            self._send_orders(transport), self._wait_for_disconnect(transport)
        )

    async def _wait_for_disconnect(self, transport: FrameTransport) -> None:
        while True:
            await transport.read()

    async def _send_orders(self, transport: FrameTransport) -> None:
        while True:
            await self._wake_event.wait()
            self._wake_event.clear()
            while order := self._pop_next_order():
                answer_at = monotonic() + _ANSWER_DELAY_S
                try:
                    if not order.sham:
                        async with asyncio.timeout(_WRITE_TIMEOUT_S):
                            await transport.write(_TRIGGER_BYTE)
                    await asyncio.sleep(answer_at - monotonic())
                except TimeoutError:
                    raise LinkError("The relay's link has stalled. Bring it closer.") from None
                finally:
                    reason = "This relay does not acknowledge pulses."
                    self._report(RelayAnswer(order.id, "unconfirmed", reason=reason))
