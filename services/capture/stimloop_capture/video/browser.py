"""A browser's camera. `stimloop_core.station.frame_channel` describes the way in."""

import hmac
import math
import secrets
import socket
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator
from functools import partial
from io import BufferedIOBase

from stimloop_capture.video.decoding import JpegDecoder
from stimloop_capture.video.frame_pacing import (
    MAX_CLOCK_DRIFT,
    CapturedFrame,
    LatestFrameReader,
    SourceLost,
)
from stimloop_core.errors import StimloopError
from stimloop_core.running.clock import monotonic
from stimloop_core.state import Store, keys
from stimloop_core.state.store import Change
from stimloop_core.station.frame_channel import (
    LENGTH,
    MAX_FRAME_BYTES,
    STAMP,
    TICKET,
    FrameChannelAddress,
)
from stimloop_core.station.setup import Setup

MAX_PIXELS = 1920 * 1200
MAX_FPS = 35
_MAX_PENDING_TICKETS = 2
"""One frame is in transit while the next is captured."""
_CONNECT_TIMEOUT_S, _FRAME_TIMEOUT_S = 0.5, 5.0
_NO_VIDEO_MESSAGE = (
    "No picture comes from the browser. Keep the page with the camera open and in view."
)


class PageClock:
    """Maps page time to the monotonic clock, and errs only towards an earlier time (S3).

    The page receives a ticket after it is issued, so each ticket bounds the offset from below.
    """

    def __init__(self) -> None:
        self._offset, self._updated_at = -math.inf, 0.0

    def estimate_capture_time(
        self, ticket: float, ticket_received: float, page_captured: float, now: float
    ) -> float:
        drifted = self._offset - (now - self._updated_at) * MAX_CLOCK_DRIFT
        self._offset, self._updated_at = max(drifted, ticket - ticket_received), now
        return min(page_captured + self._offset, now)


def read_browser_frames(
    store: Store, setup: Setup, host: str, stop: threading.Event
) -> Iterator[CapturedFrame | SourceLost]:
    """Listen on `host`, and yield the latest frames of one connected page at a time."""
    if not host:
        raise StimloopError("A room's box takes no browser's camera. Choose the room's own camera.")
    with socket.create_server((host, 0)) as listener:
        listener.settimeout(_CONNECT_TIMEOUT_S)
        inlet = FrameChannelAddress(
            session=setup.session,
            host=socket.gethostbyname(socket.gethostname()) if host == "0.0.0.0" else host,
            port=listener.getsockname()[1],
            secret=secrets.token_hex(16),
        )
        store.commit(Change(put={keys.frame_channel(setup.station): inlet.model_dump_json()}))
        yield from LatestFrameReader(
            partial(_read_connection, listener, inlet.secret), "the browser", stop
        )


def _read_connection(listener: socket.socket, secret: str) -> Generator[CapturedFrame, None, None]:
    """Yield one connection's frames. Always raises, so that the trigger sees each disconnect."""
    try:
        connection, _ = listener.accept()
        with connection, connection.makefile("rb") as reader:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.settimeout(_CONNECT_TIMEOUT_S)
            if hmac.compare_digest(reader.read(len(secret)), secret.encode()):
                connection.settimeout(_FRAME_TIMEOUT_S)
                yield from _receive_frames(connection, reader)
    except (OSError, EOFError):
        pass
    raise StimloopError(_NO_VIDEO_MESSAGE)


def _receive_frames(connection: socket.socket, reader: BufferedIOBase) -> Iterator[CapturedFrame]:
    decoder = JpegDecoder(MAX_PIXELS)
    page_clock, issued = PageClock(), -math.inf
    tickets: deque[float] = deque()
    while True:
        while len(tickets) < _MAX_PENDING_TICKETS:
            time.sleep(max(0, issued + 1 / MAX_FPS - monotonic()))
            tickets.append(issued := monotonic())
            connection.sendall(TICKET.pack(issued))
        [length] = LENGTH.unpack(_read_exactly(reader, LENGTH.size))
        if not STAMP.size < length <= MAX_FRAME_BYTES:
            raise StimloopError(f"The browser's frames must be under {MAX_FRAME_BYTES} bytes.")
        ticket, ticket_received, page_captured = STAMP.unpack(_read_exactly(reader, STAMP.size))
        if ticket != tickets.popleft() or not math.isfinite(page_captured - ticket_received):
            raise StimloopError("The browser sent a frame that was not asked for. Reload its page.")
        jpeg = _read_exactly(reader, length - STAMP.size)
        captured = page_clock.estimate_capture_time(
            ticket, ticket_received, page_captured, monotonic()
        )
        if (frame := decoder.decode_frame(jpeg)) is None:
            raise StimloopError("The browser's frames must be JPEGs of at most 1920×1200.")
        yield CapturedFrame(frame, captured)


def _read_exactly(reader: BufferedIOBase, size: int) -> bytes:
    if len(data := reader.read(size)) < size:
        raise EOFError
    return data
