"""A detected body in one frame: its pose, scale, clothing colours and foot contrast."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from stimloop_capture.engines.pose import Pose
from stimloop_capture.video.frames import Floats, Frame, invert_affine
from stimloop_core.wire.landmarks import Landmark as L

FEET = np.array(
    [
        [L.LEFT_ANKLE, L.LEFT_HEEL, L.LEFT_FOOT_INDEX],
        [L.RIGHT_ANKLE, L.RIGHT_HEEL, L.RIGHT_FOOT_INDEX],
    ]
)
TRUNK = np.array([L.LEFT_SHOULDER, L.RIGHT_SHOULDER, L.LEFT_HIP, L.RIGHT_HIP])
_LEG_BONES = [
    (L.LEFT_HIP, L.LEFT_KNEE),
    (L.RIGHT_HIP, L.RIGHT_KNEE),
    (L.LEFT_KNEE, L.LEFT_ANKLE),
    (L.RIGHT_KNEE, L.RIGHT_ANKLE),
]
_BONE_FROM, _BONE_TO = np.array([TRUNK[:2], TRUNK[::2], TRUNK[1::2], *_LEG_BONES]).T
_BONES = np.eye(len(L))[_BONE_FROM] - np.eye(len(L))[_BONE_TO]
_CROP_PX = 96
_SAMPLES_PER_PART = 9
_DARK_LEVEL = 24
"""Added before taking logarithms, so that the noise in black cloth is not a colour."""
_FOOT_PATCH_OFFSETS = np.array(list(product(range(-3, 4), repeat=2))) / _CROP_PX
"""Fractions of the crop's side, about 2.5 cm apart."""


def _build_clothing_weights() -> Floats:
    """Return landmark weights for sample points on the chest, belly, thighs and shins."""
    weights = np.zeros((2 + len(_LEG_BONES), _SAMPLES_PER_PART, len(L)))
    for part, heights in enumerate([(0.15, 0.3, 0.45), (0.55, 0.7, 0.85)]):
        weights[part][:, TRUNK] = [
            np.outer([1 - down, down], [1 - across, across]).ravel()
            for down in heights
            for across in (0.2, 0.5, 0.8)
        ]
    along = np.linspace(0.2, 0.8, _SAMPLES_PER_PART)
    for part, (upper, lower) in enumerate(_LEG_BONES, start=2):
        weights[part, :, upper], weights[part, :, lower] = 1 - along, along
    return weights.reshape(-1, len(L))


# All sample points: those on the clothing, then a patch around each foot.
_CLOTHING_SAMPLE_COUNT = len(_build_clothing_weights())
_SAMPLE_WEIGHTS = np.vstack(
    [_build_clothing_weights(), np.eye(len(L))[FEET].mean(1).repeat(len(_FOOT_PATCH_OFFSETS), 0)]
)
_SAMPLE_OFFSETS = np.vstack(
    [np.zeros((_CLOTHING_SAMPLE_COUNT, 2)), _FOOT_PATCH_OFFSETS, _FOOT_PATCH_OFFSETS]
)


@dataclass(frozen=True)
class Detection:
    t: float
    pose: Pose
    px_per_m: float
    """The ratio of image to world bone lengths, which is invariant to bending and turning."""
    colours: Floats
    """Log RGB of the chest, belly, left and right thigh, and left and right shin."""
    foot_contrast: float
    """The lower of the two foot patches' intensity ranges. A uniform patch has no foot."""

    @classmethod
    def from_pose(cls, pose: Pose, frame: Frame) -> Self:
        to_frame, crop = pose.crop or (pose.region.get_crop_to_frame(_CROP_PX), None)
        if crop is None:
            crop = frame.warp_rgb(to_frame, (_CROP_PX, _CROP_PX))
        to_crop, (height, width, _) = invert_affine(to_frame), crop.shape
        positions = _SAMPLE_WEIGHTS @ (pose.points[:, :2] @ to_crop[:2, :2].T) + to_crop[:2, 2]
        positions += _SAMPLE_OFFSETS * height
        x, y = np.minimum(np.maximum(positions, 0), (width - 1, height - 1)).astype(int).T
        levels = crop.reshape(-1, 3).take(y * width + x, axis=0)

        medians = np.sort(
            levels[:_CLOTHING_SAMPLE_COUNT].reshape(-1, _SAMPLES_PER_PART, 3), axis=1
        )[:, _SAMPLES_PER_PART // 2]
        patches = levels[_CLOTHING_SAMPLE_COUNT:].reshape(len(FEET), -1, 3)
        contrast = (patches.max(axis=1) - patches.min(axis=1)).max(axis=1).min()

        px_per_m = _sum_bone_lengths(pose.points) / max(_sum_bone_lengths(pose.world), 1e-3)
        return cls(frame.t, pose, px_per_m, np.log(medians + float(_DARK_LEVEL)), float(contrast))

    def measure_distance_m(self, other: "Detection") -> float:
        """Return the distance between the two hip centres, in the image plane."""
        return math.dist(self.pose.hips, other.pose.hips) / other.px_per_m


def _sum_bone_lengths(points: Floats) -> float:
    return sum(math.hypot(x, y) for x, y, _ in (_BONES @ points).tolist())
