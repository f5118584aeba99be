"""Ground-truth angles and heights, computed in 3D with none of the detector's code."""

import numpy as np

from stimloop.simulator.anatomy import (
    FPS,
    Array,
    build_orientation,
    compute_midpoint,
    get_landmark,
    normalize_vectors,
)
from stimloop.simulator.ground_truth import Fault, Repetition

_MIN_ATTEMPT_DEPTH, _MIN_GOOD_DEPTH = 0.12, 0.25
"""Fractions of the standing hip height: an attempted squat, and a clearly good one."""
_MIN_SEATED_OFFSET = 0.55
"""Hips this many thighs behind the ankles, under an upright trunk, must be resting on a seat."""
_MAX_UPRIGHT_DEG = 35
_REST_DEPTH_FRACTION = 0.1


def _compute_lateral_vector(motion: Array, name: str) -> Array:
    return np.asarray(
        motion[:, get_landmark("left", name)] - motion[:, get_landmark("right", name)]
    )


def _compute_segment_length(motion: Array, upper: str, lower: str) -> float:
    return float(
        np.linalg.norm(
            compute_midpoint(motion, upper) - compute_midpoint(motion, lower), axis=-1
        ).max()
    )


def _compute_heading_deg(lateral: Array) -> Array:
    return np.degrees(np.arctan2(-lateral[:, 2], lateral[:, 0]))


def compute_head_turn(motion: Array) -> Array:
    return _compute_heading_deg(_compute_lateral_vector(motion, "ear"))


def compute_head_nod(motion: Array) -> Array:
    return np.degrees(
        np.arcsin(normalize_vectors(motion[:, 0] - compute_midpoint(motion, "ear"))[:, 1])
    )


def compute_body_turn(motion: Array) -> Array:
    return _compute_heading_deg(_compute_lateral_vector(motion, "shoulder"))


def compute_trunk_bend(motion: Array) -> Array:
    trunk = compute_midpoint(motion, "shoulder") - compute_midpoint(motion, "hip")
    return np.degrees(np.arctan2(trunk[:, 2], trunk[:, 1]))


def compute_hand_height(motion: Array) -> Array:
    above = compute_midpoint(motion, "wrist") - compute_midpoint(motion, "shoulder")
    return above[:, 1] / _compute_segment_length(motion, "shoulder", "hip")


def compute_leg_extension(motion: Array) -> Array:
    leg = _compute_segment_length(motion, "hip", "knee") + _compute_segment_length(
        motion, "knee", "ankle"
    )
    return (compute_midpoint(motion, "hip") - compute_midpoint(motion, "ankle"))[:, 1] / leg


def compute_hip_travel(motion: Array) -> Array:
    return compute_midpoint(motion, "hip")[:, 2] / _compute_segment_length(
        motion, "shoulder", "hip"
    )


def label_squats_or_rises(motion: Array, seated: bool) -> list[Repetition]:
    """Return each rise from a seat in `motion` if `seated`, and otherwise each squat."""
    from scipy.signal import find_peaks  # A top-level import adds a second to demo startup.

    hips, ankles = compute_midpoint(motion, "hip"), compute_midpoint(motion, "ankle")
    height = hips[:, 1] / np.quantile(hips[:, 1], 0.9)
    forward = build_orientation(
        _compute_lateral_vector(motion, "hip"), np.array([[0.0, 1.0, 0.0]])
    )[..., 2]
    hip_offset = ((ankles - hips) * forward).sum(-1) / _compute_segment_length(
        motion, "hip", "knee"
    )
    upright = normalize_vectors(compute_midpoint(motion, "shoulder") - hips)[:, 1] > np.cos(
        np.radians(_MAX_UPRIGHT_DEG)
    )
    sitting = (hip_offset > _MIN_SEATED_OFFSET) & upright
    # A recording may begin in the chair.
    bottoms, _ = find_peaks(-np.minimum(np.append(1, height), 1), prominence=_MIN_ATTEMPT_DEPTH)
    repetitions: list[Repetition] = []
    for bottom in bottoms - 1:
        depth = 1 - height[bottom]
        standing = np.flatnonzero(height > 1 - _REST_DEPTH_FRACTION * depth - 0.02)
        before, after = standing[standing < bottom], standing[standing > bottom]
        first, last = before.max(initial=0), after.min(initial=len(height) - 1)
        low_indices = first + np.flatnonzero(
            height[first : last + 1] < 1 - (1 - 2 * _REST_DEPTH_FRACTION) * depth
        )
        if sitting[low_indices].any() != seated or (
            repetitions and repetitions[-1].end > bottom / FPS
        ):
            continue
        is_truncated = not len(after) or not (seated or len(before))
        repetitions.append(
            Repetition(
                start=(low_indices[-1] if seated else first) / FPS,
                end=last / FPS,
                side=None,
                fault=Fault.SMALL if depth < _MIN_GOOD_DEPTH and not seated else None,
                unscored="Cut off by the file." if is_truncated else None,
            )
        )
    return repetitions
