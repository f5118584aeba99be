"""Finds steps, from the gap that opens between the feet and closes again.

The gap of one and the same step is 0.1 to 0.5 torsos, depending on the camera. So each limit here
is a share of the step's own widest gap, with a floor in torsos or in multiples of the noise.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from stimloop_core.exercises.camera_kinds import Steps
from stimloop_core.wire.messages import Side
from stimloop_features.body import LEFT, RIGHT, Body
from stimloop_features.camera.calibration import CameraCalibrator, compute_default_focal_px
from stimloop_features.repetition import Repetition
from stimloop_features.stepping.attempts import FORWARD, deserves_verdict, is_attempt
from stimloop_features.stepping.floor import Floor
from stimloop_features.stepping.floor_path import measure_floor_path
from stimloop_features.stepping.footing import (
    TORSOS_TO_SHOULDER,
    Footing,
    Limit,
    Smoother,
    since,
    still,
    typical,
)
from stimloop_features.stepping.stance import STIR, Stance
from stimloop_features.stepping.stride import (
    SHORTEST_HEADING,
    Ending,
    Previous,
    Stride,
)

PASSED = Limit(0.03, 3, 0.2)
"""A gap this far the other way means that the feet have passed."""
STOPPED, STOPPED_S = Limit(0.012, 3, 0.05), 0.16
"""Feet this still end a step at once. The time is most of the decision's delay."""
SETTLED, SETTLED_S = Limit(0.025, 5, 0.15), 0.3
"""Feet that never get so still, through tremor or a noisy picture, take longer."""
HOVERING, HOVERING_S = Limit(0.05, 6, 0.35), 0.7
"""Feet that are tracked badly must still end their step before the next begins."""
PAUSED = Limit(0.045, 6, 0.15)
"""Loose enough to take in the trembling of a freeze."""
LEVEL = Limit(0.015, 0, 0.12)
LEFT_OPEN, OVERSHOT = 0.28, 0.4
"""Feet are together within these shares of the leading foot's travel, or else within LEVEL."""
WIDER = 0.25
"""Torsos by which feet that are together may be farther apart, sideways, than they began."""
STAGGERED = 0.15
"""No camera's roll makes level feet show so wide a gap."""
FALSE_START = 2.2
"""A movement this many times the stir before it is no second half of the same step."""
APART_S = 3.5
"""Feet left apart are taken for the person's way of standing after this long."""
HASTY_S = 1.05
"""Feet that seem to stop sooner may only be between two slides of a shuffle."""
CAUGHT_UP = 0.93
"""A foot that has followed less far may be at the top of its lift, about to land short."""
MIN_COMPARED_LENGTH = 0.2
"""In torsos. Bounds `floor_travel_share` where the body hardly shrank."""
TAIL_S = 0.15
"""A foot slows to rest, so it looks still about this long before it is."""
_MAX_LANDED_SPEED, _MAX_LANDED_STAGGER = 0.25, 0.08
"""In leg lengths a second, and leg lengths."""
_MIN_CLOSED_FRACTION = 0.9


