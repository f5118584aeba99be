"""The inputs and outputs of the arm and trunk networks, shared by training and inference.

Both networks describe the left arm. The right arm is the left arm of the mirrored landmarks.
"""

import numpy as np
from numpy.typing import NDArray

from stimloop_core.wire.landmarks import OPPOSITE_LANDMARKS, Landmark

Floats = NDArray[np.float32]

INPUT_LANDMARKS = [
    int(Landmark[name])
    for name in (
        *("NOSE", "LEFT_EYE", "RIGHT_EYE", "MOUTH_LEFT", "MOUTH_RIGHT", "LEFT_EAR", "RIGHT_EAR"),
        *("LEFT_SHOULDER", "RIGHT_SHOULDER", "LEFT_ELBOW", "RIGHT_ELBOW"),
        *("LEFT_WRIST", "RIGHT_WRIST"),
    )
]
HEAD, EARS, SHOULDERS, ARMS = slice(0, 7), slice(5, 7), slice(7, 9), slice(9, 13)
_OPPOSITE_INDICES = np.array(
    [INPUT_LANDMARKS.index(OPPOSITE_LANDMARKS[n]) for n in INPUT_LANDMARKS]
)
_MIRROR_SIGNS = np.array([-1, 1, 1], np.float32)
_MAX_OFFSET = 8

ARM_OUTPUT_SCALES = {
    "hand_outward": 0.3,
    "hand_upward": 0.3,
    "hand_forward": 0.3,
    "arm_elevation": 30.0,
    "elbow_flexion": 30.0,
    "hand_to_mouth": 0.3,
    "other_hand_distance": 0.3,
}
TRUNK_OUTPUT_SCALES = {
    "flexion_compensation": 8.0,
    "rotation_compensation": 8.0,
    "lean_compensation": 8.0,
    "shoulder_hike": 0.05,
    "other_hand_clearance": 0.3,
}
"""Each output's typical size in its own unit. A network outputs multiples of it, followed by the
logarithms of their expected absolute errors."""


def normalize_points(pixels: Floats, image_size: tuple[int, int]) -> Floats:
    """Return `pixels` relative to the image's centre, in lengths of its longer side."""
    centre = np.array([image_size[0] / 2, image_size[1] / 2, 0], np.float32)
    return (pixels - centre) / np.float32(max(image_size))


def mirror_points(points: Floats) -> Floats:
    return points.take(_OPPOSITE_INDICES, axis=-2) * _MIRROR_SIGNS


def _compute_frame(points: Floats) -> tuple[Floats, Floats]:
    """Return the shoulders' midpoint, and the size of their triangle with the ears' midpoint."""
    left, right = points[:, SHOULDERS.start], points[:, SHOULDERS.start + 1]
    origin = (left + right) / 2
    neck = (points[:, EARS.start] + points[:, EARS.start + 1]) / 2 - origin
    squares = np.square(left - right)[:, :2] / 4 + np.square(neck)[:, :2]
    return origin[:, None], np.sqrt(squares.sum(axis=1) + 1e-8)[:, None, None]


def encode_pose(points: Floats) -> Floats:
    """Return the arm network's inputs for `points`, of shape (poses, len(INPUT_LANDMARKS), 3)."""
    origin, scale = _compute_frame(points)
    offsets = ((points - origin) / scale).clip(-_MAX_OFFSET, _MAX_OFFSET)
    columns = offsets.reshape(len(points), -1), origin[:, 0, :2].clip(-1, 1), np.log(scale[:, 0])
    return np.concatenate(columns, axis=1, dtype=np.float32)


def encode_change(reference: Floats, points: Floats) -> Floats:
    """Return the trunk network's inputs for each pair of a resting pose and a later one."""
    (reference_origin, scale), (origin, _) = _compute_frame(reference), _compute_frame(points)
    change = points - reference
    change[..., 2] -= (origin - reference_origin)[..., 2]  # Depth is relative to unseen hips.
    change = (change / scale).clip(-_MAX_OFFSET, _MAX_OFFSET)
    return np.concatenate((encode_pose(reference), change.reshape(len(points), -1)), axis=1)
