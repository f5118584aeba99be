"""The pose engine interface, with its region of interest and its result."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from stimloop_capture.video.frames import Floats, Frame, Pixels
from stimloop_core.wire.landmarks import Landmark

SHOULDERS = [Landmark.LEFT_SHOULDER, Landmark.RIGHT_SHOULDER]
HIPS = [Landmark.LEFT_HIP, Landmark.RIGHT_HIP]
_SIDE_PER_RADIUS = 2.5
"""The margin that BlazePose was trained with."""


@dataclass(frozen=True)
class Region:
    """A body's region of interest: the hip centre and a point above the head, in pixels."""

    hips: Floats
    crown: Floats
    width_fraction: float = 1.0
    """The central part of the square crop's width that holds the body."""

    @classmethod
    def from_square(cls, centre: Floats, side_px: float) -> Self:
        return cls(centre, centre - [0, side_px / _SIDE_PER_RADIUS])

    @cached_property
    def radius_px(self) -> float:
        return math.dist(self.hips, self.crown)

    def with_full_width(self) -> Self:
        return replace(self, width_fraction=1.0)

    def get_crop_to_frame(self, side_px: int) -> Floats:
        """Return the affine transform from an upright square crop of the body to the frame."""
        (x, y), (crown_x, crown_y) = self.hips.tolist(), self.crown.tolist()
        scale = _SIDE_PER_RADIUS / side_px
        down_x, down_y = (x - crown_x) * scale, (y - crown_y) * scale
        left, top = x - (down_y + down_x) * side_px / 2, y - (down_y - down_x) * side_px / 2
        return np.array([[down_y, down_x, left], [-down_x, down_y, top], [0.0, 0.0, 1.0]])


@dataclass(frozen=True)
class Pose:
    points: Floats
    """33 × (x, y, z) in pixels."""
    visibility: Floats
    world: Floats
    region: Region
    """The region of interest for the next frame."""
    heatmap_peaks: Floats | None = None
    """Each landmark's heatmap peak, 0 to 1, or None if unavailable. It is low if occluded."""
    crop: tuple[Floats, Pixels] | None = None
    """The network's input image and its transform to the frame, to avoid cropping again."""

    @cached_property
    def hips(self) -> Floats:
        return np.asarray((self.points[HIPS[0], :2] + self.points[HIPS[1], :2]) / 2)

    @cached_property
    def torso_px(self) -> float:
        return math.dist(self.hips, self.points[SHOULDERS, :2].sum(axis=0) / 2)


class Engine(Protocol):
    def detect_people(self, frame: Frame, search_region: Region) -> list[Region]:
        """Return a region for each person in `search_region`, an upright square."""

    def estimate_pose(self, frame: Frame, region: Region) -> Pose | None:
        """Return the pose of the body in `region`, or None if there is none."""