class StepDetector:
    def __init__(self, rule: Steps, calibrator: CameraCalibrator) -> None:
        self._rule, self._calibrator = rule, calibrator
        self._walking = rule.ends == "feet_pass"
        self._smoother = Smoother()
        self._floor = Floor()
        self._bodies: deque[Body] = deque()
        self._focal_px = 0.0
        self._stance = Stance()
        self._ready = False
        self._level = 0.0
        self._apart_until = -math.inf
        self._stride: Stride | None = None
        self._previous: Stride | None = None
        self._judged: Repetition | None = None
        self._lull: tuple[Sequence[Footing], float] | None = None
        """Where the feet last kept still within this stride, and its widest gap by then."""

    @property
    def phase(self) -> str:
        if self._stride and is_attempt(self._stride, self._stride.footings[-1]):
            return "stepping"
        return "ready" if self._ready else "waiting"

    def advance(self, body: Body) -> Repetition | None:
        self._bodies.append(body)
        footings = (self._stride or self._stance).footings
        first_needed_t = footings[0].t if footings else body.t
        while self._bodies[0].t < first_needed_t or (
            body.t - self._bodies[0].t > self._rule.longest_s + SETTLED_S
        ):
            self._bodies.popleft()
        self._calibrator.add_frame(body)
        self._focal_px = compute_default_focal_px(body.picture)
        now = self._smoother.add(body)
        if self._stride:
            self._stride.add(now)
            self._stride = self._drop_false_start(self._stride, now)
            return self._follow(self._stride, now)
        self._stance.add(now)
        if not self._ready:
            self._await_start(now)
        elif left := self._stance.left(self._smoother.noise):
            self._stride = self._leave(*left)
        return None

    def unfinished(self) -> Repetition | None:
        stride = self._stride
        if not stride:
            return None
        now = stride.footings[-1]
        return self._repetition(stride, Ending(now.t, now))

    def _await_start(self, now: Footing) -> None:
        """A step counts only if its start was seen: a stance or, in a walk, the feet passing."""
        seen = self._stance.footings
        if still(seen, STOPPED_S, STIR.at(self._smoother.noise)):
            self._stance, self._ready = Stance(since(seen, now.t - STOPPED_S)), True
        elif self._walking and (now.gap - self._level) * (seen[-2:][0].gap - self._level) < 0:
            self._ready = True
            self._stride = Stride(now, self._level, self._focal_px, from_rest=False)
            self._stride.add(now)

    def _leave(self, before: Footing, footings: Sequence[Footing]) -> Stride:
        apart = before.t < self._apart_until or abs(before.gap) > STAGGERED
        if not apart:
            self._level = before.gap
        stride = Stride(before, self._level, self._focal_px, from_rest=True, after_open_step=apart)
        stride.add(*footings)
        if self._previous and stride.start - self._previous.footings[-1].t < SETTLED_S:
            stride.previous = Previous(abs(self._previous.peak))
        self._lull = None
        return stride

    def _drop_false_start(self, stride: Stride, now: Footing) -> Stride:
        """A small stir, a lull and then a far larger movement: the step began at the lull."""
        if not self._lull:
            return stride
        stance, peak = self._lull
        if abs(now.gap - stance[-1].gap) < FALSE_START * peak:
            return stride
        return self._leave(typical(stance), since(stride.footings, stance[-1].t - TAIL_S))

    def _follow(self, stride: Stride, now: Footing) -> Repetition | None:
        noise = self._smoother.noise
        passed = PASSED.at(noise, stride.peak)
        if self._walking and stride.gap(now) < -passed and abs(stride.peak) > passed:
            return self._pass(stride)
        if self._rule.detects_landing and self._has_landed(stride, now):
            self._stand([now], apart=False)
            return self._repetition(stride, Ending(now.t, now, completed=True, at_rest=True))
        patience_s = _patience_s(stride, now)
        for limit, seconds in (STOPPED, STOPPED_S), (SETTLED, SETTLED_S), (HOVERING, HOVERING_S):
            if not still(stride.footings, seconds + patience_s, limit.at(noise, stride.peak)):
                continue
            stance = since(stride.footings, now.t - seconds - patience_s)
            after = typical(stance)
            if _together(stride, after):
                self._stand(stance, apart=False)
                ending = Ending(stance[0].t, after, completed=True, at_rest=True)
                return self._repetition(stride, ending)
            if limit is SETTLED:
                self._lull = stance, abs(stride.peak)
                if stride.from_rest and abs(stride.peak) < stride.previous.peak / 2:
                    self._stand(stance, apart=stride.from_apart)  # The last step's foot came down.
                    return None
        return self._give_up(stride, now)

    def _has_landed(self, stride: Stride, now: Footing) -> bool:
        """Return whether the following foot has closed, and the body network finds it at rest.

        The network anticipates the landing, so it is quicker than waiting for stillness.
        """
        # Two frames, since a shuffle's feet pause for an instant between slides.
        states = [body.state.values for body in islice(reversed(self._bodies), 2)]
        lead, follow = stride.rises(now)
        return (
            now.t - stride.start >= HASTY_S
            and max(state["foot_speed"] for state in states) < _MAX_LANDED_SPEED
            and abs(states[0]["foot_stagger"]) < _MAX_LANDED_STAGGER
            and follow > _MIN_CLOSED_FRACTION * lead > 0
            and is_attempt(stride, now)
            and _together(stride, now)
        )

    def _give_up(self, stride: Stride, now: Footing) -> Repetition | None:
        """Ends a step whose feet have stayed apart, or have never stopped."""
        pause_s = self._rule.pause_s
        paused = still(stride.footings, pause_s, PAUSED.at(self._smoother.noise, stride.peak))
        if not paused and now.t - stride.start <= self._rule.longest_s:
            return None
        stance = since(stride.footings, now.t - SETTLED_S)
        after = typical(stance)
        self._stand(stance, apart=stride.from_apart or is_attempt(stride, after))
        self._ready = paused
        end = min(now.t - pause_s + TAIL_S, now.t) if paused else now.t
        return self._repetition(stride, Ending(end, after))

    def _stand(self, stance: Sequence[Footing], apart: bool) -> None:
        self._stance, self._lull = Stance(stance), None
        self._apart_until = stance[-1].t + APART_S if apart else -math.inf
        self._previous, self._stride = self._stride, None

    def _pass(self, stride: Stride) -> Repetition | None:
        footings = stride.footings
        first = len(footings) - 1
        while first > 1 and stride.gap(footings[first - 1]) < 0:
            first -= 1
        behind, ahead = footings[first - 1], footings[first]
        short = max(stride.gap(behind), 0.0)
        share = short / (short - stride.gap(ahead))
        passing = Footing(*(a + share * (b - a) for a, b in zip(behind, ahead, strict=True)))
        stride.footings, self._lull = footings[:first], None
        ending = Ending(passing.t, passing, completed=True)
        # The stance that gave the level is farther behind with each step.
        self._level = stride.level / 2
        self._stride = Stride(passing, self._level, self._focal_px, from_rest=False)
        self._stride.previous = stride.as_previous(ending)
        self._stride.add(passing, *footings[first:])
        return self._repetition(stride, ending)

    def _repetition(self, stride: Stride, ending: Ending) -> Repetition | None:
        if camera := self._calibrator.estimate_camera():
            stride.focal_px = camera.focal_px
        measures = stride.measures(ending, self._smoother.noise, self._floor)
        if ending.completed and abs(measures["step_length"]) > SHORTEST_HEADING:
            self._floor.learn(stride.before, ending.after)
        if not deserves_verdict(stride, ending):
            return None
        side: Side = "left" if stride.peak > 0 else "right"
        bodies = [body for body in self._bodies if body.t >= stride.start] or [self._bodies[-1]]
        measures["step_travel"] = measures["step_length"] * bodies[0].torso_cm
        errors = {}
        if camera:
            moving = [body for body in bodies if body.t <= ending.t + TAIL_S] or bodies
            path = measure_floor_path(camera, moving, LEFT if side == "left" else RIGHT)
            measures |= {"step_length_m": path.length_m, "travel_direction": path.direction_deg}
            torso_m = self._calibrator.shoulder_height_m / TORSOS_TO_SHOULDER
            measures["floor_travel_share"] = path.length_m / (
                torso_m * max(measures["step_length"], MIN_COMPARED_LENGTH)
            )
            errors["step_length_m"] = path.length_error_m
            errors["step_travel"] = camera.focal_length_error * abs(measures["step_travel"])
        repetition = Repetition(
            start=stride.start,
            end=min(ending.t + TAIL_S, stride.footings[-1].t) if ending.at_rest else ending.t,
            side=None if stride.length(ending.after) < FORWARD else side,
            bodies=bodies,
            completed=ending.completed and not stride.from_apart,
            measures=measures,
            errors=errors,
        )
        if stride.from_rest and self._judged and _is_last_slide(repetition, self._judged):
            return None
        # Without its bodies, which the next verdict's frame would otherwise have to free.
        self._judged = replace(repetition, bodies=())
        return repetition


def _is_last_slide(movement: Repetition, step: Repetition) -> bool:
    """A shuffle may stop for long enough to get its verdict, and then slide once more."""
    return (
        movement.side == step.side
        and movement.start - step.end < SETTLED_S
        and 0 < movement.measures["step_length"] < step.measures["step_length"]
    )


def _patience_s(stride: Stride, now: Footing) -> float:
    """How much longer than usual the feet must keep still."""
    elapsed_s = now.t - stride.start
    lead, follow = stride.rises(now)
    if (stride.from_rest and elapsed_s < HASTY_S) or follow < CAUGHT_UP * lead - LEVEL.torsos / 2:
        return STOPPED_S
    # A slow foot takes longer to show that it is still moving.
    return min(max(elapsed_s / 10 - STOPPED_S, 0), STOPPED_S)


def _together(stride: Stride, after: Footing) -> bool:
    travel = abs(stride.rises(after)[0])
    # From feet left apart, halving the gap is as much as can be told.
    level = max(LEVEL.at(0, stride.peak), abs(stride.before.gap - stride.level) / 2)
    return (
        -max(level, OVERSHOT * travel) < stride.gap(after) < max(level, LEFT_OPEN * travel)
        and after.spread - stride.before.spread < WIDER
    )
