"""One movement of the feet, from a stance or a passing to the next, and its measures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from stimloop_features.stepping.floor import Floor
from stimloop_features.stepping.footing import Footing, since, typical

LOWEST_CAMERA_TORSOS = 0.55
"""The lowest supported camera, 0.5 m, is about one torso up. The rest allows for noise."""
UNSEEN = 0.02
"""Torsos, about 1 cm: a foot's place in the picture is not known more finely."""
SHORTEST_HEADING = 0.4
"""A shorter step has no direction of its own, and its veer is taken over this length."""
SLIGHT_STAGGER = 0.15
"""Feet that begin within this share of the step's widest gap began together."""
REST_STEPS = 0.35
"""Setting off or stopping adds about this much of a step to the time that it takes."""
FULL_SIGN = 0.03
"""The size of each sign of leaning back in simulated patients who lean by about 20°."""


class Ending(NamedTuple):
    t: float
    after: Footing
    """The stance that the stride ended in, or the moment at which the feet passed."""
    completed: bool = False
    at_rest: bool = False


class Previous(NamedTuple):
    """The stride before, if this one follows straight on from it."""

    peak: float = 0.0
    pace_s: float = 0.0
    hands: float = math.inf
    posture: Footing | None = None
    """Stands in for a stance, as the one frame in which feet pass is too noisy."""


@dataclass(slots=True)
class Stride:
    before: Footing
    level: float
    """The gap when the feet are side by side; not 0 if the camera is rolled or off to one side."""
    focal_px: float
    from_rest: bool
    after_open_step: bool = False
    previous: Previous = field(default_factory=Previous)
    footings: list[Footing] = field(default_factory=list)
    peak: float = 0.0
    """The widest gap while the leading leg was behind; positive if that is the left."""

    @property
    def start(self) -> float:
        return self.footings[0].t

    @property
    def from_apart(self) -> bool:
        stagger = abs(self.before.gap - self.level)
        return self.after_open_step and stagger > SLIGHT_STAGGER * abs(self.peak)

    def add(self, *footings: Footing) -> None:
        for footing in footings:
            self.footings.append(footing)
            gap = footing.gap - self.level
            # Seen from low down, the closing foot's lift makes a gap the other way, nearly as wide.
            if abs(gap) > abs(self.peak) * (1 if gap * self.peak > 0 else 2):
                self.peak = gap

    def gap(self, footing: Footing) -> float:
        """Positive while the leading foot is behind."""
        return (footing.gap - self.level) * math.copysign(1, self.peak)

    def rises(self, footing: Footing) -> tuple[float, float]:
        """Torsos by which the leading and the following foot have risen in the picture."""
        left = (footing.left_px - self.before.left_px) / self.before.torso_px
        right = (footing.right_px - self.before.right_px) / self.before.torso_px
        return (left, right) if self.peak > 0 else (right, left)

    def follower_swing(self) -> float:
        """The most that the following foot rose at any time, by lifting or going back."""
        rises = [self.rises(footing)[1] for footing in self.footings]
        return max(rise - low for rise, low in zip(rises, accumulate(rises, min), strict=True))

    def length(self, after: Footing) -> float:
        """Torsos travelled away from the camera, from how much the body shrank."""
        shrinkage = 1 - after.torso_px / self.before.torso_px
        # Crouching and leaning shrink a body too, so the feet must have risen to match.
        most = max(sum(self.rises(after)) / 2, 0.0) / LOWEST_CAMERA_TORSOS
        return min(shrinkage, most) * self.focal_px / after.torso_px

    def sideways(self, after: Footing) -> float:
        before = self.before
        return abs(after.across_px / after.torso_px - before.across_px / before.torso_px)

    def measures(self, ending: Ending, noise: float, floor: Floor) -> dict[str, float]:
        after = ending.after
        length = self.length(after)
        lead, follow = self.rises(after)
        leads = [self.rises(footing)[0] for footing in self.footings]
        # A leg that reached and came back has gone nowhere; a third of its highest stands in.
        reach = max(lead, max(leads) / 3, UNSEEN)
        gaps = [self.gap(footing) for footing in self.footings]
        tops = crests(gaps, max(1.5 * UNSEEN, 4 * noise, abs(self.peak) / 4))
        landed = min(leads[tops[0] :]) if tops else lead
        heading = max(abs(length), SHORTEST_HEADING)
        narrowing = after.shoulders / max(self.before.shoulders, after.shoulders, UNSEEN)
        hands_before = min(self.before.hands, self.previous.hands)
        return {
            "step_length": length,
            "veer": math.degrees(math.atan2(self.sideways(after), heading)),
            "weight_transfer": max(follow, 0) / reach,
            "reaches": len(tops),
            "slip": max(lead - landed - UNSEEN, 0) / reach,
            "pace": self._even_pace_s(ending),
            "turn": math.degrees(math.acos(narrowing)),
            "lean_back": self._lean_back(ending, floor.shoulder_drop(self.before, after)),
            "arm_fling": max(footing.hands for footing in self.footings) - hands_before,
        }

    def as_previous(self, ending: Ending) -> Previous:
        return Previous(abs(self.peak), self._pace_s(ending), self.before.hands, self._late(ending))

    def _pace_s(self, ending: Ending) -> float:
        return (ending.t - self.start) / (1 + REST_STEPS * (self.from_rest + ending.at_rest))

    def _even_pace_s(self, ending: Ending) -> float:
        """A slanted view moves time from one leg's step to the other's, by up to a third."""
        pace_s = self._pace_s(ending)
        return max(pace_s, min((pace_s + self.previous.pace_s) / 2, 1.5 * pace_s))

    def _late(self, ending: Ending) -> Footing:
        return typical(since(self.footings, (self.start + ending.t) / 2))

    def _lean_back(self, ending: Ending, shoulder_drop: float) -> float:
        """Tipping back hardly shows from the front, so three faint signs of it are added up.

        It lifts what is ahead of the spine, the face and the arms, and lowers the shoulders.
        Each is capped, since looking up, lifting the hands or soft knees gives one sign alone.
        """
        late, before = self._late(ending), self.previous.posture or self.before
        signs = late.face - before.face, late.arms - before.arms, shoulder_drop
        return sum(max(-1.0, min(sign / FULL_SIGN, 1.0)) for sign in signs)


def crests(values: Sequence[float], height: float) -> list[int]:
    """Where the values top out, at least `height` above zero and above the dip before.

    A dip must go halfway down: a heel that lowers before the other foot moves makes a lesser one.
    """
    tops: list[int] = []
    low, rising = 0.0, False
    for n, value in enumerate(values):
        if not rising:
            low = min(low, value)
            if value > max(low, 0) + height:
                tops.append(n)
                rising = True
        elif value > values[tops[-1]]:
            tops[-1] = n
        elif value < min(values[tops[-1]] - height, values[tops[-1]] / 2):
            low, rising = value, False
    return tops
