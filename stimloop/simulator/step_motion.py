"""Generates good and faulty steps as control curves of the kinematic model.

Lengths are in legs (hip to ankle). Each fault's range runs from severity 0, which is just past
acceptable, to 1; no good step enters it.
"""

from dataclasses import dataclass

import numpy as np

from stimloop.simulator.anatomy import OUTWARD_SIGN, SIDES, get_opposite_side
from stimloop.simulator.ground_truth import Fault, Movement
from stimloop.simulator.kinematic_model import ControlCurves, KinematicModel
from stimloop_core.wire.messages import Side

GOOD_DEVIATION_DEG = 8
SIDEWAYS_DEG = (40, 90)
SHORT_LEGS = (0.18, 0.08)
UNCLOSED_FRACTION = (0.45, 1.0)
"""The fraction of the reach that remains between the feet if a step does not close."""
LEAN_BACK_DEG = (14, 28)
FREEZE_S = (1.5, 4.0)
STUMBLE_SWING_S = (0.32, 0.22)


@dataclass(frozen=True)
class Attempt:
    """A scripted repetition with approximate times. Ground truth measures them from the feet."""

    start: float
    end: float
    side: Side | None
    fault: Fault | None = None
    severity: float | None = None
    starts_passing: bool = False
    ends_passing: bool = False


def interpolate_range(bounds: tuple[float, float], fraction: float) -> float:
    return bounds[0] + (bounds[1] - bounds[0]) * fraction


