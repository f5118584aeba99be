"""The body network's targets and training sequences. Fitting needs PyTorch, and is not run."""

import numpy as np
import pytest

from harness.needs import require_recording
from stimloop.body_training import targets
from stimloop.body_training.corpus import Corpus
from stimloop.body_training.evaluation import measure_errors
from stimloop.body_training.sequences import add_tracking_errors, project_view
from stimloop.simulator.options import Options
from stimloop.simulator.patient import build_patient_scene
from stimloop_core.errors import StimloopError
from stimloop_features.body_state.encoding import POSTURES
from stimloop_features.body_state.network import load_weights


@pytest.mark.parametrize(
    ("exercise", "expected"),
    [("squat", {"standing_probability"}), ("sit-to-stand", set(POSTURES[:2]))],
)
def test_only_a_mass_behind_the_heels_is_labelled_seated(exercise, expected):
    scene = build_patient_scene(exercise, 0, Options(seconds=6, fault_rate=0))
    motion = scene.actors[0].motion
    signals = targets.compute_signals(motion, scene.times)
    assert {POSTURES[index] for index in targets.classify_posture(motion, signals)} == expected
    assert signals["left_knee_flexion"].max() > 80
    assert signals["pelvis_height"].max() == pytest.approx(1, abs=0.02)


@pytest.mark.slow
def test_a_directory_without_motion_capture_is_refused(tmp_path):
    with pytest.raises(StimloopError, match="no motion for the group 'mocap'"):
        Corpus(tmp_path, held_out=False)


@pytest.mark.system
def test_expected_errors_match_the_errors_on_held_out_motion():
    corpus = Corpus(require_recording("uiprmd").parent, held_out=True)
    rng = np.random.default_rng(0)
    views = [add_tracking_errors(project_view(corpus, rng), rng) for _ in range(60)]
    errors = measure_errors(load_weights(), views)
    assert errors["left_knee_flexion"][0] < 8
    assert errors.pop("posture")[0] < 0.03
    for name, (error, expected_error) in errors.items():
        assert 0.6 < error / expected_error < 1.7, name
