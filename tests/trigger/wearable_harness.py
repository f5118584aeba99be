"""A trigger harness with a wearable sensor and a real relay."""

from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.station.prescription import EarCheck, Prescription
from stimloop_core.station.setup import Source
from tests.trigger.trigger_harness import TriggerHarness

EFFORT = load_exercise("strong-effort")
CLINICAL = {
    "screening": {"implants": False, "arrhythmia": False, "ear_skin_damage": False},
    "electrode": {"ear": "left", "site": "tragus", "kind": "gel"},
}


def build_ear_check(session):
    return EarCheck(session=session, impedance_kohm=12, perception_ma=0.8, pain_ma=2.0)


def create_wearable_harness(store, source, live=False, **prescription):
    harness = TriggerHarness(
        store, "ble", source=Source(kind=source, location="a"), exercise=EFFORT
    )
    harness.live = live
    harness.change_setup(
        prescription=Prescription(patient=harness.station, **CLINICAL, **prescription),
        ear_check=build_ear_check(harness.setup.session),
    )
    return harness
