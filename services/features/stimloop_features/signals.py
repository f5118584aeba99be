"""The signals that an exercise file may name: one value a frame, in torsos or degrees."""

import math
from collections.abc import Callable
from functools import partial

from stimloop_core.exercises.measures import ANGLES, ARM_SIGNALS, BODY_SIGNALS, PLUMB_JOINTS, SIDES
from stimloop_core.wire.landmarks import Landmark
from stimloop_features.arm.signals import compute_arm_signal
from stimloop_features.body import (
    ANKLE,
    LEFT,
    LEG_FRACTION,
    NOSE,
    RIGHT,
    SHOULDER,
    WRIST,
    Body,
    midpoint,
)
from stimloop_features.posture import POSTURE, trunk_plumb

_CENTIMETRE_SIGNALS = {name for name, (unit, _) in BODY_SIGNALS.items() if unit.startswith("cm")}


def foot_gap(body: Body) -> float:
    return (body.feet[RIGHT][1] - body.feet[LEFT][1]) / body.torso


def foot_spread(body: Body) -> float:
    return abs(body.points[ANKLE][0] - body.points[ANKLE + RIGHT][0]) / body.torso


def hip_height(body: Body) -> float:
    floor = max(body.points[ANKLE][1], body.points[ANKLE + RIGHT][1])
    return (floor - body.hips[1]) / body.torso


def hand_spread(body: Body) -> float:
    midline = (body.shoulders[0] + body.hips[0]) / 2
    left, right = body.points[WRIST : WRIST + 2]
    return max(abs(left[0] - midline), abs(right[0] - midline)) / body.torso


def compute_shoulder_width(body: Body) -> float:
    """Return torsos, negative if the landmarks show a back."""
    return (body.points[SHOULDER][0] - body.points[SHOULDER + RIGHT][0]) / body.torso


def facing(body: Body) -> float:
    width = compute_shoulder_width(body)
    return -abs(width) if body.turned_away else width


def compute_facing_angle(body: Body) -> float:
    return 180.0 if body.turned_away else abs(body.state.values["heading"])


def get_unit_scale(name: str, body: Body) -> float:
    """Return the factor from the body network's unit for the signal `name` to the signal's own."""
    return 100 * LEG_FRACTION * body.height_m if name in _CENTIMETRE_SIGNALS else 1.0


def _get_body_signal(name: str, body: Body) -> float:
    return body.state.values[name] * get_unit_scale(name, body)


def trunk_tilt(body: Body) -> float:
    (x, y), (hips_x, hips_y) = body.shoulders, body.hips
    return math.degrees(math.atan2(x - hips_x, hips_y - y))


def _angle(landmarks: list[int], body: Body) -> float:
    first, joint, last = landmarks
    x, y, _ = body.points[joint]
    ax, ay = body.points[first][0] - x, body.points[first][1] - y
    bx, by = body.points[last][0] - x, body.points[last][1] - y
    return math.degrees(math.atan2(abs(ax * by - ay * bx), ax * bx + ay * by))


def _plumb(landmark: int, body: Body) -> float:
    """The plumb line rises from midway between the ankles."""
    return (body.points[landmark][0] - midpoint(body.points, ANKLE)[0]) / body.torso


def _landmark(side: str, joint: str) -> int:
    return int(Landmark[f"{side}_{joint}".upper()])


SIGNALS: dict[str, Callable[[Body], float]] = {
    **{
        signal.__name__: signal
        for signal in (foot_gap, foot_spread, hip_height, hand_spread, facing, trunk_tilt)
    },
    **{signal.__name__: signal for signal in POSTURE},
    **{name: partial(_get_body_signal, name) for name in BODY_SIGNALS},
    "facing_angle": compute_facing_angle,
    **{name: partial(compute_arm_signal, name) for name in ARM_SIGNALS},
    "shoulder_shift": lambda body: trunk_plumb(body) * body.torso_cm,
    "nose_plumb": partial(_plumb, NOSE),
    **{
        f"{side}_{joint}_angle": partial(_angle, [_landmark(side, part) for part in parts])
        for side in SIDES
        for joint, parts in ANGLES.items()
    },
    **{
        f"{side}_{joint}_plumb": partial(_plumb, _landmark(side, joint))
        for side in SIDES
        for joint in PLUMB_JOINTS
    },
}
