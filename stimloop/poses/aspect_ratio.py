"""Infers an image's aspect ratio from the proportions of the body in normalized landmarks."""

import numpy as np
from numpy.typing import NDArray

from stimloop_core.wire.landmarks import Landmark

_PRIOR_BY_IMAGE_SIZE = {
    (1920, 1080): 0.42,
    (1080, 1920): 0.42,
    (1440, 1080): 0.12,
    (1080, 1440): 0.04,
}
_BREADTH_PER_TRUNK = 1.1
"""Shoulder breadth plus hip breadth over trunk length, in a frontal view."""
_FOOT_PER_TRUNK = 0.36
"""Heel-to-toe distance over trunk length, in a side view."""
_LOG_SCALE_SD = 0.15


def infer_image_size(coordinates: NDArray[np.float64]) -> tuple[int, int]:
    """Return the most probable standard image size for `coordinates` (frame, landmark, axis)."""

    def compute_log_posterior(image_size: tuple[int, int]) -> float:
        scale = _compute_horizontal_scale(coordinates[..., :2] * image_size)
        z_score = np.log(max(scale, 1e-6)) / _LOG_SCALE_SD
        return float(np.log(_PRIOR_BY_IMAGE_SIZE[image_size]) - z_score**2 / 2)

    return max(_PRIOR_BY_IMAGE_SIZE, key=compute_log_posterior)


def _compute_horizontal_scale(points: NDArray[np.float64]) -> float:
    """Return the body's median horizontal extent relative to the expected one: 1 if undistorted.

    Breadth projects with the cosine of the heading and foot length with its sine, so their
    Euclidean norm does not depend on the heading.
    """
    shoulders, hips, heels, toes = (
        points[:, left : left + 2]
        for left in (
            Landmark.LEFT_SHOULDER,
            Landmark.LEFT_HIP,
            Landmark.LEFT_HEEL,
            Landmark.LEFT_FOOT_INDEX,
        )
    )
    trunk_length = np.linalg.norm((shoulders - hips).mean(axis=1), axis=1)
    breadth = np.abs(np.diff((shoulders + hips)[..., 0])[:, 0])
    foot_length = (toes - heels)[..., 0].mean(axis=1)
    extent = np.hypot(breadth / _BREADTH_PER_TRUNK, foot_length / _FOOT_PER_TRUNK)
    return float(np.median(extent / np.maximum(trunk_length, 1e-6)))
