"""Detects falls beside every camera exercise (S11).

A fall is a rapid drop of the trunk that ends off the feet. A squat or a bend ends on the feet, and
lying down on purpose is slower or starts from a seat. Samples that are too poor to judge count too,
since a person on the floor is rarely tracked well. Lengths are metres on a body of average size.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from stimloop_core.running.stage import Stage
from stimloop_core.wire.messages import Fall, Message, Point, PoseSample, Tracking, Window
from stimloop_features.body import ANKLE, HIP, KNEE, RIGHT, SHOULDER, is_within_bounds, midpoint
from stimloop_features.body_state.network import BodyStateEstimator

FALL_VOID_REASON = "The patient may have fallen."
_MIN_INTERVAL_S = 0.09
_GAP_WEIGHT, _MAX_TRACKED_INTERVAL_S = 0.3, 0.2
"""Tracking often fails during a fall, so a longer interval counts for only this fraction."""
_LYING_WINDOW_S, _COLLAPSE_WINDOW_S = 1.3, 3.0
"""From the start of the drop until `_is_lying` or `_is_collapsed` holds."""
_MIN_PEAK_SPEED_M_S, _SPEED_WINDOW_S = 0.8, 0.4
"""Lying down on purpose reaches about 0.7 m/s, and a fall from a bed 0.9."""
_MIN_SHOULDER_DROP_M, _MIN_HIP_DROP_M = 0.45, 0.3
_MIN_DEEP_DROP_M = 0.65
"""Of the middle of the trunk: more than to a chair or a bed."""
_MIN_STANDING_RISE_M, _MAX_LEVEL_RISE_M = 0.62, 0.15
"""The vertical extent of the legs when standing, and of the legs or the trunk when lying."""
_MIN_UNSUPPORTED_OFFSET_M = 0.45
"""Horizontally, from the ankles to the middle of the trunk."""
_MIN_STRAIGHTNESS = 0.85
"""Shoulders to ankles, as a fraction of the segments' sum. A crouch has about 0.6."""
_MAX_COLLAPSED_SCALE, _MAX_COLLAPSED_TRUNK_M = 0.6, 0.32
"""A deep frontal squat reaches 0.74 of the scale, and 0.35 m."""
_MIN_DOWN_S, _MIN_DOWN_COUNT = 0.3, 3
_LOST_TIMEOUT_S = 1.5
_MIN_RECOVERY_S = 1.0
_WARM_UP_SAMPLE_COUNT = 50
"""The body network runs only after a rapid drop, and then first on up to this many observations."""
_CHAIN_JOINTS, _CHAIN_LENGTH_M = (SHOULDER, HIP, KNEE, ANKLE), 1.32
_INVALID_GEOMETRY = (Tracking.CAMERA_MOVING, Tracking.CAMERA_LOST, Tracking.SIDEWAYS)


class _Observation(NamedTuple):
    """Positions are pixels, with y down."""

    weighted_t: float
    shoulders_y: float
    hips_y: float
    ankles_y: float
    offset_px: float
    px_per_m: float
    straightness: float
    are_feet_visible: bool


def _measure_drops_m(before: _Observation, now: _Observation) -> tuple[float, float]:
    """Return how far the shoulders and the hips have dropped."""
    scale = before.px_per_m
    return (now.shoulders_y - before.shoulders_y) / scale, (now.hips_y - before.hips_y) / scale


def _is_deep(before: _Observation, now: _Observation) -> bool:
    return sum(_measure_drops_m(before, now)) / 2 > _MIN_DEEP_DROP_M


