"""The invariants at a station with a wearable sensor in place of a camera."""

import pytest

from stimloop_core.wire.events import Refusal
from stimloop_core.wire.messages import Timing, Tracking
from tests.trigger.hand_check_simulation import run_hand_check
from tests.trigger.wearable_harness import create_wearable_harness

FAILURES = [Tracking.SENSOR_LOST, Tracking.SENSOR_STUCK]


@pytest.mark.parametrize("tracking", FAILURES)
def test_s1_a_lost_or_stuck_sensor_disarms_at_once(sqlite, tracking):
    harness = create_wearable_harness(sqlite, "serial", live=True)
    assert harness.arm().armed
    [change] = harness.send_sample(tracking=tracking)
    assert (change.armed, change.why) == (False, tracking.advice)
    assert harness.perform_step().refusal is Refusal.DISARMED


@pytest.mark.parametrize(
    "fault",
    [
        lambda harness: harness.send_sample(t=1.0),
        lambda harness: harness.send_sample(timing=Timing(captured=harness.now.monotonic - 1.1)),
    ],
    ids=["repeated", "late"],
)
def test_s1_a_sensors_samples_without_new_data_disarm(sqlite, fault):
    harness = create_wearable_harness(sqlite, "serial", live=True)
    assert harness.arm().armed
    for _ in range(3):
        harness.advance_clock(0.4)
        fault(harness)
    assert harness.perform_step().refusal is Refusal.DISARMED


def test_s1_arming_before_the_first_sample_names_the_sensor(sqlite):
    harness = create_wearable_harness(sqlite, "serial", live=True)
    harness.change_setup(session="next", tell=False)
    harness.feed_messages(harness.setup)
    arming = harness.arm()
    assert not arming.armed
    assert arming.why.startswith("No sample has come from the sensor yet.")


def test_s1_a_reconnected_sensor_may_be_another(sqlite):
    harness = create_wearable_harness(sqlite, "serial", live=True)
    assert harness.arm().armed
    [change] = harness.send_sample(person=2)
    assert (change.armed, change.why) == (False, "The sensor was reconnected.")


@pytest.mark.parametrize(
    ("source", "live"),
    [("serial", False), ("file", True), ("simulator", True), ("lsl", True), ("device", True)],
)
def test_s6_only_a_sensor_on_this_hosts_hardware_arms_a_real_relay_unchecked(sqlite, source, live):
    assert create_wearable_harness(sqlite, "serial", live=True).arm().armed
    assert not create_wearable_harness(sqlite, source, live).arm().armed


@pytest.mark.parametrize(("source", "arms"), [("lsl", True), ("device", True), ("file", False)])
def test_s6_the_live_check_validates_a_remote_sensor_and_never_a_file(sqlite, source, arms):
    harness = create_wearable_harness(sqlite, source)
    assert run_hand_check(harness).outcome == "passed"
    assert harness.arm().armed == arms
    assert (harness.perform_step().stimulation == "delivered") == arms


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"takes_s": 2.3}, "too late"),
        ({"takes_s": 1.5}, "signal may be delayed"),
        ({"takes_s": 0.0}, "before its cue"),
        ({"raises": lambda _: set()}, "too late"),
    ],
)
def test_s6_a_delayed_early_or_idle_signal_fails_the_live_check(sqlite, options, cause):
    harness = create_wearable_harness(sqlite, "device")
    assert cause in run_hand_check(harness, **options).why
    assert "live check" in harness.arm().why


@pytest.mark.parametrize("tracking", FAILURES)
def test_s6_a_failed_sensor_must_take_the_check_again(sqlite, tracking):
    harness = create_wearable_harness(sqlite, "lsl")
    assert run_hand_check(harness).outcome == "passed"
    harness.send_sample(tracking=tracking)
    harness.send_sample()
    assert "live check" in harness.arm().why


def test_s6_a_sensor_that_was_held_up_must_take_the_check_again(sqlite):
    harness = create_wearable_harness(sqlite, "lsl")
    assert run_hand_check(harness).outcome == "passed"
    harness.advance_clock(1.5)
    for age_s in (1.4, 0.7):
        harness.send_sample(
            t=harness.t - age_s, timing=Timing(captured=harness.now.monotonic - age_s)
        )
    harness.send_sample()
    assert "live check" in harness.arm().why
