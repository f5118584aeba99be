"""Measures a step on the floor, along and across the direction in which the body faces."""

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from stimloop_features.body import Body, Place
from stimloop_features.camera.model import CameraModel

_POSITION_ERROR_M = 0.04
_MIN_TRAVEL_M = 0.2
"""A shorter step has no direction of its own, and its deviation is taken over this length."""
_FOOT_LANDMARK_ERROR_M = 0.015
"""Vertically, in the plane of the body."""


class FloorPath(NamedTuple):
    length_m: float
    """How far behind the other foot the leading foot landed."""
    length_error_m: float
    direction_deg: float
    """Between the body's travel and the line along which it faces, from 0 to 90."""


def _locate_foot(camera: CameraModel, bodies: Sequence[Body], side: int) -> Place:
    """Average two cues to depth: the foot's position in the image, and the body's size."""
    foot = _compute_median_point([body.feet[side] for body in bodies])
    shoulders = _compute_median_point([body.shoulders for body in bodies])
    right_m, depth_m = camera.project_to_floor(foot)
    correction = (camera.compute_depth_from_size_m(foot, shoulders) / depth_m - 1) / 2
    # A crouch or a lean also shrinks the body, so size corrects no more than the foot's error.
    max_correction = _FOOT_LANDMARK_ERROR_M / camera.height_m
    scale = 1 + min(max(correction, -max_correction), max_correction)
    return scale * right_m, scale * depth_m


def _compute_median_point(points: Sequence[Place]) -> Place:
    x, y = map(median, zip(*points, strict=True))
    return x, y


def _locate_body(camera: CameraModel, body: Body) -> Place:
    """The lower foot is on the floor, and gives the depth."""
    (left_x, left_y), (right_x, right_y) = body.feet
    return camera.project_to_floor(((left_x + right_x) / 2, max(left_y, right_y)))


def measure_floor_path(camera: CameraModel, bodies: Sequence[Body], leading_side: int) -> FloorPath:
    # The other foot is planted in the first third of a step, and the leading foot in the last.
    count = max(len(bodies) // 3, 1)
    start_x, start_z = _locate_foot(camera, bodies[:count], 1 - leading_side)
    end_x, end_z = _locate_foot(camera, bodies[-count:], leading_side)
    heading = math.radians(median([body.state.values["heading"] for body in bodies]))
    backward = math.atan2(start_x + end_x, start_z + end_z) - heading
    across_m = (end_x - start_x) * math.sin(backward)
    depth_m = (end_z - start_z) * math.cos(backward)
    depth_error_m = camera.focal_length_error * depth_m
    first, last = _locate_body(camera, bodies[0]), _locate_body(camera, bodies[-1])
    travel_x, travel_z = last[0] - first[0], last[1] - first[1]
    sine, cosine = math.sin(backward), math.cos(backward)
    along_m, aside_m = travel_x * sine + travel_z * cosine, travel_x * cosine - travel_z * sine
    return FloorPath(
        length_m=across_m + depth_m,
        length_error_m=math.hypot(_POSITION_ERROR_M, depth_error_m),
        direction_deg=math.degrees(math.atan2(abs(aside_m), max(abs(along_m), _MIN_TRAVEL_M))),
    )