def _is_lying(before: _Observation, now: _Observation, is_on_floor: Callable[[], bool]) -> bool:
    shoulder_drop_m, hip_drop_m = _measure_drops_m(before, now)
    scale = before.px_per_m
    was_standing = before.ankles_y - before.hips_y > _MIN_STANDING_RISE_M * scale
    min_hip_drop_m = 0 if was_standing else _MIN_HIP_DROP_M  # A bed may be nearly hip high.
    if shoulder_drop_m < _MIN_SHOULDER_DROP_M or hip_drop_m < min_hip_drop_m:
        return False
    if is_on_floor():
        return True
    # The network misses sitting on the floor, and lying along the line of sight.
    is_deep = _is_deep(before, now)
    is_trunk_level = now.hips_y - now.shoulders_y < _MAX_LEVEL_RISE_M * scale
    are_legs_level = now.ankles_y - now.hips_y < _MAX_LEVEL_RISE_M * scale
    if now.offset_px > _MIN_UNSUPPORTED_OFFSET_M * scale:
        return is_deep and (is_trunk_level or are_legs_level)
    return is_deep and is_trunk_level and now.straightness > _MIN_STRAIGHTNESS


def _is_collapsed(before: _Observation, now: _Observation) -> bool:
    """The pose network fits a small, crouching skeleton to a person who lies feet first."""
    is_low = now.hips_y - now.shoulders_y < _MAX_COLLAPSED_TRUNK_M * before.px_per_m
    return (
        _is_deep(before, now) and is_low and now.px_per_m < _MAX_COLLAPSED_SCALE * before.px_per_m
    )


def _find_descent_start(history: Sequence[_Observation]) -> _Observation | None:
    """Return the second highest pose, since one may be wrong, if a rapid drop is in `history`."""
    if len(history) < 3:
        return None
    before = sorted(history, key=attrgetter("shoulders_y"))[1]
    if history[-1].shoulders_y - before.shoulders_y < _MIN_SHOULDER_DROP_M * before.px_per_m:
        return None
    times = np.array([observation.weighted_t for observation in history])
    drop_px = max(
        (np.interp(times + _SPEED_WINDOW_S, times, y) - y).max()
        for y in np.array([(o.shoulders_y, o.hips_y) for o in history]).T
    )
    return before if drop_px / before.px_per_m > _MIN_PEAK_SPEED_M_S * _SPEED_WINDOW_S else None


def _find_fall_start(
    history: Sequence[_Observation], is_on_floor: Callable[[], bool]
) -> _Observation | None:
    """Return the pose before the drop, if the newest observation is down after one."""
    now = history[-1]
    recent = [o for o in history if now.weighted_t - o.weighted_t <= _LYING_WINDOW_S]
    if (before := _find_descent_start(recent)) and _is_lying(before, now, is_on_floor):
        return before
    if (before := _find_descent_start(history)) and _is_collapsed(before, now):
        is_crouch = any(o.are_feet_visible and _is_deep(before, o) for o in history)
        return None if is_crouch else before
    return None


@dataclass
class _Landing:
    before: _Observation
    start: float
    last_down_t: float
    down_count: int = 1
    other_count: int = 0
    is_reported: bool = False


def _measure_chain(chain: Sequence[Sequence[float]]) -> float:
    return max(sum(map(math.dist, chain, chain[1:])), 1e-3)


def _measure_shape(points: Sequence[Point], world: Sequence[Point] | None) -> tuple[float, float]:
    """Return pixels per metre and straightness. `world` allows for foreshortening."""
    length_px = _measure_chain([midpoint(points, joint) for joint in _CHAIN_JOINTS])
    px_per_m = max(length_px / _CHAIN_LENGTH_M, 1.0)
    if world is None:
        return px_per_m, 0.0
    projected = [midpoint(world, joint) for joint in _CHAIN_JOINTS]
    chain = [
        (x, y, (world[joint][2] + world[joint + RIGHT][2]) / 2)
        for joint, (x, y) in zip(_CHAIN_JOINTS, projected, strict=True)
    ]
    length_m, span_m = _measure_chain(chain), math.dist(chain[0], chain[-1])
    return px_per_m * length_m / _measure_chain(projected), span_m / length_m


