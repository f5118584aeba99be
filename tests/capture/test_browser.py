"""The frame channel for a browser's camera, tested from the dashboard's side."""

import socket
import threading
from contextlib import closing, suppress
from queue import SimpleQueue

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.dashboard import factories
from harness.servers import wait_until
from stimloop_capture.video.browser import PageClock, read_browser_frames
from stimloop_capture.video.frame_pacing import CapturedFrame, SourceLost
from stimloop_core.state import keys
from stimloop_core.state.sqlite import SqliteStore
from stimloop_core.station.frame_channel import (
    LENGTH,
    MAX_FRAME_BYTES,
    STAMP,
    TICKET,
    FrameChannelAddress,
)


def encode_jpeg(width=64, height=48):
    return cv2.imencode(".jpg", np.full((height, width, 3), 90, np.uint8))[1].tobytes()


def pack_frame(ticket, image, page_captured=0.0):
    return LENGTH.pack(STAMP.size + len(image)) + STAMP.pack(ticket, 0.0, page_captured) + image


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    """The frame channel's address, and the queue of items read from it."""
    stop, received = threading.Event(), SimpleQueue()
    with closing(SqliteStore(tmp_path_factory.mktemp("inlet") / "state.sqlite")) as store:
        frames = read_browser_frames(store, factories.make_setup(), "127.0.0.1", stop)
        reader = threading.Thread(target=lambda: list(map(received.put, frames)))
        reader.start()
        yield (
            FrameChannelAddress.model_validate_json(
                wait_until(lambda: store.get(keys.frame_channel("main"))[0])
            ),
            received,
        )
        stop.set()
        reader.join()


def send_frame(inlet, build_message, secret=None):
    """Send one message for the first ticket. Return whether capture issues another ticket."""
    with (
        socket.create_connection((inlet.host, inlet.port), 30) as connection,
        connection.makefile("rb") as reader,
    ):
        connection.sendall((secret or inlet.secret).encode())
        with suppress(ConnectionError):
            if tickets := reader.read(2 * TICKET.size):
                connection.sendall(build_message(*TICKET.unpack_from(tickets)))
                return bool(reader.read(TICKET.size))
        return False


def test_ticketed_frame_is_received_and_a_disconnect_is_reported(capture):
    inlet, received = capture
    wait_until(lambda: send_frame(inlet, lambda ticket: pack_frame(ticket, encode_jpeg())))
    captured_frame = wait_until(
        lambda: isinstance(item := received.get(timeout=30), CapturedFrame) and item
    )
    assert (captured_frame.frame.width, captured_frame.frame.height) == (64, 48)
    assert isinstance(received.get(timeout=30), SourceLost)


@pytest.mark.parametrize(
    "build_message",
    [
        lambda ticket: pack_frame(ticket + 1, encode_jpeg()),
        lambda ticket: pack_frame(ticket, encode_jpeg(), page_captured=float("nan")),
        lambda ticket: pack_frame(ticket, b"not a JPEG"),
        lambda ticket: pack_frame(ticket, encode_jpeg(4000, 3000)),
        lambda _: LENGTH.pack(MAX_FRAME_BYTES + 1),
    ],
)
def test_a_bad_frame_ends_that_connection_and_no_other(capture, build_message):
    inlet, _ = capture
    assert not send_frame(inlet, build_message)
    wait_until(lambda: send_frame(inlet, lambda ticket: pack_frame(ticket, encode_jpeg())))


def test_a_wrong_secret_gets_no_ticket(capture):
    assert not send_frame(
        capture[0], lambda ticket: pack_frame(ticket, encode_jpeg()), secret="0" * 32
    )


delays = st.floats(0, 2)


@given(st.floats(-1e6, 1e6), st.lists(st.tuples(delays, delays, delays), min_size=1))
def test_estimated_capture_time_is_never_later_than_the_true_one(offset, round_trips):
    page, now = PageClock(), 0.0
    for down_s, waits_s, up_s in round_trips:
        ticket, ticket_received, page_captured = now, now + down_s, now + down_s + waits_s
        now = page_captured + up_s
        assert (
            page.estimate_capture_time(
                ticket, ticket_received + offset, page_captured + offset, now
            )
            <= page_captured + 1e-6
        )
