"""S10 in the trigger: it arms, and stays armed, only with the clearance of the clinic's record."""

import pytest

from stimloop_core.state import keys
from stimloop_core.state.store import Change
from stimloop_core.station.dose import DAY_S
from stimloop_core.station.trial import allocate_patients, unblind_patients
from stimloop_core.wire.events import Refusal
from tests.trigger.trigger_harness import TriggerHarness, create_armed_harness


@pytest.mark.parametrize(
    ("fields", "expected_reason"),
    [
        (None, "has not checked"),
        ({"ticket": "earlier"}, "has not checked"),
        ({"session": "other"}, "has not checked"),
        ({"refusal": "P1 is archived."}, "P1 is archived."),
    ],
)
def test_s10_nothing_arms_without_a_current_clearance(sqlite, fields, expected_reason):
    harness = TriggerHarness(sqlite)
    harness.send("arm")
    if fields:
        harness.issue_clearance(**fields)
    harness.poll()
    assert not harness.arming.armed and expected_reason in harness.arming.why
    assert harness.perform_step().refusal is Refusal.DISARMED


def test_s10_virtual_relay_obeys_screening(sqlite):
    harness = TriggerHarness(sqlite)
    harness.set_prescription(
        screening={"implants": True, "arrhythmia": False, "ear_skin_damage": False}
    )
    assert harness.arm().why == "Screening forbids stimulation: implants."


REVOCATIONS = {
    "refusal": lambda harness: harness.issue_clearance(refusal="P1 is archived."),
    "lost key": lambda harness: harness.store.commit(
        Change(put={keys.clearance(harness.station): None})
    ),
    "allocation": lambda harness: allocate_patients(
        harness.store, "pilot", {harness.station: "sham"}, "test"
    ),
}


@pytest.mark.parametrize("revocation", REVOCATIONS)
@pytest.mark.parametrize("moment", ["between repetitions", "while recording the intent"])
def test_s10_revocation_disarms_before_the_next_pulse(sqlite, revocation, moment):
    harness = create_armed_harness(sqlite)
    harness.wait(2)
    if moment == "between repetitions":
        REVOCATIONS[revocation](harness)
        harness.poll()
    else:
        harness.store_proxy.after_commit = lambda: REVOCATIONS[revocation](harness)
        harness.feed_messages(harness.build_verdict())
    assert not harness.arming.armed
    assert harness.perform_step().refusal is Refusal.DISARMED
    assert not harness.orders


def test_s10_unblinding_disarms(sqlite):
    harness = TriggerHarness(sqlite)
    allocate_patients(sqlite, "pilot", {harness.station: "paired"}, "test")
    harness.set_prescription(mode="blinded")
    assert harness.arm().armed
    unblind_patients(sqlite, "pilot", "test", "emergency", harness.station)
    assert harness.perform_step().refusal is Refusal.DISARMED
    assert not harness.arm().armed


def test_s10_correcting_a_slow_clock_and_rebooting_opens_no_allowance(sqlite):
    harness = create_armed_harness(sqlite, dose={"per_day": 1})
    assert harness.perform_step().stimulation == "delivered"
    harness.now = harness.now._replace(wall=harness.now.wall + 2 * DAY_S, is_synchronized=True)
    harness.reboot(60)
    harness.arm()
    event = harness.perform_step()
    assert (event.refusal, "stimloop dose" in event.why) == (Refusal.DAY_LIMIT, True)


def test_pulses_of_an_earlier_boot_expire_a_day_after_the_first_arming(sqlite):
    harness = create_armed_harness(sqlite, dose={"per_day": 1})
    harness.perform_step()
    harness.reboot(60)
    harness.arm()
    harness.advance_clock(DAY_S)
    harness.restart()
    harness.arm()
    assert harness.perform_step().stimulation == "delivered"


def test_ending_a_session_is_not_reported_as_a_changed_prescription(sqlite):
    harness = create_armed_harness(sqlite)
    harness.change_setup(source=None)
    assert harness.arming.why == "The session has ended."
