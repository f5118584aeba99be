"""Simulated patients' exact landmarks, which need no rendering."""

from functools import cache

from harness.needs import ROOT
from harness.programme import build_setup
from stimloop.poses.uiprmd import project_motion
from stimloop.simulator.options import Options
from stimloop.simulator.patient import build_patient_scene

GUIDE = (ROOT / "docs" / "writing-exercises.md").read_text(encoding="utf-8")
EXAMPLE = GUIDE.split("```toml\n")[1].split("```")[0]
CLEAN = {"fault_rate": 0}
FAULTY = {"fault_rate": 1, "opening_good": 0, "good_between": 0}


@cache
def simulate_samples(exercise, seed=0, seconds=14, **options):
    """Return the pose samples and the ground-truth repetitions."""
    scene = build_patient_scene(exercise, seed, Options(seconds=seconds, **options))
    samples = project_motion(scene.actors[0].motion, scene.truth.camera, build_setup(exercise))
    return list(samples), scene.truth.repetitions
