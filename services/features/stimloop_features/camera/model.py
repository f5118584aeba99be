"""A pinhole camera above a flat floor."""

import math
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from stimloop_core.wire.messages import CameraCalibration
from stimloop_features.body import Place

Floats = NDArray[np.float64]
Coordinates = TypeVar("Coordinates", float, Floats)

FOOT_HEIGHT_M = 0.04
"""Of `Body.feet`, the mean of the ankle, heel and toe, on a planted foot."""
_MIN_SLOPE = 1e-3
"""A point on or above the horizon is treated as this far below it."""


class CameraModel(NamedTuple):
    """Image points are in the coordinates of `Body`, so `roll` is what levelling left."""

    image_size: tuple[int, int]
    focal_px: float
    height_m: float
    tilt: float
    """In radians, downward."""
    roll: float
    """In radians by which a vertical line leans to the right in the image."""
    focal_length_error: float
    """As a fraction of `focal_px`. Lengths along the view are uncertain by the same fraction."""
    shoulder_height_m: float
    """Of the tracked person, above `Body.feet`."""

    def compute_slopes(
        self, point: tuple[Coordinates, Coordinates]
    ) -> tuple[Coordinates, Coordinates]:
        """Return how far the ray through `point` goes right and down for each metre ahead."""
        x, y = point
        x, y = x - self.image_size[0] / 2, y - self.image_size[1] / 2
        sine, cosine = math.sin(self.roll), math.cos(self.roll)
        x, y = x * cosine + y * sine, y * cosine - x * sine
        sine, cosine = math.sin(self.tilt), math.cos(self.tilt)
        ahead_px = self.focal_px * cosine - y * sine
        ahead_px = max(ahead_px, 1.0) if isinstance(ahead_px, float) else np.maximum(ahead_px, 1.0)
        return x / ahead_px, (y * cosine + self.focal_px * sine) / ahead_px

    def project_to_floor(self, point: Place) -> Place:
        """Return metres to the right of the camera and ahead of it, for a planted foot."""
        right, down = self.compute_slopes(point)
        depth_m = (self.height_m - FOOT_HEIGHT_M) / max(down, _MIN_SLOPE)
        return right * depth_m, depth_m

    def compute_depth_from_size_m(self, foot: Place, shoulders: Place) -> float:
        """Return how far ahead an upright body is, from its size alone."""
        size = self.compute_slopes(foot)[1] - self.compute_slopes(shoulders)[1]
        return self.shoulder_height_m / max(size, _MIN_SLOPE)

    def to_calibration(self, levelled_deg: float) -> CameraCalibration:
        """`levelled_deg` is the roll that had already been removed from the landmarks."""
        return CameraCalibration(
            image_size=self.image_size,
            focal_px=round(self.focal_px, 1),
            height_m=round(self.height_m, 3),
            tilt_deg=round(math.degrees(self.tilt), 2),
            roll_deg=round(math.degrees(self.roll) + levelled_deg, 2),
        )
