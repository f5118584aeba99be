import numpy as np
import pytest

from harness.emg.forearm import MONTAGE, decode_samples, extract_windows, simulate_emg
from stimloop.emg.labelled_windows import LabelledWindows
from stimloop.emg.training import train_model
from stimloop_classifier.emg.decoder import Decision
from stimloop_classifier.emg.earning import MAX_HOLD_STRANGENESS, HeldGesture, StrongEffort


def collect_attempts(rule, inputs):
    return [attempt for attempt in map(rule.process, inputs) if attempt]


def run_hold_rule(model, script):
    return collect_attempts(
        HeldGesture("flex"), decode_samples(model, *simulate_emg(script, seed=3)[:2])
    )


def test_a_long_hold_earns_once_as_soon_as_it_is_long_enough(model):
    (attempt,) = run_hold_rule(model, [("rest", 1), ("flex", 6), ("rest", 1)])
    assert attempt.success
    assert 2 < attempt.end < 2.3


def test_each_hold_after_a_release_earns(model):
    assert [a.success for a in run_hold_rule(model, [("rest", 1), ("flex", 2)] * 3)] == [True] * 3


def test_a_short_hold_fails_with_a_reason(model):
    (attempt,) = run_hold_rule(model, [("rest", 1), ("flex", 0.6), ("rest", 1)])
    assert attempt.judged
    assert not attempt.success
    assert "of 1 s." in attempt.reason


@pytest.mark.parametrize("script", [[("flex", 5)], [("rest", 1), ("extend", 3), ("strange", 3)]])
def test_no_movement_into_the_target_earns_nothing(model, script):
    assert not run_hold_rule(model, script)


def test_rejected_windows_are_neither_hold_nor_release():
    letters = "r" * 9 + "f" * 15 + "?" + "f" * 25 + "?" * 20 + "f" * 40
    decisions = [
        Decision(i / 20, None, "unsure", "f") if c == "?" else Decision(i / 20, c, None, c)
        for i, c in enumerate(letters)
    ]
    assert [(a.end, a.success) for a in collect_attempts(HeldGesture("f"), decisions)] == [
        (2.25, True)
    ]


def test_a_hold_unlike_the_calibration_earns_nothing(model):
    t, samples, _ = simulate_emg([("rest", 1), ("flex", 3), ("rest", 1)])
    samples[500:2000, 2] *= 1.45
    decisions = decode_samples(model, t, samples)
    assert {d.gesture for d in decisions if 1.4 < d.t < 4} == {"flex"}
    (attempt,) = collect_attempts(HeldGesture("flex"), decisions)
    assert not attempt.success
    assert "unlike the calibration" in attempt.reason


def test_hold_with_another_channel_pattern_earns_nothing():
    """With a variable calibration, each window of the untrained gesture is near enough."""
    rng = np.random.default_rng(0)
    t, samples, labels = simulate_emg([("rest", 6), ("flex", 6)])
    samples *= np.repeat(rng.lognormal(0, 0.4, (60, 4)), 100, axis=0)
    model = train_model([LabelledWindows.from_samples("variable", MONTAGE, t, samples, labels)])
    outcomes = {}
    for name, gains in {"stronger": 1.3, "untrained": [1.4, 0.7, 1.4, 0.7]}.items():
        t, samples, _ = simulate_emg([("rest", 1), ("flex", 3), ("rest", 1)], seed=1)
        samples[500:2000] *= gains
        decisions = decode_samples(model, t, samples)
        assert np.median([d.strangeness for d in decisions if 1.4 < d.t < 4]) < MAX_HOLD_STRANGENESS
        outcomes[name] = [a.success for a in collect_attempts(HeldGesture("flex"), decisions)]
    assert outcomes == {"stronger": [True], "untrained": [False]}


def inject_fault(kind, t, samples, start, end):
    during = (t >= start) & (t < end)
    if kind == "gap":
        samples[during] = np.nan
    else:
        samples[during, 0] = 5000 if kind == "flat" else np.sign(samples[during, 0]) * 5000


@pytest.mark.parametrize("kind", ["gap", "flat", "saturated"])
def test_a_fault_voids_the_hold(model, kind):
    t, samples, _ = simulate_emg([("rest", 1), ("flex", 5)])
    inject_fault(kind, t, samples, 1.6, 2)
    assert [
        (a.judged, a.success)
        for a in collect_attempts(HeldGesture("flex"), decode_samples(model, t, samples))
    ] == [(False, False)]


def test_lost_windows_void_the_hold(model):
    decisions = decode_samples(model, *simulate_emg([("rest", 1), ("flex", 5)])[:2])
    del decisions[30]
    assert not any(a.success for a in collect_attempts(HeldGesture("flex"), decisions))


def simulate_contractions(strengths):
    t, samples, _ = simulate_emg([("rest", 3 * len(strengths) + 2)])
    for i, strength in enumerate(strengths):
        samples[(t >= 3 * i + 2) & (t < 3 * i + 3)] *= strength
    return t, samples


def run_effort_rule(t, samples):
    return collect_attempts(StrongEffort(), extract_windows(t, samples))


def test_only_a_contraction_above_the_recent_ones_earns():
    attempts = run_effort_rule(*simulate_contractions([10] * 5 + [6, 20, 10]))
    assert [a.judged for a in attempts] == [False] * 5 + [True] * 3
    assert [a.success for a in attempts] == [False] * 6 + [True, False]
    assert 20.3 < attempts[6].end < 20.8


def test_the_threshold_decreases_with_fatigue():
    attempts = run_effort_rule(*simulate_contractions([30] * 5 + [12] + [8] * 20 + [12]))
    assert (attempts[5].success, attempts[-1].success) == (False, True)


def test_rest_earns_nothing():
    assert not run_effort_rule(*simulate_contractions([1] * 20))


@pytest.mark.parametrize("seconds", [0.02, 0.1, 0.15, 0.3, 2])
@pytest.mark.parametrize("kind", ["gap", "flat", "saturated"])
def test_a_fault_or_jolt_is_never_effort(kind, seconds):
    t, samples = simulate_contractions([10] * 5 + [1, 1])
    inject_fault(kind, t, samples, 18, 18 + seconds)
    assert not any(attempt.success for attempt in run_effort_rule(t, samples))