class FallDetector:
    def __init__(self) -> None:
        self._estimator = BodyStateEstimator()
        self._unestimated: deque[PoseSample] = deque(maxlen=_WARM_UP_SAMPLE_COUNT)
        self._floor_probability = 0.0
        self._history: deque[_Observation] = deque()
        self._observed_t = -math.inf
        self._landing: _Landing | None = None
        self.last_down_t = -math.inf
        """The source time at which the person was last seen down after a rapid drop."""

    def detect_fall(self, sample: PoseSample) -> bool:
        """Return True once for each fall, at the sample that confirms it."""
        if sample.tracking in _INVALID_GEOMETRY:
            self._history.clear()
        elif observation := self._observe_sample(sample):
            self._update_landing(sample.t, observation)
        landing = self._landing
        if landing is None or landing.is_reported or landing.down_count <= landing.other_count:
            return False
        has_stayed_down = (
            landing.last_down_t - landing.start >= _MIN_DOWN_S
            and landing.down_count >= _MIN_DOWN_COUNT
        )
        landing.is_reported = has_stayed_down or sample.t - self._observed_t > _LOST_TIMEOUT_S
        return landing.is_reported

    def _observe_sample(self, sample: PoseSample) -> _Observation | None:
        interval_s = sample.t - self._observed_t
        if not (sample.points and sample.inferred and interval_s >= _MIN_INTERVAL_S):
            return None
        if not is_within_bounds(sample.points):
            return None
        self._unestimated.append(sample)
        shoulders, hips, ankles = (midpoint(sample.points, j) for j in (SHOULDER, HIP, ANKLE))
        px_per_m, straightness = _measure_shape(sample.points, sample.world)
        excess_s = max(interval_s - _MAX_TRACKED_INTERVAL_S, 0)
        weighted_s = min(interval_s, _MAX_TRACKED_INTERVAL_S) + _GAP_WEIGHT * excess_s
        observation = _Observation(
            weighted_t=self._history[-1].weighted_t + weighted_s if self._history else 0.0,
            shoulders_y=shoulders[1],
            hips_y=hips[1],
            ankles_y=ankles[1],
            offset_px=abs((shoulders[0] + hips[0]) / 2 - ankles[0]),
            px_per_m=px_per_m,
            straightness=straightness,
            are_feet_visible=sample.tracking is Tracking.OK,
        )
        self._observed_t = sample.t
        self._history.append(observation)
        while observation.weighted_t - self._history[0].weighted_t > _COLLAPSE_WINDOW_S:
            self._history.popleft()
        return observation

    def _is_on_floor(self) -> bool:
        """Return the body network's estimate for the newest observation."""
        while self._unestimated:
            if state := self._estimator.estimate_state(self._unestimated.popleft()):
                self._floor_probability = state.values["floor_probability"]
        return self._floor_probability > 0.5

    def _update_landing(self, t: float, observation: _Observation) -> None:
        landing = self._landing
        if landing is None:
            if before := _find_fall_start(self._history, self._is_on_floor):
                self._landing, self.last_down_t = _Landing(before, t, t), t
        elif _is_lying(landing.before, observation, self._is_on_floor) or _is_collapsed(
            landing.before, observation
        ):
            landing.down_count += 1
            landing.last_down_t = self.last_down_t = t
        else:
            landing.other_count += 1
            if t - landing.last_down_t > _MIN_RECOVERY_S:
                self._landing = None
                self._history.clear()


class FallStage:
    """Adds `Fall` messages to those of `stage`, and voids each window that overlaps a fall."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self._detector = FallDetector()

    def process(self, sample: PoseSample) -> Iterator[Message]:
        if self._detector.detect_fall(sample):
            yield Fall(**sample.build_header(), t=sample.t)
        for message in self.stage.process(sample):
            if isinstance(message, Window) and message.start <= self._detector.last_down_t:
                void_fields = {"void": FALL_VOID_REASON, "measures": {"tracked": 0.0}, "errors": {}}
                yield message.model_copy(update=void_fields)
            else:
                yield message
