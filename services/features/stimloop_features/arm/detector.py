"""Detects one arm's movements from rest: out and back, or to a target on the screen."""

import math
from collections import deque
from statistics import fmean, median
from typing import NamedTuple

from stimloop_core.exercises.arm import ArmRule, ScreenTarget, TargetReaches
from stimloop_core.wire.messages import Side
from stimloop_features.arm.signals import SIDES, estimate_arm_state
from stimloop_features.body import Body
from stimloop_features.repetition import Repetition

_SMOOTHING_S = 0.15
_REST_HISTORY_S = 4.0
_MIN_DURATION_S = 0.6
"""A shorter excursion is a tracking error."""
# Fractions of the amplitude, above the resting value.
_ONSET_FRACTION, _RESTING_FRACTION, _RETURN_FRACTION = 0.1, 0.2, 0.4
_RETURNING_FRACTION = 0.85
_MIN_AMPLITUDE_RATIO = 0.6
"""The pose network moves a resting arm along with the other. The exercise's arm must move by this
fraction of the other's amplitude."""
_LEAD_IN_S = 0.2


class _Reading(NamedTuple):
    body: Body
    values: dict[Side, float]
    """The smoothed signal of each arm, signed so that it rises away from rest."""


class ReachDetector:
    def __init__(self, rule: ArmRule) -> None:
        self._rule, self._sign = rule, 1 if rule.direction == "up" else -1
        self._raw: deque[_Reading] = deque(maxlen=3)
        self._despiked: deque[_Reading] = deque()
        self._readings: deque[_Reading] = deque()
        """From `_REST_HISTORY_S` before the attempt, or before now."""
        self._ended_t = dict.fromkeys(SIDES, -math.inf)
        """When each arm's last repetition ended. Its next one uses no earlier reading."""
        self._rests: dict[Side, float] = {}
        """The resting value of each arm that is within `rule.starts`."""
        self._amplitudes: dict[Side, float] = {}
        """Empty until an attempt begins."""
        self._side: Side = "left"
        self._detected_t = 0.0

    @property
    def phase(self) -> str:
        return "moving" if self._amplitudes else "ready" if self._rests else "waiting"

    def advance(self, body: Body) -> Repetition | None:
        values = self._add_reading(body).values
        if not self._amplitudes:
            self._update_rests(body.t)
            if all(values[side] - rest < self._rule.leaves for side, rest in self._rests.items()):
                return None
            self._detected_t = body.t
        for side, rest in self._rests.items():
            self._amplitudes[side] = max(self._amplitudes.get(side, 0.0), values[side] - rest)
        self._side = self._select_side(self._get_required_side(body))
        height = values[self._side] - self._rests[self._side]
        is_back = height < _RETURN_FRACTION * self._amplitudes[self._side]
        is_completed = self._is_completed(body, is_back)
        if not (is_completed or is_back or body.t - self._detected_t > self._rule.longest_s):
            return None
        repetition = self._build_repetition(is_completed)
        for side, amplitude in self._amplitudes.items():
            # The other arm keeps its resting posture if it is still on its way out.
            is_returning = values[side] - self._rests[side] < _RETURNING_FRACTION * amplitude
            if side == self._side or (is_returning and amplitude >= self._rule.leaves):
                self._ended_t[side] = body.t
        self._rests, self._amplitudes = {}, {}
        return repetition if repetition.end - repetition.start >= _MIN_DURATION_S else None

    def unfinished(self) -> Repetition | None:
        return self._build_repetition(is_completed=False) if self._amplitudes else None

    def _get_required_side(self, body: Body) -> Side | None:
        return body.side

    def _is_completed(self, body: Body, is_back: bool) -> bool:
        return is_back

    def _add_reading(self, body: Body) -> _Reading:
        signal, raw, despiked = self._rule.signal, self._raw, self._despiked
        raw.append(
            _Reading(
                body, {s: self._sign * estimate_arm_state(body, s).values[signal] for s in SIDES}
            )
        )
        despiked.append(_Reading(body, {s: median([r.values[s] for r in raw]) for s in SIDES}))
        while body.t - despiked[0].body.t > _SMOOTHING_S:
            despiked.popleft()
        reading = _Reading(body, {s: fmean([r.values[s] for r in despiked]) for s in SIDES})
        self._readings.append(reading)
        return reading

    def _update_rests(self, t: float) -> None:
        while t - self._readings[0].body.t > _REST_HISTORY_S:
            self._readings.popleft()
        lowest = {side: min([r.values[side] for r in self._get_readings(side)]) for side in SIDES}
        starts = self._rule.starts
        self._rests = {
            side: value
            for side, value in lowest.items()
            if starts is None or starts.compute_margin(self._sign * value) >= 0
        }

    def _get_readings(self, side: Side) -> list[_Reading]:
        ended_t = self._ended_t[side]
        return [reading for reading in self._readings if reading.body.t > ended_t]

    def _select_side(self, required_side: Side | None) -> Side:
        largest = max(self._amplitudes, key=self._amplitudes.__getitem__)
        minimum = max(self._rule.leaves, _MIN_AMPLITUDE_RATIO * self._amplitudes[largest])
        if required_side and self._amplitudes.get(required_side, 0.0) >= minimum:
            return required_side
        return largest

    def _build_repetition(self, is_completed: bool) -> Repetition:
        side = self._side
        readings = self._get_readings(side)
        bodies = [reading.body for reading in readings]
        fractions = [
            (reading.values[side] - self._rests[side]) / self._amplitudes[side]
            for reading in readings
        ]
        peak = max(
            range(len(bodies)), key=lambda n: (bodies[n].t >= self._detected_t, fractions[n])
        )
        onset = max((n for n in range(peak) if fractions[n] < _ONSET_FRACTION), default=0)
        resting = [bodies[n] for n in range(onset + 1) if fractions[n] < _RESTING_FRACTION]
        moving = [body for body in bodies if body.t >= bodies[onset].t - _LEAD_IN_S]
        for body in moving:
            body.side = side
        departure = next((n for n in range(onset, peak) if fractions[n] > _RETURN_FRACTION), peak)
        return Repetition(
            start=moving[0].t,
            end=moving[-1].t,
            side=side,
            bodies=moving,
            completed=is_completed,
            resting=resting,
            lead_in=[r.body for r in self._readings if r.body.t < moving[0].t],
            departure_t=bodies[departure].t,
        )


class TargetDetector(ReachDetector):
    """Completes a repetition when the hand has stayed in the target for `rule.dwell_s`."""

    def __init__(self, rule: TargetReaches) -> None:
        super().__init__(rule)
        self._target_rule = rule
        self._target = rule.get_target(0, None)
        self._outside_t = 0.0

    def advance(self, body: Body) -> Repetition | None:
        if self.phase != "moving":
            self._target = get_scheduled_target(self._target_rule, body.t, body.side)
            self._outside_t = body.t
        return super().advance(body)

    def _get_required_side(self, body: Body) -> Side:
        return self._target.side

    def _is_completed(self, body: Body, is_back: bool) -> bool:
        side, outward, upward = self._target
        values = estimate_arm_state(body, side).values
        offsets = values["hand_outward"] - outward, values["hand_upward"] - upward
        if side != self._side or max(map(abs, offsets)) > self._target_rule.ring:
            self._outside_t = body.t
        return body.t - self._outside_t > self._target_rule.dwell_s


def get_scheduled_target(rule: TargetReaches, t: float, side: Side | None) -> ScreenTarget:
    return rule.get_target(int(t // rule.interval_s), side)
