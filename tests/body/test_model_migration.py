"""Models of the released library exercises get the values that they were trained on."""

import pytest

from harness.programme import build_setup
from stimloop.poses.stream import read_poses
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.models.judge import FORMAT, Fit, JudgeModel, compute_fingerprint
from stimloop_core.models.trees import Trees
from stimloop_core.wire.messages import Window
from stimloop_features.kinds import build_features_stage
from tests.replay.cases import STREAM_DIRECTORY

RELEASED_FINGERPRINTS = {
    "backward-walk": "355c2550ea30",
    "sit-to-stand": "8fa78cd0e9d7",
    "sitting-bend-and-reach": "0d12fd755fa5",
    "sitting-head-nods": "bd3dba2357c2",
    "sitting-head-turns": "2e21c3e4eade",
    "squat": "6e2fe5819c72",
    "standing-balance": "1dfeec8a3671",
    "standing-bend": "c8e79b9548d9",
    "standing-reach-up": "3b754b367dfa",
    "standing-turn": "1947945bac59",
    "tango-backward-step": "c739193a2c0a",
    "walk": "ed7413e69f0a",
    "walk-head-nods": "c777253e38fa",
    "walk-head-turns": "7811fe1b3c7d",
}
RELEASED_SQUAT_MEASURES = {
    "body_turn.peak": 9.5151,
    "duration": 1.9334,
    "foot_gap.peak": 0.0369,
    "leg_extension.amplitude": 0.3125,
    "leg_extension.speed": 0.2955,
    "sat_back": -0.3656,
    "tipping": 5.1204,
    "trunk_bend.max": 19.5034,
}
"""Commit 1e14641's values for the first repetition of the stored squat stream."""


def build_released_fit(name):
    fit = Fit.from_exercise(load_exercise(name))
    return fit.model_copy(update={"fingerprint": RELEASED_FINGERPRINTS[name]})


@pytest.mark.parametrize("name", RELEASED_FINGERPRINTS)
def test_a_released_model_fits_its_library_exercise(name):
    assert build_released_fit(name).get_incompatibility(load_exercise(name)) is None


def test_a_released_model_does_not_fit_an_exercise_that_was_edited():
    squat = load_exercise("squat")
    edited = squat.model_copy(update={"repetition": squat.repetition.with_settings({"leaves": 1})})
    assert compute_fingerprint(edited) != compute_fingerprint(squat)
    assert "Train it again" in build_released_fit("squat").get_incompatibility(edited)


def test_a_released_squat_model_gets_the_released_values():
    trees = Trees(kind="forest", features=list(RELEASED_SQUAT_MEASURES), trees=[[1.0]])
    model = JudgeModel(
        format=FORMAT,
        recipe="stimloop",
        fit=build_released_fit("squat"),
        judge=trees,
        threshold=0.5,
    )
    setup = build_setup("squat")
    stage = build_features_stage(setup, model)
    samples = read_poses(STREAM_DIRECTORY / "squat.jsonl.gz", setup)
    window = next(m for s in samples for m in stage.process(s) if isinstance(m, Window))
    actual = {name: window.measures[name] for name in RELEASED_SQUAT_MEASURES}
    assert actual == pytest.approx(RELEASED_SQUAT_MEASURES, abs=2e-3)
