"""Finds repetitions in which one signal leaves its resting value: a squat, standing up, a nod."""

import math
from collections import deque
from collections.abc import Iterator
from statistics import fmean, median
from typing import NamedTuple

from stimloop_core.exercises.camera_kinds import Excursions
from stimloop_core.wire.messages import Side
from stimloop_features.body import Body
from stimloop_features.repetition import Repetition
from stimloop_features.signals import SIGNALS

STILL_S = 0.2
SETTLED_S = 1.0
"""Staying this long short of an attempt makes a new rest. Rest also drifts at about this pace."""
NEAR = 0.3
"""A signal within this share of `leaves` from a value is at that value."""
BACK = 0.15
"""A repetition is back when no more than this share of its farthest change is left."""
SETTLING_S = 0.5
ONSET = 0.12
"""It began when it last stood within this share."""
LEAD_IN_S = 3.5
"""How far back the posture at rest is remembered: people lean forward before they rise."""
SERIES_GAP_S = 3.0
"""After a rest this much over `longest_s`, a repetition is not compared with the one before."""
MIDDLES = 4
"""A movement to either side is measured from the nearest of its own rest and this many before.
Otherwise a head that stops short on its way back lends the rest of that way to the next turn."""
DRIFT = 0.3
"""It is also measured from any pause within this share of its way out."""


class Reading(NamedTuple):
    t: float
    value: float
    body: Body


class Ended(NamedTuple):
    start: float
    end: float
    change: float


