"""Runs the body network, an LSTM that `stimloop.body_training` trains, one frame at a time.

Its inputs are 2D landmarks and their velocities relative to the body's size, so cropping and
resizing change nothing. It does not read the pose network's depth, which many pose files lack. It
estimates small sway, a frontal bend and a backward lean poorly, so the library's exercises measure
those in the image.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import chain
from operator import itemgetter, mul
from pathlib import Path

import numpy as np

from stimloop_core.wire.messages import Point, PoseSample, Tracking
from stimloop_features.body import BodyState, is_within_bounds
from stimloop_features.body_state import encoding
from stimloop_features.body_state.encoding import Floats, Pose

WEIGHTS_PATH = Path(__file__).with_name("weights.npz")
_MAX_GAP_S = 1.0
"""The recurrent state outlasts shorter gaps, so that a turn is remembered through an occlusion."""
_ERROR_FACTOR = 1.4
"""On rendered, held-out motion the errors are about this multiple of the fitted deviations."""
_MIN_UPRIGHTNESS = 0.5
"""The cosine of 60° of flexion. A level trunk has no defined `trunk_roll`."""
_MIN_INTERVAL_S = 0.9 * encoding.MIN_INTERVAL_S
_ERROR_SCALES = [_ERROR_FACTOR * scale for scale in encoding.OUTPUT_SCALES.values()]
_GATE_SCALES = np.array([0.5, 0.5, 1, 0.5], np.float32)
"""With these values of s, s tanh(s x) + 1 - s is the sigmoid of three gates and tanh of one."""
_get_input_points = itemgetter(*encoding.INPUT_LANDMARKS)


def load_weights(path: Path = WEIGHTS_PATH) -> dict[str, Floats]:
    with np.load(path) as file:
        return {name: file[name].astype(np.float32) for name in file.files}


def _fuse_layers(weights: Mapping[str, Floats]) -> list[Floats]:
    """Return the input, LSTM, hidden and output layers as matrices whose last row is the bias."""
    input_layer, hidden_layer, output_layer = (
        np.column_stack((weights[f"{name}.weight"], weights[f"{name}.bias"]))
        for name in ("input", "hidden", "output")
    )
    bias = weights["lstm.bias_ih_l0"] + weights["lstm.bias_hh_l0"]
    lstm = np.column_stack((weights["lstm.weight_ih_l0"], weights["lstm.weight_hh_l0"], bias))
    lstm *= np.repeat(_GATE_SCALES, len(lstm) // 4)[:, None]
    layers = input_layer, lstm, hidden_layer, output_layer
    return [np.ascontiguousarray(layer.T, np.float32) for layer in layers]


@cache
def _load_layers() -> list[Floats]:
    return _fuse_layers(load_weights())


class BodyNetwork:
    """Computes in preallocated buffers, since a NumPy call costs more than its arithmetic."""

    def __init__(self, weights: Mapping[str, Floats] | None = None) -> None:
        self._layers = _fuse_layers(weights) if weights else _load_layers()
        size = self._layers[0].shape[1]
        # Each layer's input vector ends in a 1, which multiplies its bias.
        self._inputs, self._joined, _, self._hidden = (
            np.append(np.zeros(len(layer) - 1, np.float32), np.float32(1)) for layer in self._layers
        )
        self._embedding, self._state = self._joined[:size], self._joined[size:-1]
        self._cell, self._zeros = np.zeros((2, size), np.float32)
        self._activations = np.zeros(4 * size, np.float32)
        self._gates = tuple(self._activations.reshape(4, size))
        self._gate_scales = np.repeat(_GATE_SCALES, size)
        self._gate_offsets = 1 - self._gate_scales

    def compute_outputs(self, inputs: Floats) -> Floats:
        """Advance the recurrent state by one frame."""
        input_layer, lstm, hidden_layer, output_layer = self._layers
        input_gate, forget_gate, candidate, output_gate = self._gates
        self._inputs[:-1] = inputs
        np.maximum(self._inputs.dot(input_layer), self._zeros, out=self._embedding)
        np.tanh(self._joined.dot(lstm), out=self._activations)
        self._activations *= self._gate_scales
        self._activations += self._gate_offsets
        self._cell *= forget_gate
        self._cell += input_gate * candidate
        np.multiply(output_gate, np.tanh(self._cell), out=self._state)
        np.maximum(self._joined.dot(hidden_layer), self._zeros, out=self._hidden[:-1])
        outputs: Floats = self._hidden.dot(output_layer)
        return outputs


def _add_derived_signals(values: dict[str, float], errors: dict[str, float]) -> None:
    left, right = values["left_wrist_height"], values["right_wrist_height"]
    error = (errors["left_wrist_height"] + errors["right_wrist_height"]) / 2
    values["wrist_height"], errors["wrist_height"] = (left + right) / 2, error
    values["wrist_height_difference"], errors["wrist_height_difference"] = left - right, error
    lean = math.radians(values["trunk_side_lean"])
    uprightness = max(math.cos(math.radians(values["trunk_flexion"])), _MIN_UPRIGHTNESS)
    values["trunk_roll"] = math.degrees(math.atan(math.tan(lean) / uprightness))
    errors["trunk_roll"] = errors["trunk_side_lean"] / uprightness
    values["left_foot_lag"] = -values["foot_stagger"]
    errors["left_foot_lag"] = errors["foot_stagger"]


def decode_outputs(outputs: list[float]) -> BodyState:
    names = encoding.OUTPUT_SCALES
    deviations = map(math.exp, outputs[encoding.LOG_DEVIATIONS])
    values = dict(zip(names, map(mul, names.values(), outputs[encoding.MEANS]), strict=True))
    errors = dict(zip(names, map(mul, _ERROR_SCALES, deviations), strict=True))
    sine, cosine = "heading_sine", "heading_cosine"
    values["heading"] = math.degrees(math.atan2(values.pop(sine), values.pop(cosine)))
    errors["heading"] = math.degrees(math.hypot(errors.pop(sine), errors.pop(cosine)))
    _add_derived_signals(values, errors)
    odds = [math.exp(logit) for logit in outputs[encoding.POSTURE_LOGITS]]
    total = sum(odds)
    for name, odd in zip(encoding.POSTURES, odds, strict=True):
        values[name] = odd / total
    return BodyState(values, errors)


class BodyStateEstimator:
    """Follows every sample that has landmarks, including those that are too poor to judge."""

    def __init__(self) -> None:
        self._network = BodyNetwork()
        self._previous: tuple[PoseSample, Pose, BodyState] | None = None

    def estimate_state(
        self, sample: PoseSample, corrected_points: Sequence[Point] | None = None
    ) -> BodyState | None:
        landmarks = corrected_points or sample.points
        if landmarks is None or not is_within_bounds(points := _get_input_points(landmarks)):
            return None
        coordinates = [*chain.from_iterable(points)]
        del coordinates[2::3]
        pose = previous_pose = encoding.build_pose(np.array(coordinates, float))
        interval_s = 1 / 30
        if self._previous:
            previous, stored_pose, previous_state = self._previous
            elapsed_s = sample.t - previous.t
            if sample.person != previous.person or elapsed_s > _MAX_GAP_S:
                self._network = BodyNetwork()
            elif elapsed_s < _MIN_INTERVAL_S:
                return previous_state
            elif elapsed_s <= encoding.MAX_INTERVAL_S:
                previous_pose, interval_s = stored_pose, elapsed_s
        feet_hidden = float(sample.tracking is Tracking.FEET_OUT_OF_VIEW)
        inputs = encoding.encode_frames(previous_pose, pose, interval_s, feet_hidden)
        state = decode_outputs(self._network.compute_outputs(inputs).tolist())
        self._previous = sample, pose, state
        return state
