"""The measures of one arm, and of the trunk's compensation, over a repetition of any kind."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stimloop_core.exercises.arm import MAX_OTHER_HAND_DISTANCE
from stimloop_core.exercises.measures import ARM_MEASURES, ARM_SIGNALS
from stimloop_core.wire.messages import Side
from stimloop_features.arm import encoding
from stimloop_features.arm.kinematics import (
    KINEMATIC_MEASURES,
    RATE_HZ,
    Array,
    compute_kinematics,
    resample_series,
)
from stimloop_features.arm.network import load_network
from stimloop_features.arm.signals import SIDES, estimate_arm_state, get_input_points
from stimloop_features.body import ANKLE, Body, midpoint
from stimloop_features.medians import compute_median
from stimloop_features.repetition import STATISTICS, Repetition

_Series = dict[Side, tuple[Array, Array]]
_SIGNAL_NAMES = list(encoding.ARM_OUTPUT_SCALES)
_TRUNK_NAMES = list(encoding.TRUNK_OUTPUT_SCALES)
_CLEARANCE = "other_hand_clearance"
_HAND_COLUMNS = slice(0, 3)
_MAX_HIKE_ELEVATION_DEG = 130
"""Above this, the normal rise of the shoulder differs between people by more than a hike."""
_BILATERAL_ELEVATION_DEG = 60
"""With both arms above this, the shoulders' landmarks rise and converge as if the trunk rotated."""
_TRUNK_FILTER_S, _PRECEDING_S = 0.6, 0.8
_MIN_FOLLOWING_FRACTION = 0.3
"""Of the hand's displacement. The other hand cannot have carried it if it moved by less."""
_MIN_MOVING_FRACTION, _MIN_AWAY_FRACTION = 0.3, 0.7
"""Of the hand's greatest displacement. Beyond them it has left its rest, and is near its goal."""


def add_arm_measures(repetition: Repetition, names: Iterable[str]) -> Repetition:
    """Return `repetition` with the arm's measures and their errors, if `names` has any of them."""
    statistic_names = [name for name in names if name.partition(".")[0] in ARM_SIGNALS]
    if not statistic_names and ARM_MEASURES.keys().isdisjoint(names):
        return repetition
    bodies = repetition.bodies
    times = np.array([body.t for body in bodies])
    sides = [bodies[-1].side] if bodies[-1].side else SIDES
    series = {side: compute_series(times, bodies, side) for side in SIDES}
    side = max(sides, key=lambda side: compute_displacements(series[side][0]).max())
    values, value_errors = series[side]
    measures = compute_kinematics(values[:, _HAND_COLUMNS])
    errors = {name: abs(value) * KINEMATIC_MEASURES[name] for name, value in measures.items()}
    for name in statistic_names:
        signal, _, statistic = name.partition(".")
        column = _SIGNAL_NAMES.index(signal)
        samples = values[:, column]
        # An extreme has the error of its own frame. Any other statistic has the mean.
        frames = {"min": samples.argmin(), "max": samples.argmax()}.get(statistic, slice(None))
        scale = 1 / (repetition.end - repetition.start) if statistic == "speed" else 1
        measures[name] = scale * STATISTICS[statistic](samples.tolist())
        errors[name] = scale * float(value_errors[frames, column].mean())
    changes = _estimate_trunk_changes(repetition, bodies, side)
    estimates = {_CLEARANCE: _measure_clearance(series, side, *changes)}
    estimates |= _measure_compensation(repetition, series, side, *changes)
    for name, (value, error) in estimates.items():
        measures[name], errors[name] = value, error
    return replace(
        repetition, measures=repetition.measures | measures, errors=repetition.errors | errors
    )


def _measure_clearance(
    series: _Series, side: Side, changes: Array, change_errors: Array
) -> tuple[float, float]:
    """Return `other_hand_clearance` and its error."""
    values, other_values = series[side][0], series[SIDES[side == "left"]][0]
    displacements = compute_displacements(values)
    is_away = displacements >= _MIN_AWAY_FRACTION * displacements.max()
    other_displacement = compute_median(compute_displacements(other_values)[is_away])
    if other_displacement < _MIN_FOLLOWING_FRACTION * displacements.max():
        return MAX_OTHER_HAND_DISTANCE, 0.0
    is_moving = displacements >= _MIN_MOVING_FRACTION * displacements.max()
    cells = is_moving, _TRUNK_NAMES.index(_CLEARANCE)
    return float(changes[cells].mean()), float(change_errors[cells].mean())


