"""Signals of the head, trunk, arms and legs that the balance and strength exercises follow."""

import math

from stimloop_core.wire.messages import Point
from stimloop_features.body import (
    ANKLE,
    EAR,
    HIP,
    KNEE,
    NOSE,
    RIGHT,
    SHOULDER,
    WRIST,
    Body,
    midpoint,
)

NOSE_AHEAD = 0.65
"""How far an adult's nose is in front of the line between the ears, in lengths of that line."""
SHOULDERS_TO_ANKLES = 2.66
"""Torsos, from the usual anthropometric proportions."""
LEG_SHINS = 2.0
"""Thigh and shin are about as long as each other."""
STRAIGHTEST = 1.1
"""A standing leg seen from above. More is a shin that the network cut short."""
FOCAL_LENGTHS = 0.714
"""In lengths of the picture's longer side: a webcam's usual 70°."""


def _across(body: Body, joint: int) -> tuple[float, float]:
    """From the right landmark to the left."""
    left, right = body.points[joint], body.points[joint + RIGHT]
    return left[0] - right[0], left[1] - right[1]


def _nose(body: Body) -> tuple[float, float]:
    """Along and below the line of the ears, as shares of how far it stands out from that line."""
    x, y = _across(body, EAR)
    ears = midpoint(body.points, EAR)
    right, down = body.points[NOSE][0] - ears[0], body.points[NOSE][1] - ears[1]
    scale = NOSE_AHEAD * max(x * x + y * y, 1e-6)
    return (right * x + down * y) / scale, (down * x - right * y) / scale


def head_turn(body: Body) -> float:
    return math.degrees(math.atan(_nose(body)[0]))


def head_nod(body: Body) -> float:
    along, below = _nose(body)
    return -math.degrees(math.asin(max(-1.0, min(1.0, below / math.hypot(1, along)))))


def face_size(body: Body) -> float:
    return math.hypot(*_across(body, EAR))


def _shoulder_line(body: Body) -> tuple[float, float, float]:
    left, right = body.world[SHOULDER], body.world[SHOULDER + RIGHT]
    return left[0] - right[0], left[1] - right[1], left[2] - right[2]


def body_turn(body: Body) -> float:
    x, _, z = _shoulder_line(body)
    return math.degrees(math.atan2(z, x))


def shoulder_tilt(body: Body) -> float:
    x, y, z = _shoulder_line(body)
    return math.degrees(math.atan2(y, math.hypot(x, z)))


def _from_hips(body: Body, joint: int) -> Point:
    """Return the sum of both sides' offsets from their hips, in `Body.world`."""
    (left_x, left_y, left_z), (right_x, right_y, right_z) = body.world[joint : joint + 2]
    left_hip, right_hip = body.world[HIP : HIP + 2]
    return (
        (left_x - left_hip[0]) + (right_x - right_hip[0]),
        (left_y - left_hip[1]) + (right_y - right_hip[1]),
        (left_z - left_hip[2]) + (right_z - right_hip[2]),
    )


def thigh_angle(body: Body) -> float:
    x, y, z = _from_hips(body, KNEE)
    return math.degrees(math.atan2(math.hypot(x, z), y))


def trunk_bend(body: Body) -> float:
    x, y, z = _from_hips(body, SHOULDER)
    heading = math.radians(body_turn(body))
    return math.degrees(math.atan2(x * math.sin(heading) - z * math.cos(heading), -y))


def shoulders_behind(body: Body) -> float:
    """Of the ankles, in torsos."""
    trunk, legs = _from_hips(body, SHOULDER), _from_hips(body, ANKLE)
    heading = math.radians(body_turn(body))
    behind = (trunk[2] - legs[2]) * math.cos(heading) - (trunk[0] - legs[0]) * math.sin(heading)
    return behind / max(math.hypot(*trunk), 1e-6)


def trunk_plumb(body: Body) -> float:
    return (body.shoulders[0] - midpoint(body.points, ANKLE)[0]) / body.torso


def hand_height(body: Body) -> float:
    return (body.shoulders[1] - midpoint(body.points, WRIST)[1]) / body.torso


def hand_gap(body: Body) -> float:
    return -_across(body, WRIST)[1] / body.torso


def shin_px(body: Body) -> float:
    left_knee, right_knee, left_ankle, right_ankle = body.points[KNEE : ANKLE + 2]
    return max(math.dist(left_knee[:2], left_ankle[:2]), math.dist(right_knee[:2], right_ankle[:2]))


def leg_px(body: Body) -> float:
    """The height of the straighter leg, so that a step or a lifted foot is no squat."""
    points = body.points
    return max(points[ANKLE][1] - points[HIP][1], points[ANKLE + RIGHT][1] - points[HIP + RIGHT][1])


def leg_extension(body: Body) -> float:
    return min(
        leg_px(body) / (LEG_SHINS * max(body.upright_shin_px or shin_px(body), 1.0)), STRAIGHTEST
    )


def distance(body: Body) -> float:
    length = max(math.dist(body.shoulders, midpoint(body.points, ANKLE)), 1.0)
    return FOCAL_LENGTHS * max(body.picture) * SHOULDERS_TO_ANKLES / length


POSTURE = (
    *(head_turn, head_nod, face_size, body_turn, shoulder_tilt, trunk_plumb),
    *(hand_height, hand_gap, leg_extension, distance, trunk_bend, thigh_angle),
)
