"""How often a recording passes the hand check by luck."""

import random

import pytest

from stimloop_core.wire.messages import PoseSample
from stimloop_trigger import hand_check
from tests.trigger.hand_check_simulation import build_landmarks

FRAME_S = 0.05
TRIAL_COUNT = 2000


def run_recording(hands, raised_at, until_s=60):
    """`raised_at(t)` is the recording: it cannot see the cues."""
    check = hand_check.HandCheck(hands, 1, 0.0)
    sample = PoseSample(station="a", session="a", epoch=1, seq=0, t=0, tracking="ok", person=1)
    for frame in range(int(until_s / FRAME_S)):
        t = frame * FRAME_S
        check.advance_time(t)
        sample.points, sample.timing.captured = raised_at(t), t
        check.process_sample(sample, t)
        if check._outcome != "running":
            break
    return check.get_state(t)


@pytest.mark.slow
@pytest.mark.parametrize("hands", ["both", "left"])
def test_the_best_timed_recording_passes_under_once_in_two_hundred(monkeypatch, hands):
    monkeypatch.setattr(hand_check, "RANDOM", random.Random(0))
    poses = [build_landmarks(()), build_landmarks({"left"})]
    checks = [run_recording(hands, lambda t: poses[int(t / 3) % 2]) for _ in range(TRIAL_COUNT)]
    assert sum(check.answered > 0 for check in checks) > TRIAL_COUNT / 10  # It does guess well.
    assert sum(check.outcome == "passed" for check in checks) < TRIAL_COUNT / 200


def test_a_check_does_not_wait_for_ever_for_hands_to_come_down():
    assert (
        "must be seen, and down" in run_recording("both", lambda _: build_landmarks({"left"})).why
    )
