"""A pinhole camera in the room."""

from typing import Self

import numpy as np

from stimloop.simulator.anatomy import Array, build_rotation
from stimloop_core.wire.messages import Model

NEAR_PLANE_M = 0.2
"""Points nearer than this, or behind the camera, are not drawn."""
_MAX_FILL_FRACTION = 0.88
"""The fraction of the image that the subject may span. The margin is for hair and shoes."""
_MAX_FOV_DEG = 75.0


class Camera(Model):
    position_m: tuple[float, float, float]
    """The second value is the height above the floor."""
    yaw_deg: float
    pitch_deg: float
    roll_deg: float
    vertical_fov_deg: float
    width: int
    height: int

    @classmethod
    def from_subject(
        cls, subject: Array, position: Array, fov_deg: float, roll_deg: float, size: tuple[int, int]
    ) -> Self:
        """Return a camera aimed at the points `subject`, with `fov_deg` widened until they fit."""
        x, y, z = (subject.reshape(-1, 3) - position).T
        yaws, pitches = np.arctan2(-x, -z), np.arctan2(y, np.hypot(x, z))
        camera = cls(
            position_m=tuple(position.round(3)),
            yaw_deg=round(np.degrees(yaws.min() + yaws.max()) / 2, 2),
            pitch_deg=round(np.degrees(pitches.min() + pitches.max()) / 2, 2),
            roll_deg=round(roll_deg, 2),
            vertical_fov_deg=fov_deg,
            width=size[0],
            height=size[1],
        )
        fill_fraction = np.abs(2 * camera.project_points(subject)[..., :2] / size - 1).max()
        half_fov_tangent = np.tan(np.radians(fov_deg) / 2) * max(
            1.0, fill_fraction / _MAX_FILL_FRACTION
        )
        camera.vertical_fov_deg = round(
            min(2 * np.degrees(np.arctan(half_fov_tangent)), _MAX_FOV_DEG), 2
        )
        return camera

    @property
    def focal_px(self) -> float:
        return float(self.height / 2 / np.tan(np.radians(self.vertical_fov_deg) / 2))

    def to_camera_space(self, points: Array) -> Array:
        """Convert room coordinates to metres right of, below and ahead of the camera."""
        yaw, pitch, roll = np.radians([self.yaw_deg, self.pitch_deg, self.roll_deg])
        rotation = build_rotation(1, yaw) @ build_rotation(0, pitch) @ build_rotation(2, roll)
        return np.asarray((points - self.position_m) @ (rotation * (1, -1, -1)))

    def to_pixels(self, camera_points: Array) -> Array:
        scale = self.focal_px / np.maximum(camera_points[..., 2:], NEAR_PLANE_M)
        return np.asarray(camera_points[..., :2] * scale + (self.width / 2, self.height / 2))

    def project_points(self, points: Array) -> Array:
        """Convert room coordinates to pixel coordinates (right, down)."""
        return self.to_pixels(self.to_camera_space(points))