class StepGenerator:
    """Appends steps to `controls` in sequence. Between steps the feet are side by side."""

    def __init__(
        self,
        kinematic_model: KinematicModel,
        rng: np.random.Generator,
        step_s: float,
        reach_legs: float,
    ) -> None:
        self.controls = ControlCurves()
        self.now = 0.0
        self.attempts: list[Attempt] = []
        self.other_movement: list[Movement] = []
        self.step_s = step_s
        self.reach_m = reach_legs * kinematic_model.body.leg_m
        self._kinematic_model = kinematic_model
        self._rng = rng

    @property
    def back_m(self) -> float:
        """How far the patient stands behind the start."""
        return -self.controls.get_final_value("pelvis.z")

    @property
    def left_m(self) -> float:
        return self.controls.get_final_value("pelvis.x")

    def add_step(self, side: Side, fault: Fault | None = None, severity: float = 1.0) -> None:
        """Add one step, from standing to standing."""
        start = self.now
        seconds = self.step_s * self._rng.uniform(0.92, 1.08)
        reach = self.reach_m * self._rng.uniform(0.92, 1.08)
        # Drifting back toward the middle keeps the patient in the image.
        drift = np.radians(self._rng.uniform(0, GOOD_DEVIATION_DEG))
        lateral_m = (
            -np.tan(drift) * reach * np.tanh(self.left_m / 0.2 + self._rng.uniform(-0.6, 0.6))
        )
        match fault:
            case Fault.SHUFFLE:
                self._add_shuffle(side, reach, severity)
            case Fault.STUMBLE:
                self._add_stumble(side, severity)
            case Fault.REACH_AND_RETURN:
                self._reach_and_return(side, reach, seconds, severity)
            case Fault.NO_CLOSING:
                unclosed_fraction = interpolate_range(UNCLOSED_FRACTION, severity)
                self._reach_and_close(side, 0, -reach, seconds, closed=1 - unclosed_fraction)
            case Fault.SIDEWAYS:
                angle = np.radians(interpolate_range(SIDEWAYS_DEG, severity))
                lateral_m = OUTWARD_SIGN[side] * reach * np.sin(angle)
                self._reach_and_close(side, lateral_m, -reach * np.cos(angle), seconds)
            case Fault.SHORT:
                reach = interpolate_range(SHORT_LEGS, severity) * self._kinematic_model.body.leg_m
                self._reach_and_close(side, 0, -reach, 0.8 * seconds)
            case Fault.FORWARD:
                self._reach_and_close(side, 0, reach, seconds)
            case Fault.FREEZING:
                frozen_s = interpolate_range(FREEZE_S, severity)
                self._reach_and_close(side, lateral_m, -reach, seconds, frozen_s=frozen_s)
            case _:
                self._reach_and_close(side, lateral_m, -reach, seconds)
        if fault is Fault.LEAN_BACK:
            lean = (
                np.radians(interpolate_range(LEAN_BACK_DEG, severity)) + self._kinematic_model.stoop
            )
            self.controls.add_hold("lean", start, self.now + 0.5, -lean, 0.4 * seconds)
        leading = None if fault is Fault.FORWARD else side
        self.attempts.append(Attempt(start, self.now, leading, fault, severity if fault else None))
        if fault is Fault.NO_CLOSING:
            self._bring_rear_foot_forward(side)

    def add_backward_walk(self, side: Side, step_count: int, step_s: float) -> None:
        """Walk backward with the feet passing, and close the last step."""
        start = self.now
        crossing_times = self._add_walk(side, step_count, 0, -step_count * self.reach_m, step_s)
        bounds = [start, *crossing_times, self.now]
        for index in range(step_count):
            leg = get_opposite_side(side) if index % 2 else side
            passing = {"starts_passing": index > 0, "ends_passing": index < step_count - 1}
            self.attempts.append(
                Attempt(bounds[index], bounds[index + 1], leg, None, None, **passing)
            )

    def add_walk_to(self, left_m: float, back_m: float, kind: str = "walk to the start") -> None:
        """Walk forward to the position (`left_m`, `back_m`)."""
        start = self.now
        x, z = left_m - self.left_m, self.back_m - back_m
        leg_m = self._kinematic_model.body.leg_m
        step_count = int(np.ceil(max(abs(z) / (0.6 * leg_m), abs(x) / 0.09, 1)))
        self._add_walk(
            "left" if x > 0 else "right", step_count, x, z, self._rng.uniform(0.58, 0.72)
        )
        self.other_movement.append(Movement(start=start, end=self.now, kind=kind))

    def _swing_foot(self, side: Side, start: float, end: float, x: float, z: float) -> None:
        """Move one foot by (`x`, `z`). Toes leave and land first going back, the heel forward."""
        duration_s = end - start
        size = min(1.0, float(np.hypot(x, z)) / (0.45 * self._kinematic_model.body.leg_m))
        self.controls.add_move(f"{side}.x", start, end, x)
        self.controls.add_move(f"{side}.z", start, end, z)
        clearance_m = self._rng.uniform(0.012, 0.035) * (0.3 + 0.7 * size)
        self.controls.add_hold(f"{side}.lift", start, end, clearance_m, 0.3 * duration_s)
        roll = size * self._rng.uniform(0.8, 1.2)
        lead_m = self.controls.get_final_value(f"{side}.z") - self.controls.get_final_value(
            f"{get_opposite_side(side)}.z"
        )
        if z > 0:
            self.controls.add_peak(
                f"{side}.heel", start - 0.2 * duration_s, start + 0.7 * duration_s, 0.5 * roll
            )
            if lead_m > 0.05:
                self.controls.add_peak(
                    f"{side}.heel", end - duration_s / 2, end + 0.3 * duration_s, -0.25 * roll
                )
        elif lead_m < -0.05:
            self.controls.add_peak(
                f"{side}.heel", start + 0.1 * duration_s, end + 0.4 * duration_s, 0.42 * roll
            )
        else:
            self.controls.add_peak(f"{side}.heel", start + 0.2 * duration_s, end, 0.16 * roll)

    def _shift_weight(self, side: Side, start: float, end: float) -> None:
        """Shift the weight over one foot, and off it again."""
        self.controls.add_peak(
            "pelvis.x", start, end, OUTWARD_SIGN[side] * self._kinematic_model.half_stance_m / 2
        )

    def _move_pelvis(self, start: float, end: float, x: float, z: float) -> None:
        self.controls.add_move("pelvis.x", start, end, x)
        self.controls.add_move("pelvis.z", start, end, z)

    def _reach_and_close(
        self,
        side: Side,
        x: float,
        z: float,
        seconds: float,
        closed: float = 1.0,
        frozen_s: float = 0.0,
    ) -> None:
        start = self.now
        landed = start + seconds * self._rng.uniform(0.42, 0.5)
        closing = landed + seconds * self._rng.uniform(0.04, 0.16) + frozen_s
        end = self.now = start + seconds + frozen_s
        self._shift_weight(get_opposite_side(side), start - 0.25, landed + 0.1)
        self._swing_foot(side, start, landed, x, z)
        if closed > 0:
            self._swing_foot(get_opposite_side(side), closing, end, closed * x, closed * z)
            self._shift_weight(side, closing - 0.25, end + 0.25)
        if frozen_s:
            self._move_pelvis(start + 0.1 * seconds, landed + 0.2, x / 2, z / 2)
            self._move_pelvis(closing - 0.3, end, x / 2, z / 2)
            self.controls.add_hold("freeze", landed, closing, 1.0, 0.2)
            self.controls.add_hold("sink", landed - 0.2, closing + 0.2, 0.02, 0.4)
        else:
            pelvis_fraction = (1 + closed) / 2
            lead_in = self._rng.uniform(0.02, 0.16) * seconds
            self._move_pelvis(
                start + lead_in, end - 0.04 * seconds, pelvis_fraction * x, pelvis_fraction * z
            )

    def _bring_rear_foot_forward(self, side: Side) -> None:
        """Close the stance with the rear foot: a late front foot would make a slow good step."""
        start = self.now + self._rng.uniform(1.5, 2.2)
        self.now = start + 0.7
        gap = self.controls.get_final_value(
            f"{get_opposite_side(side)}.z"
        ) - self.controls.get_final_value(f"{side}.z")
        self._swing_foot(side, start, self.now, 0, gap)
        self._move_pelvis(start - 0.3, self.now, 0, gap / 2)
        self.other_movement.append(Movement(start=start, end=self.now, kind="rear foot forward"))

    def _reach_and_return(self, side: Side, reach: float, seconds: float, severity: float) -> None:
        start = self.now
        self.now = end = start + seconds
        self._swing_foot(side, start, start + 0.46 * seconds, 0, -reach)
        self._swing_foot(side, end - 0.42 * seconds, end, 0, reach)
        self._shift_weight(get_opposite_side(side), start - 0.25, end + 0.25)
        self.controls.add_peak(
            "pelvis.z", start, end, -reach * interpolate_range((0.4, 0.05), severity)
        )

    def _add_shuffle(self, side: Side, reach: float, severity: float) -> None:
        """Cover `reach` in short slides. The lower `severity` is, the longer the first slide."""
        start = self.now
        slide_count = 2 + round(2 * severity)
        first = interpolate_range((0.7, 0.25), severity)
        leading = [first, *[(1 - first) / (slide_count - 1)] * (slide_count - 1)]
        for lead in leading:
            for leg, fraction in ((side, lead), (get_opposite_side(side), 1 / slide_count)):
                duration_s = self._rng.uniform(0.16, 0.22) + 0.4 * fraction
                self._swing_foot(leg, self.now, self.now + duration_s, 0, -reach * fraction)
                self._move_pelvis(self.now, self.now + duration_s + 0.15, 0, -reach * fraction / 2)
                self._shift_weight(
                    get_opposite_side(leg), self.now - 0.15, self.now + duration_s + 0.15
                )
                self.now += duration_s + 0.03
        self.controls.add_hold("sink", start, self.now + 0.2, 0.015, 0.4)

    def _add_stumble(self, side: Side, severity: float) -> None:
        start = self.now
        step_count = 2 if severity > 0.35 else 1
        back_m = step_count * self._kinematic_model.body.leg_m * self._rng.uniform(0.38, 0.5)
        self._add_walk(
            side, step_count, 0, -back_m, interpolate_range(STUMBLE_SWING_S, severity) / 0.8
        )
        self.controls.add_peak(
            "lean", start - 0.3, self.now, -interpolate_range((0.15, 0.35), severity)
        )
        self.controls.add_peak(
            "arms", start - 0.1, self.now + 0.5, interpolate_range((0.4, 1.1), severity)
        )
        self.controls.add_peak(
            "sink", start, self.now + 0.4, interpolate_range((0.02, 0.06), severity)
        )

    def _add_walk(
        self, side: Side, step_count: int, x: float, z: float, step_s: float, limp: float = 0.0
    ) -> list[float]:
        """Walk by (`x`, `z`) and close the feet. Return the approximate foot crossing times."""
        step_weights = self._rng.uniform(0.94, 1.06, step_count) * (
            1 - limp * (np.arange(step_count) % 2)
        )
        cumulative_fractions = np.cumsum(step_weights) / step_weights.sum()
        foot_fractions = dict.fromkeys(SIDES, 0.0)
        crossing_times, pelvis_fraction = [], 0.0
        for index, target_fraction in enumerate([*cumulative_fractions, 1.0]):
            start = self.now
            period = step_s * self._rng.uniform(0.95, 1.05) * (1 + limp * (index % 2))
            # The first and last swings cover half the distance of the others.
            swing_s = (
                0.8 * period if 0 < index < step_count else min(0.8 * period, 0.3 + 0.4 * period)
            )
            fraction = target_fraction - foot_fractions[side]
            self._swing_foot(side, start, start + swing_s, fraction * x, fraction * z)
            self._shift_weight(
                get_opposite_side(side), start - 0.3 * period, start + swing_s + 0.3 * period
            )
            foot_fractions[side] = target_fraction
            if index < step_count:
                # Each push of the pelvis overlaps the next by half, which makes its speed even.
                self._move_pelvis(
                    start - 0.1 * period * (index > 0),
                    start + swing_s + (1.1 if index < step_count - 1 else 0.9) * period,
                    (target_fraction - pelvis_fraction) * x,
                    (target_fraction - pelvis_fraction) * z,
                )
                pelvis_fraction = target_fraction
            if 0 < index < step_count:
                crossing_times.append(start + swing_s / 2)
            self.now = start + swing_s + 0.2 * period * (index < step_count)
            side = get_opposite_side(side)
        return crossing_times