class ExcursionDetector:
    def __init__(self, rule: Excursions) -> None:
        self._rule = rule
        self._signal = SIGNALS[rule.signal]
        self._near = NEAR * rule.leaves
        self._raw: deque[float] = deque(maxlen=3)
        self._despiked: deque[tuple[float, float]] = deque()
        self._recent: deque[Reading] = deque()
        self._rest = rule.rest
        self._since: list[Reading] = []
        """From the last frame at rest."""
        self._lead_in: list[Reading] = []
        self._farthest = 0.0
        """The largest change from rest so far; 0 until an attempt begins."""
        self._previous: Ended | None = None
        self._middles: deque[float] = deque(maxlen=MIDDLES)

    @property
    def phase(self) -> str:
        return "moving" if self._farthest else "waiting" if self._rest is None else "ready"

    def advance(self, body: Body) -> Repetition | None:
        rule, now = self._rule, self._read(body)
        if self._rest is None:
            if self._still_since(STILL_S) is not None or rule.direction != "either":
                self._rest_at(now)
            return None
        self._since.append(now)
        change = now.value - self._rest
        overdue = now.t - self._since[0].t > rule.longest_s
        if not self._farthest:
            self._await(now, change, overdue)
            return None
        if change / self._farthest > 1:
            self._farthest = change
        back = change / self._farthest < BACK or abs(change) < self._near
        end = now.t if rule.ends == "back" and (back or self._settled(now, self._rest)) else None
        if rule.ends == "still" and not back:
            end = self._arrival(now)
        if end is None and not (back or overdue):
            return None
        repetition = self._repetition(now.t if end is None else end, completed=end is not None)
        self._previous = Ended(repetition.start, repetition.end, self._change())
        self._middles.append(self._rest)
        self._since, self._farthest = [now], 0.0
        if not back:
            self._rest_at(now)
        return repetition if now.t - repetition.start >= rule.shortest_s else None

    def unfinished(self) -> Repetition | None:
        return self._repetition(self._since[-1].t, completed=False) if self._farthest else None

    def _read(self, body: Body) -> Reading:
        self._raw.append(self._signal(body))
        despiked, recent = self._despiked, self._recent
        despiked.append((body.t, median(self._raw)))
        while body.t - despiked[0][0] > self._rule.smoothing_s:
            despiked.popleft()
        recent.append(Reading(body.t, fmean([value for _, value in despiked]), body))
        while body.t - recent[0].t > LEAD_IN_S:
            recent.popleft()
        return recent[-1]

    def _settled(self, now: Reading, rest: float) -> bool:
        """Whether the signal has stayed most of the way back: a new rest, near the old one."""
        left = [
            (r.value - rest) / self._farthest for r in self._recent if now.t - r.t <= SETTLING_S
        ]
        return 0 < max(left) < self._rule.settles_within and max(left) - min(left) < BACK

    def _arrival(self, now: Reading) -> float | None:
        """At a goal it is enough to go no further: people stand up and walk straight off."""
        goal = self._rule.goal
        if goal is None:
            return self._still_since(STILL_S)
        earlier = next((r for r in reversed(self._recent) if now.t - r.t >= STILL_S), None)
        if earlier is None:
            return None
        enough, rest = self._rule.enough or math.inf, self._rest or 0.0
        if any(
            goal.compute_margin(r.value) < 0 and abs(r.value - rest) < enough
            for r in (now, earlier)
        ):
            return None
        onward = (now.value - earlier.value) * math.copysign(1, self._farthest)
        return earlier.t if onward < self._near / 2 else None

    def _await(self, now: Reading, change: float, overdue: bool) -> None:
        rule = self._rule
        onward = {"up": change, "down": -change, "either": abs(change)}[rule.direction]
        if onward >= rule.leaves:
            self._farthest, self._lead_in = change, list(self._recent)
        elif onward < -self._near or overdue:
            self._rest_at(now)  # Sitting down again is no attempt to stand up.
        elif onward < self._near:
            if rule.rest is None:
                elapsed_s = now.t - self._recent[-2].t
                self._rest = now.value - change * math.exp(-elapsed_s / SETTLED_S)
            self._since = [now]
        elif self._still_since(SETTLED_S) is not None:
            self._rest_at(now)

    def _still_since(self, seconds: float) -> float | None:
        """When the signal stopped, if it has been still for this long."""
        now = self._recent[-1]
        for earlier in reversed(self._recent):
            if abs(now.value - earlier.value) >= self._near / 2:
                break
            if now.t - earlier.t >= seconds:
                return earlier.t
        return None

    def _rest_at(self, now: Reading) -> None:
        rule, self._since = self._rule, [now]
        if rule.rest is None:
            allowed = rule.starts is None or rule.starts.compute_margin(now.value) >= 0
            self._rest = now.value if allowed else None

    def _onset(self) -> int:
        """A slow drift before a large movement is no part of it."""
        if self._rule.rest is not None or self._rest is None:
            return 0
        shares = [(reading.value - self._rest) / self._farthest for reading in self._since]
        peak = shares.index(max(shares))
        return max((n for n in range(peak) if shares[n] < ONSET), default=0)

    def _change(self) -> float:
        if self._rule.direction != "either":
            return self._farthest
        peak = (self._rest or 0.0) + self._farthest
        changes = (peak - middle for middle in (*self._middles, *self._pauses()))
        return min([self._farthest, *(c for c in changes if c * self._farthest > 0)], key=abs)

    def _pauses(self) -> Iterator[float]:
        """Where the signal stood still on its way out: a drift that far is no part of the turn."""
        rest, stay = self._rest or 0.0, deque[Reading]()
        for reading in self._since:
            if (reading.value - rest) / self._farthest > DRIFT:
                return
            stay.append(reading)
            while abs(reading.value - stay[0].value) >= self._near / 2:
                stay.popleft()
            if reading.t - stay[0].t >= STILL_S:
                yield stay[0].value

    def _repetition(self, end: float, completed: bool) -> Repetition:
        during, size, previous = self._since[self._onset() :], abs(self._change()), self._previous
        start = during[0].t
        side: Side | None = None
        if self._rule.direction == "either":
            side = "left" if self._farthest > 0 else "right"
        bodies = [reading.body for reading in during]
        peak = (self._rest or 0.0) + self._farthest
        way = abs(peak - during[0].value) + abs(peak - during[-1].value)
        lead_in, rest = [r for r in self._lead_in if r.t < start], self._rest or 0.0
        resting = [reading.body for reading in lead_in if abs(reading.value - rest) < self._near]
        resting.append(self._since[0].body)
        measures = {
            f"{self._rule.signal}.amplitude": size,
            f"{self._rule.signal}.speed": way / max(end - start, 1e-3),
        }
        pause_s = self._rule.longest_s + SERIES_GAP_S
        if previous and start - previous.end < pause_s and end > max(start, previous.end):
            measures["rate"] = 60 / (end - previous.end)
            measures["rhythm"] = _lesser_share(end - start, previous.end - previous.start)
            if previous.change * self._farthest < 0:
                measures["symmetry"] = _lesser_share(size, abs(previous.change))
        before = [reading.body for reading in lead_in]
        return Repetition(
            start, end, side, bodies, completed, measures, lead_in=before, resting=resting
        )


def _lesser_share(one: float, other: float) -> float:
    return min(one, other) / max(one, other)
