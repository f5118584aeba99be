import threading

import pytest

from harness import clips
from stimloop_capture.video import frame_pacing
from stimloop_capture.video.frame_pacing import CapturedFrame, LatestFrameReader, pace_frames
from stimloop_capture.video.frames import Frame
from tests.capture.synthetic_media import build_card, generate_cards


class FakeClock:
    """Also serves as the stop event, whose `wait` advances the time."""

    def __init__(self, monkeypatch):
        self.now = 100.0
        monkeypatch.setattr(frame_pacing, "monotonic", lambda: self.now)

    def wait(self, seconds):
        self.now += max(seconds, 0)

    def is_set(self):
        return False


@pytest.mark.parametrize(("stall_s", "dropped"), [(0, 0), (0.17, 0), (0.41, 7)])
def test_short_stall_drops_nothing_and_long_stall_counts_its_drops(monkeypatch, stall_s, dropped):
    clock, received = FakeClock(monkeypatch), []
    for captured_frame in pace_frames(clips.to_frames(generate_cards(30)), 101.0, clock):
        assert captured_frame.captured == 101 + captured_frame.frame.t
        assert 0 <= clock.now - captured_frame.captured <= frame_pacing.MAX_LATENESS_S
        received.append(captured_frame)
        clock.wait(stall_s if len(received) == 5 else 0.005)
    assert (
        sum(captured_frame.dropped for captured_frame in received) == dropped == 30 - len(received)
    )


def test_decoding_slower_than_real_time_still_yields_frames(monkeypatch):
    clock = FakeClock(monkeypatch)
    slow = (clock.wait(0.1) or frame for frame in clips.to_frames(generate_cards(60)))
    assert [captured_frame.frame.t for captured_frame in pace_frames(slow, 100.0, clock)][-1] > 1.7


def test_latest_frame_is_kept_and_older_ones_count_as_dropped():
    first_consumed, all_sent = threading.Event(), threading.Event()

    def read_device():
        yield CapturedFrame(Frame(0, build_card()), 0)
        first_consumed.wait()
        yield from (CapturedFrame(Frame(0, build_card()), n) for n in range(1, 6))
        all_sent.set()

    reader = iter(LatestFrameReader(read_device, "camera", threading.Event()))
    assert next(reader).captured == 0
    first_consumed.set()
    all_sent.wait()
    assert [(captured_frame.captured, captured_frame.dropped) for captured_frame in reader] == [
        (5, 4)
    ]