def _measure_compensation(
    repetition: Repetition, series: _Series, side: Side, changes: Array, change_errors: Array
) -> dict[str, tuple[float, float]]:
    """Return the greatest value of each compensation, and its error."""
    changes = changes.copy()
    elevations = [series[s][0][:, _SIGNAL_NAMES.index("arm_elevation")] for s in SIDES]
    is_bilateral = np.minimum(*elevations) > _BILATERAL_ELEVATION_DEG
    is_overhead = elevations[SIDES.index(side)] > _MAX_HIKE_ELEVATION_DEG
    for name, mask in (
        ("rotation_compensation", is_bilateral),
        ("shoulder_hike", is_bilateral | is_overhead),
    ):
        changes[mask, _TRUNK_NAMES.index(name)] = 0
    if preceding := [b for b in repetition.lead_in if repetition.start - b.t < _PRECEDING_S]:
        # A trunk that has only just bent or straightened gives no resting posture to compare with.
        earlier, earlier_errors = _estimate_trunk_changes(repetition, preceding, side)
        earlier[:, [_TRUNK_NAMES.index(n) for n in ("rotation_compensation", "shoulder_hike")]] = 0
        changes = np.vstack([earlier, changes])
        change_errors = np.vstack([earlier_errors, change_errors])
    # The trunk moves slowly, so a briefer peak is a tracking error.
    changes, change_errors = map(_apply_median_filter, (changes, change_errors))
    return {
        name: (max(float(changes[frame, column]), 0.0), float(change_errors[frame, column]))
        for column, (name, frame) in enumerate(zip(_TRUNK_NAMES, changes.argmax(0), strict=True))
        if name != _CLEARANCE
    }


def compute_series(times: Array, bodies: Sequence[Body], side: Side) -> tuple[Array, Array]:
    """Return the arm's signals and their errors, with the axes (time, signal)."""
    states = [estimate_arm_state(body, side) for body in bodies]
    values = np.array([list(state.values.values()) for state in states])
    errors = np.array([list(state.errors.values()) for state in states])
    return resample_series(times, values), resample_series(times, errors)


def compute_displacements(values: Array) -> Array:
    return np.asarray(np.linalg.norm((values - values[0])[:, _HAND_COLUMNS], axis=1))


def _estimate_trunk_changes(
    repetition: Repetition, bodies: Sequence[Body], side: Side
) -> tuple[Array, Array]:
    """Return the trunk network's outputs and errors for `bodies`, against the resting posture."""
    times = np.array([body.t for body in bodies])
    resting = repetition.resting or repetition.bodies[:3]
    points = np.concatenate([[compute_median(get_input_points(resting))], get_input_points(bodies)])
    if all(body.are_feet_visible for body in (*resting, *bodies)):
        points[1:, :, :2] -= _estimate_image_drift(resting, bodies)[:, None]
    if side == "right":
        points = encoding.mirror_points(points)
    inputs = encoding.encode_change(np.broadcast_to(points[0], points[1:].shape), points[1:])
    changes, errors = load_network("trunk").predict(inputs)
    return resample_series(times, changes.astype(float)), resample_series(
        times, errors.astype(float)
    )


def _estimate_image_drift(resting: Sequence[Body], bodies: Sequence[Body]) -> Array:
    """Return the shift from rest that the hips and the ankles share, as from a hand-held camera."""
    anchors = np.array([(b.hips, midpoint(b.points, ANKLE)) for b in (*resting, *bodies)])
    shifts = anchors[len(resting) :] - compute_median(anchors[: len(resting)])
    shared = compute_median(np.array([shifts[:, 0], shifts[:, 1], 0 * shifts[:, 0]]))
    return np.asarray(shared / max(bodies[0].picture))


def _apply_median_filter(values: Array) -> Array:
    radius = round(_TRUNK_FILTER_S * RATE_HZ / 2)
    padded = np.pad(values, ((radius, radius), (0, 0)), mode="edge")
    return np.sort(sliding_window_view(padded, 2 * radius + 1, axis=0))[..., radius]
