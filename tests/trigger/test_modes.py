import pytest

from stimloop_core.errors import StimloopError
from stimloop_core.state.journal import ENTRY
from stimloop_core.station.trial import allocate_patients, unblind_patients
from stimloop_core.wire.events import Refusal
from tests.trigger.trigger_harness import TriggerHarness, create_armed_harness


def test_sham_passes_the_same_gate_and_limits_and_never_raises_the_pin(sqlite):
    harness = create_armed_harness(sqlite, mode="sham", dose={"per_session": 2})
    outcomes = [
        harness.perform_step().refusal,
        harness.perform_step(1).refusal,
        harness.perform_step().refusal,
    ]
    assert outcomes == [None, Refusal.TOO_SOON, None]
    assert harness.perform_step().refusal is Refusal.SESSION_LIMIT
    assert (len(harness.orders), harness.edges) == (2, [])


def test_manual_mode_pulses_for_the_button_alone_and_within_the_limits(sqlite):
    harness = create_armed_harness(sqlite, mode="manual")
    assert harness.perform_step().refusal is Refusal.WRONG_MODE
    assert [(e.stimulation, e.verdict) for e in harness.request_pulse()] == [("delivered", None)]
    assert harness.poll() == []
    assert harness.request_pulse()[0].refusal is Refusal.TOO_SOON
    assert len(harness.edges) == 1


def test_button_does_nothing_in_other_modes_or_while_disarmed(sqlite):
    assert create_armed_harness(sqlite).request_pulse()[0].refusal is Refusal.WRONG_MODE
    harness = TriggerHarness(sqlite)
    harness.set_prescription(mode="manual")
    assert harness.request_pulse()[0].refusal is Refusal.DISARMED


def test_adaptive_mode_pulses_only_above_the_percentile_of_recent_scores(sqlite):
    harness = create_armed_harness(
        sqlite, mode="adaptive", adaptive={"percentile": 50, "recent": 5}
    )
    learning = [harness.perform_step(score=score).refusal for score in (0.6, 0.7, 0.8, 0.9, 1.0)]
    assert learning == [Refusal.BELOW_THE_BAR] * 5
    harness.restart()
    harness.arm()
    assert harness.perform_step(score=0.8).refusal is Refusal.BELOW_THE_BAR
    assert harness.perform_step(score=0.81).stimulation == "delivered"
    assert harness.perform_step(score=1, success=False).refusal is Refusal.NOT_A_SUCCESS


def create_blinded_harness(store, arm):
    harness = TriggerHarness(store)
    allocate_patients(store, "pilot", {harness.station.upper(): arm}, "statistician")
    assert "prescribe" in harness.arm().why
    harness.set_prescription(mode="blinded")
    assert harness.arm().armed
    harness.perform_step(), harness.perform_step(1), harness.perform_step()
    return harness


def test_blinded_arms_differ_at_the_pin_and_nowhere_else(sqlite):
    paired, sham = create_blinded_harness(sqlite, "paired"), create_blinded_harness(sqlite, "sham")
    assert (len(paired.edges), len(sham.edges)) == (2, 0)

    def serialize_outputs(harness):
        events = [
            e.model_dump_json(exclude={"id"})
            for e in harness.events + harness.read_journalled_events()
        ]
        return [
            event.replace(harness.station, "").replace(harness.station.upper(), "")
            for event in events
        ]

    assert serialize_outputs(paired) == serialize_outputs(sham)
    assert not any("sham" in entry for _, entry in sqlite.read_journal(1000))


def test_blinded_mode_without_an_allocation_cannot_be_armed(sqlite):
    harness = TriggerHarness(sqlite)
    harness.set_prescription(mode="blinded")
    assert not harness.arm().armed


def test_unblinding_is_recorded_and_an_allocation_cannot_be_probed_or_replaced(store):
    allocate_patients(store, "pilot", {"P1": "sham", "P2": "paired"}, "statistician")
    for arm in ("sham", "paired"):
        with pytest.raises(StimloopError, match="p1 is allocated already"):
            allocate_patients(store, "other", {"P3": "sham", "p1": arm}, "therapist")
    assert unblind_patients(store, "pilot", "doctor", "fainted", "p1")[1] == {"P1": "sham"}
    act = ENTRY.validate_json(store.read_journal(10)[-1][1])
    assert (act.kind, act.patients, act.by, act.why) == ("unblinded", ["P1"], "doctor", "fainted")
    assert unblind_patients(store, "pilot", "doctor", "end", None)[1] == {
        "P1": "sham",
        "P2": "paired",
    }
