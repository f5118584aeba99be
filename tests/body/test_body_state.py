"""The shipped body network, on simulated patients that it was not trained on."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.programme import build_setup
from stimloop.body_training import targets
from stimloop.poses.uiprmd import project_motion
from stimloop.simulator.anatomy import build_rotation
from stimloop.simulator.options import Options
from stimloop.simulator.patient import build_patient_scene
from stimloop_core.exercises.measures import BODY_SIGNALS
from stimloop_features.body_state import encoding
from stimloop_features.body_state.network import BodyNetwork, BodyStateEstimator, load_weights


def simulate_view(exercise, turn_deg=0, seconds=8):
    scene = build_patient_scene(exercise, 1, Options(seconds=seconds, fault_rate=0))
    motion = scene.actors[0].motion @ build_rotation(1, math.radians(turn_deg)).T
    camera = scene.truth.camera
    truth = targets.compute_signals(motion, scene.times)
    truth["heading"] = np.degrees(targets.compute_heading(motion, np.array(camera.position_m)))
    return list(project_motion(motion, camera, build_setup(exercise))), truth


def estimate_signals(samples, estimator=None):
    states = list(map((estimator or BodyStateEstimator()).estimate_state, samples))
    return {name: np.array([state.values[name] for state in states]) for name in BODY_SIGNALS}


@pytest.mark.parametrize("turn_deg", [0, 45, -90, 180])
@pytest.mark.parametrize("exercise", ["squat", "sit-to-stand"])
def test_signals_match_the_truth_from_any_side(exercise, turn_deg):
    samples, truth = simulate_view(exercise, turn_deg)
    signals = estimate_signals(samples)
    tolerances = {
        "left_knee_flexion": 10,
        "trunk_flexion": 12 if turn_deg == 180 else 9,
        "pelvis_height": 0.05,
    }
    for name, tolerance in tolerances.items():
        assert np.abs(signals[name] - truth[name]).mean() < tolerance, name
    assert np.abs((signals["heading"] - truth["heading"] + 180) % 360 - 180).mean() < 10
    assert (signals["mass_behind_feet"].max() > 0.2) == (exercise != "squat")


def test_cropping_and_resizing_change_no_signal():
    samples, _ = simulate_view("squat", seconds=3)
    moved = [
        sample.model_copy(
            update={"points": [(0.4 * x - 90, 0.4 * y + 300, z) for x, y, z in sample.points]}
        )
        for sample in samples
    ]
    expected, actual = estimate_signals(samples), estimate_signals(moved)
    for name in BODY_SIGNALS:
        assert actual[name] == pytest.approx(expected[name], abs=0.05), name


def test_misplaced_arms_hardly_change_the_signals_of_trunk_and_legs():
    samples, _ = simulate_view("squat", seconds=4)
    hanging = [
        sample.model_copy(
            update={"points": [*sample.points[:13], *samples[0].points[13:23], *sample.points[23:]]}
        )
        for sample in samples
    ]
    expected, actual = estimate_signals(samples), estimate_signals(hanging)
    for name, tolerance in {"pelvis_height": 0.03, "trunk_flexion": 4, "heading": 4}.items():
        assert np.abs(actual[name] - expected[name]).mean() < tolerance, name


@pytest.mark.slow
def test_ten_minutes_of_sitting_do_not_bias_the_next_rise():
    samples, truth = simulate_view("sit-to-stand")
    estimator = BodyStateEstimator()
    for index in range(-9000, 0):
        estimator.estimate_state(samples[0].model_copy(update={"t": index / 15}))
    heights = estimate_signals(samples, estimator)["pelvis_height"]
    assert np.abs(heights - truth["pelvis_height"]).mean() < 0.05


def test_another_person_starts_from_a_new_state():
    seated, _ = simulate_view("sit-to-stand", seconds=1)
    standing = [
        sample.model_copy(update={"person": 1, "t": sample.t + seated[-1].t + 0.03})
        for sample in simulate_view("squat", seconds=1)[0]
    ]
    heights = estimate_signals(seated + standing)["pelvis_height"][len(seated) :]
    assert heights == pytest.approx(estimate_signals(standing)["pelvis_height"], abs=1e-6)


def test_fused_layers_compute_the_trained_lstm():
    weights, network = load_weights(), BodyNetwork()

    def apply_layer(pattern, values):
        return weights[pattern.format("weight")] @ values + weights[pattern.format("bias")]

    state = cell = np.zeros(len(weights["input.bias"]))
    for inputs in np.random.default_rng(0).normal(size=(20, encoding.INPUT_SIZE)):
        embedding = np.maximum(apply_layer("input.{}", inputs), 0)
        logits = apply_layer("lstm.{}_ih_l0", embedding) + apply_layer("lstm.{}_hh_l0", state)
        input_gate, forget_gate, _, output_gate = 1 / (1 + np.exp(-logits.reshape(4, -1)))
        cell = forget_gate * cell + input_gate * np.tanh(logits.reshape(4, -1)[2])
        state = output_gate * np.tanh(cell)
        hidden = np.maximum(apply_layer("hidden.{}", np.concatenate((embedding, state))), 0)
        expected = apply_layer("output.{}", hidden)
        assert network.compute_outputs(inputs) == pytest.approx(expected, abs=1e-3)


def test_one_frame_is_encoded_as_in_a_training_sequence():
    rng = np.random.default_rng(0)
    frames = rng.normal(500, 30, (4, 2 * len(encoding.INPUT_LANDMARKS)))
    intervals_s, feet_hidden = rng.uniform(0.02, 0.2, 3), np.array([False, True, False])
    poses = encoding.build_pose(frames[:-1].T), encoding.build_pose(frames[1:].T)
    for index, expected in enumerate(encoding.encode_frames(*poses, intervals_s, feet_hidden).T):
        pair = map(encoding.build_pose, frames[index : index + 2])
        actual = encoding.encode_frames(*pair, intervals_s[index], float(feet_hidden[index]))
        assert actual == pytest.approx(expected, abs=1e-5)


COORDINATE = st.floats(-1e6, 1e6)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(COORDINATE, COORDINATE, COORDINATE), min_size=33, max_size=33),
    st.floats(0, 2),
)
def test_any_landmarks_give_finite_values(points, interval_s):
    [first, *_], _ = simulate_view("squat", seconds=1)
    estimator = BodyStateEstimator()
    estimator.estimate_state(first)
    state = estimator.estimate_state(first.model_copy(update={"points": points, "t": interval_s}))
    assert state.values.keys() == BODY_SIGNALS.keys()
    assert all(map(math.isfinite, [*state.values.values(), *state.errors.values()]))
