"""Remembers how long the shins look when upright: a ruler that a squat does not shorten."""

import math
from collections import deque
from statistics import median

from stimloop_features.body import ANKLE, Body, Place, midpoint
from stimloop_features.posture import leg_px, shin_px

MOVED_SHINS = 0.2
"""Feet that go this far are at another distance from the camera, where the ruler is another."""
STEADY_S = 0.7
"""A length must last this long to be remembered."""
FORGETTING_S = 120.0
"""Slow beside a squat, but a length that noise made too long does not stay."""
SEATED_SHINS, SEATED_SHARE = 1.6, 0.96
"""The network puts a seated knee on top of the joint, which makes the shin too long."""


class Stature:
    def __init__(self) -> None:
        self._recent: deque[tuple[float, float]] = deque()
        self._place: Place = (math.inf, math.inf)
        self._longest_px = self._t = self._arrived_t = 0.0
        self._stood = False

    def upright_shin_px(self, body: Body) -> float:
        shin, recent = shin_px(body), self._recent
        feet, elapsed_s, self._t = midpoint(body.points, ANKLE), body.t - self._t, body.t
        if math.dist(feet, self._place) > MOVED_SHINS * max(self._longest_px, shin):
            self._place, self._longest_px, self._arrived_t = feet, 0.0, body.t
            self._stood = False
        low = leg_px(body) < SEATED_SHINS * shin
        recent.append((body.t, shin * (SEATED_SHARE if low else 1)))
        while len(recent) > 3 and recent[0][0] < max(body.t - STEADY_S, self._arrived_t):
            recent.popleft()
        usual = median([length for _, length in recent])
        remembered = self._longest_px * math.exp(-max(elapsed_s, 0) / FORGETTING_S)
        self._stood |= not low
        unsure = not self._stood and body.t - self._arrived_t < STEADY_S
        self._longest_px = usual if unsure else max(remembered, usual)
        return self._longest_px
