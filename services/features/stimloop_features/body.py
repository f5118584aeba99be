"""One frame's body, in the terms that signals and detectors share."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from stimloop_core.station.setup import DEFAULT_HEIGHT_M
from stimloop_core.wire.landmarks import Landmark
from stimloop_core.wire.messages import Point, Side

# Plain integers: an enum's lookup costs more than the arithmetic that it feeds.
NOSE = int(Landmark.NOSE)
EAR, SHOULDER, ELBOW, WRIST, HIP, KNEE, ANKLE, HEEL, TOE = (
    int(Landmark[f"LEFT_{joint}"])
    for joint in ("EAR", "SHOULDER", "ELBOW", "WRIST", "HIP", "KNEE", "ANKLE", "HEEL", "FOOT_INDEX")
)
LEFT, RIGHT = 0, 1
"""Added to a joint above to give its landmark."""
MAX_NORM_PX = 1e7
"""A sample whose coordinates have a larger Euclidean norm has no body."""
LEG_FRACTION, TORSO_FRACTION = 0.48, 0.29
"""Hip to ankle and hip to shoulder, as fractions of the body's height."""

Place = tuple[float, float]


def is_within_bounds(points: Iterable[Sequence[float]]) -> bool:
    return math.hypot(*chain.from_iterable(points)) <= MAX_NORM_PX


def midpoint(points: Sequence[Point], joint: int) -> Place:
    left, right = points[joint], points[joint + RIGHT]
    return (left[0] + right[0]) / 2, (left[1] + right[1]) / 2


def _foot(points: Sequence[Point], side: int) -> Place:
    ankle, heel, toe = points[ANKLE + side], points[HEEL + side], points[TOE + side]
    return (ankle[0] + heel[0] + toe[0]) / 3, (ankle[1] + heel[1] + toe[1]) / 3


class BodyState(NamedTuple):
    """The body network's estimates for one frame, by signal name. Lengths are in legs."""

    values: dict[str, float]
    errors: dict[str, float]
    """The expected absolute error of each value, other than the posture probabilities."""


class Body:
    """Positions are pixels. Dividing by `torso` removes distance, height and resolution alike."""

    def __init__(
        self, t: float, points: Sequence[Point], picture: tuple[int, int], repaired: bool = False
    ) -> None:
        self.t = t
        self.points = points
        self.world = points
        """The network's estimate in three dimensions, where the sample has one."""
        self.upright_shin_px: float | None = None
        self.picture = picture
        self.repaired = repaired
        self.is_inferred = True
        """False if the points were interpolated between two inferences, which smooths them."""
        self.turned_away = False
        """Whether their back is believed to be to the camera, whatever the points say."""
        self.state = BodyState({}, {})
        self.height_m = DEFAULT_HEIGHT_M
        self.are_feet_visible = False
        self.side: Side | None = None
        """The side that the exercise trains, or None for either."""
        self.arm_states: dict[Side, BodyState] = {}
        """The cache of `arm.signals.estimate_arm_state`."""
        self.shoulders = midpoint(points, SHOULDER)
        self.hips = midpoint(points, HIP)
        self.feet = _foot(points, LEFT), _foot(points, RIGHT)
        self.torso = math.dist(self.shoulders, self.hips)

    @property
    def torso_cm(self) -> float:
        return 100 * TORSO_FRACTION * self.height_m
