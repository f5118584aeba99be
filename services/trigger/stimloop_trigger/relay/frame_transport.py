"""A bidirectional stream of frames over one connection to a relay."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from stimloop_core.errors import StimloopError
from stimloop_core.running.clock import monotonic

_MAX_QUEUED_FRAMES = 64


class LinkError(StimloopError):
    """The connection to the relay cannot be opened, or has been lost."""


class ReceivedFrame(NamedTuple):
    frame: bytes
    received_at: float


class FrameTransport:
    """Call `enqueue_frame` and `enqueue_error` only on the event loop's thread."""

    def __init__(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        self.write = write
        self._receive_queue: asyncio.Queue[ReceivedFrame | LinkError] = asyncio.Queue()

    def enqueue_frame(self, frame: bytes) -> None:
        if self._receive_queue.qsize() < _MAX_QUEUED_FRAMES:
            self._receive_queue.put_nowait(ReceivedFrame(frame, monotonic()))

    def enqueue_error(self, reason: str) -> None:
        self._receive_queue.put_nowait(LinkError(reason))

    async def read(self) -> ReceivedFrame:
        item = await self._receive_queue.get()
        if isinstance(item, LinkError):
            raise item
        return item


TransportFactory = Callable[[], AbstractAsyncContextManager[FrameTransport]]
