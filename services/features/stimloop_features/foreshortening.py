"""What the trunk's foreshortening shows: how far it bent, and whether the patient sat.

The chair is not seen, but a squat must balance over the feet.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from stimloop_features.body import SHOULDER, Body
from stimloop_features.posture import leg_extension, shoulders_behind, trunk_bend
from stimloop_features.repetition import despiked

SAT_BACK_TORSOS = 0.28
"""Sitting upright gave 0.35 or more. Most squats stay under 0.2, but not all."""
PERCHED_TORSOS, PERCHED_S = -0.12, 0.9
"""Perching is a pause at the bottom, with the shoulders about over the feet."""
LEAN_DEG, PLAIN_LEAN_DEG = 10.0, 16.0
"""Getting off a seat takes a lean forward, which must be plainer where there was no pause."""
IN_DOUBT = 0.5
"""Too far back for a squat, but with no lean: it passes for neither."""
RESTED_S = 2.5
"""Staying low for this long before rising is sitting too, whatever the posture."""
_STILL = 0.04
_AT_AN_END = 0.15
"""The share of the hips' travel that counts as being down, or up."""


class Seating(NamedTuple):
    sat_back: float
    seated: float


def measure_seating(lead_in: Sequence[Body], during: Sequence[Body]) -> Seating:
    bodies = [*lead_in, *during]
    heights = [leg_extension(body) for body in bodies]
    margin = _AT_AN_END * (max(heights) - min(heights))
    low, high = min(heights) + margin, max(heights) - margin
    rest = median(heights[: len(lead_in)] or [high])
    from_below = rest <= low + margin
    if from_below:  # The lean before rising can read lower than sitting does.
        low = max(low, rest + _STILL / 2)
    down = [body for body, height in zip(bodies, heights, strict=True) if height <= low]
    up = [body for body, height in zip(bodies, heights, strict=True) if height >= high]
    # The network's depth is biased, so the posture counts half by itself and half against
    # standing. It also misses much of a lean, which the picture shows as a shorter trunk.
    behind = _upper_quartile([shoulders_behind(body) for body in down])
    behind -= median(map(shoulders_behind, up)) / 2
    slender = _upper_quartile([_slenderness(body) for body in down])
    sat_back = behind - max(0.0, 1 - slender / median(map(_slenderness, up)))
    steps = zip(pairwise(lead_in), heights, strict=False)
    still_s = math.fsum(b.t - a.t for (a, b), height in steps if abs(height - rest) < _STILL)
    paused_s, lean_deg = _pause_and_lean(bodies, heights, low, high)
    perched = sat_back >= PERCHED_TORSOS and paused_s >= PERCHED_S
    reclined = sat_back >= SAT_BACK_TORSOS
    leaned = (perched and lean_deg >= LEAN_DEG) or (reclined and lean_deg >= PLAIN_LEAN_DEG)
    seated = leaned or (from_below and still_s >= RESTED_S)
    return Seating(sat_back, 1.0 if seated else IN_DOUBT * reclined)


def _pause_and_lean(
    bodies: Sequence[Body], heights: Sequence[float], low: float, high: float
) -> tuple[float, float]:
    """Seconds at the bottom since last standing, and degrees of forward lean from then on."""
    down = [n for n, height in enumerate(heights) if height <= low]
    last = down[-1]
    stood = max((n for n in range(last) if heights[n] >= high), default=0)
    first = next(n for n in down if n >= stood)
    bends = despiked([trunk_bend(body) for body in bodies[first:]])
    straightest = min(range(last - first + 1), key=bends.__getitem__)
    return bodies[last].t - bodies[first].t, max(bends[straightest:]) - bends[straightest]


def measure_bow(upright: Sequence[Body], during: Sequence[Body]) -> float:
    """The deepest bend in degrees. The network's own depth hardly tells 45° from 60°."""
    shortest = min(despiked([_slenderness(body) for body in during]))
    return math.degrees(math.acos(min(1.0, shortest / median(map(_slenderness, upright)))))


def _slenderness(body: Body) -> float:
    """The trunk's length over its width, which distance does not change."""
    left, right = body.points[SHOULDER : SHOULDER + 2]
    return body.torso / max(math.dist(left[:2], right[:2]), 1.0)


def _upper_quartile(values: list[float]) -> float:
    return sorted(values)[3 * len(values) // 4]
