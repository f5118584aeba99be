"""Generates the balance and strength exercises as control curves of the kinematic model.

`Options.impairment` makes every movement smaller, slower, more asymmetric and less steady.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from stimloop.simulator import goniometry
from stimloop.simulator.anatomy import (
    OUTWARD_SIGN,
    SIDES,
    Array,
    compute_midpoint,
    get_opposite_side,
)
from stimloop.simulator.ground_truth import Fault, Movement, build_unsupported_fault_error
from stimloop.simulator.kinematic_model import KinematicModel
from stimloop.simulator.options import Options
from stimloop.simulator.step_motion import Attempt, StepGenerator, interpolate_range
from stimloop_core.wire.messages import Side

# Each pair is the value at impairment 0 and at impairment 1.
SIZE_SCALE, DURATION_SCALE, WEAK_SIDE_SCALE = (1.0, 0.6), (1.0, 1.9), (1.0, 0.72)
SWAY_DEG, STOOP_DEG, TIPPING_DEG = (0.0, 5.0), (0.0, 10.0), (0.0, 9.0)
# Each pair is the value at severity 0 and at severity 1.
SMALL_FAULT_SCALE = (0.55, 0.45)
LOPSIDED_DEG = (20, 28)
HOLD_S = 10.0
"""The hold duration of the exercise's first level."""
WALK_M = 3.0


class ExerciseGenerator(StepGenerator):
    """Generates one exercise's repetitions in cycles. Each cycle starts and ends at rest."""

    def __init__(
        self,
        exercise: str,
        kinematic_model: KinematicModel,
        rng: np.random.Generator,
        options: Options,
    ) -> None:
        self.profile, self._options = EXERCISE_PROFILES[exercise], options
        self._duration_scale = rng.uniform(0.88, 1.12) * interpolate_range(
            DURATION_SCALE, options.impairment
        )
        self._duration_scale *= 1.6 if options.slow else 1
        self._size_scale = rng.uniform(0.92, 1.08) * interpolate_range(
            SIZE_SCALE, options.impairment
        )
        self._size_scale *= 0.85 if options.small else 1
        super().__init__(
            kinematic_model, rng, 0.62 * self._duration_scale**0.6, 0.66 * self._size_scale
        )
        self._weak_side: Side = SIDES[rng.integers(2)]
        self._side: Side = SIDES[rng.integers(2)]
        self._good_remaining = options.opening_good
        supported = self.profile.faults
        if unsupported := [fault for fault in options.faults or () if fault not in supported]:
            raise build_unsupported_fault_error(unsupported[0], supported)
        self._faults = supported if options.faults is None else options.faults
        self._set_resting_posture()

    def _set_resting_posture(self) -> None:
        """Move the controls to the resting posture before t = 0."""
        leg_m = self._kinematic_model.body.leg_m
        posture = {"lean": np.radians(interpolate_range(STOOP_DEG, self._options.impairment))}
        if self.profile.seated:
            posture |= {"pelvis.z": -0.42 * leg_m, "sink": 0.36 * leg_m, "elbows": 0.7}
        for side in SIDES:
            posture[f"{side}.x"] = OUTWARD_SIGN[side] * self.profile.stance_m
        for name, delta in posture.items():
            self.controls.add_move(name, -2, -1, delta)

    def add_cycle(self) -> None:
        start = self.now
        self.profile.generate_cycle(self)
        sway = np.radians(interpolate_range(SWAY_DEG, self._options.impairment))
        sway_count = max(2, round((self.now - start) / 1.3))
        edges = np.linspace(start, self.now, sway_count + 1)
        for index in range(sway_count):
            delta = (-1) ** index * sway * self._rng.uniform(0.7, 1.0)
            self.controls.add_peak("tilt", edges[index], edges[index + 1], delta)

    def _choose_fault(self) -> tuple[Fault | None, float | None]:
        options = self._options
        self._good_remaining -= 1
        if (
            self._good_remaining >= 0
            or not self._faults
            or self._rng.random() >= options.fault_rate
        ):
            return None, None
        self._good_remaining = options.good_between
        fault = self._faults[self._rng.integers(len(self._faults))]
        return fault, round(self._rng.uniform(*options.severity), 2)

    def _add_attempt(self, seconds: float, side: Side | None = None) -> tuple[float, float, float]:
        """Record one repetition, and return its start, end and fraction of full amplitude."""
        fault, severity = self._choose_fault()
        start = self.now
        self.now = end = start + seconds * self._duration_scale * self._rng.uniform(0.93, 1.07)
        size = self._size_scale * self._rng.uniform(0.94, 1.06)
        if side == self._weak_side:
            size *= interpolate_range(WEAK_SIDE_SCALE, self._options.impairment)
        tipping = 0.0 if side else interpolate_range(TIPPING_DEG, self._options.impairment)
        if fault is Fault.SMALL:
            size = interpolate_range(SMALL_FAULT_SCALE, severity or 0)
        elif fault is Fault.LOPSIDED:
            tipping = interpolate_range(LOPSIDED_DEG, severity or 0)
        elif size < SMALL_FAULT_SCALE[0]:
            fault = Fault.SMALL
        self.controls.add_peak(
            "tilt", start, end, OUTWARD_SIGN[self._weak_side] * np.radians(tipping)
        )
        self.attempts.append(Attempt(start, end, side, fault, severity))
        return start, end, size

    def _add_rest(self, seconds: float) -> None:
        self.now += seconds * self._duration_scale * self._rng.uniform(0.7, 1.3)

    def add_excursion(self, seconds: float, rest_s: float = 0.9, **moves: float) -> None:
        """Move out and back by `moves`: `sink` and `back` in leg lengths, others in degrees."""
        start, end, size = self._add_attempt(seconds)
        leg_m = self._kinematic_model.body.leg_m
        for name, delta in moves.items():
            if name == "raise_arms":
                for side in SIDES:
                    weak_scale = (
                        interpolate_range(WEAK_SIDE_SCALE, self._options.impairment)
                        if side == self._weak_side
                        else 1
                    )
                    raised = np.radians(delta) * min(size, 1.0) ** 0.7 * weak_scale**0.7
                    self.controls.add_hold(
                        f"{side}.reach", start, end, raised, 0.45 * (end - start)
                    )
                continue
            control = "pelvis.z" if name == "back" else name
            full_delta = delta * {"sink": leg_m, "back": -leg_m}.get(name, np.pi / 180)
            self.controls.add_hold(control, start, end, full_delta * size, 0.47 * (end - start))
        self._add_rest(rest_s)

    def add_alternating_excursion(
        self, control: str, degrees: float, seconds: float, rest_s: float
    ) -> None:
        side, self._side = self._side, get_opposite_side(self._side)
        start, end, size = self._add_attempt(seconds, side)
        self.controls.add_peak(control, start, end, OUTWARD_SIGN[side] * np.radians(degrees) * size)
        if control == "turn":
            for index, start_s in enumerate(np.linspace(start, end, 7)[:-1]):
                foot = get_opposite_side(side) if index % 2 else side
                self.controls.add_peak(f"{foot}.lift", start_s, start_s + (end - start) / 6, 0.025)
        self._add_rest(rest_s)

    def add_sit_to_stand(self) -> None:
        leg_m = self._kinematic_model.body.leg_m
        start, end, size = self._add_attempt(1.5)
        rise_fraction = size if self.attempts[-1].fault is Fault.SMALL else 1.0
        self._add_rest(1.2 if rise_fraction == 1 else 0.0)
        sit_start = self.now
        self._add_rest(1.6)
        for name, delta in (("pelvis.z", 0.42 * leg_m), ("sink", -0.36 * leg_m), ("elbows", -0.7)):
            self.controls.add_move(name, start, end, delta * rise_fraction)
            self.controls.add_move(name, sit_start, self.now, -delta * rise_fraction)
        self.controls.add_peak("lean", start - 0.4, end - 0.1, np.radians(32))
        self.controls.add_peak("lean", sit_start, self.now + 0.3, np.radians(28))
        self._add_rest(1.8)

    def add_balance_hold(self) -> None:
        """Bring the feet together, hold, and step out again."""
        fault, severity = self._choose_fault()
        foot, offset_m = self._weak_side, 2 * self.profile.stance_m * OUTWARD_SIGN[self._weak_side]
        held_s = interpolate_range((0.7, 0.3), severity or 0) * HOLD_S if fault else HOLD_S + 1.5
        start = self.now + 0.6
        for start_s, x in ((self.now, -offset_m), (start + held_s, offset_m)):
            self._swing_foot(foot, start_s, start_s + 0.6, x, 0)
            self._move_pelvis(start_s, start_s + 0.6, x / 2, 0)
        self.attempts.append(Attempt(start, start + min(held_s, HOLD_S), None, fault, severity))
        self.now = start + held_s + 2

    def add_forward_walk(self, control: str | None = None, degrees: float = 0.0) -> None:
        """Walk toward the camera, after walking back to the start position if necessary."""
        if self.back_m < -0.1:
            start = self.now
            self._add_walk("left", 7, 0, self.back_m, 0.7)
            self.other_movement.append(
                Movement(start=start, end=self.now, kind="back to the start")
            )
            self.now += 1.2
        start, side = self.now, self._side
        step_count = round(WALK_M / self.reach_m)
        limp = 1 - interpolate_range(WEAK_SIDE_SCALE, self._options.impairment)
        step_s = self.step_s * (1.25 if control else 1)
        crossing_times = self._add_walk(side, step_count, 0, WALK_M, step_s, limp)
        end = self.now
        offset_m = 0.05 * self._options.impairment
        for foot in SIDES:
            self.controls.add_hold(f"{foot}.x", start, end, OUTWARD_SIGN[foot] * offset_m, step_s)
        if control:
            self.now = start + 0.3
            while self.now + 1.3 * self._duration_scale < end:
                self.add_alternating_excursion(control, degrees, 1.3, 0.1)
        else:
            bounds = [start, *crossing_times, end]
            for index in range(step_count):
                # The side is that of the foot behind, as in a backward step.
                rear_side = side if index % 2 else get_opposite_side(side)
                self.attempts.append(Attempt(bounds[index], bounds[index + 1], rear_side))
        self.now = max(self.now, end) + 1.0


@dataclass(frozen=True)
class ExerciseProfile:
    """How one balance or strength exercise is performed, measured and framed."""

    generate_cycle: Callable[[ExerciseGenerator], None]
    compute_signal: Callable[[Array], Array] | None
    """Computes the 3D signal whose change is the exercise's amplitude. None for a hold."""
    faults: tuple[Fault, ...] = (Fault.SMALL, Fault.LOPSIDED)
    seated: bool = False
    needs_feet: bool = True
    stance_m: float = 0.0
    """Each foot's outward offset from its default position."""
    from_rest: bool = True
    """Whether amplitude is counted from the resting posture, or else from zero."""
    camera_height_m: tuple[float, float] = (0.9, 1.3)
    distance_m: tuple[float, float] = (2.4, 3.4)
    """With `camera_height_m`, the camera placement that the exercise file specifies."""

    def get_seat_position(self, motion: Array) -> Array | None:
        """Return the hip position in the first frame, which is at rest, or None if not seated."""
        return compute_midpoint(motion[0], "hip") if self.seated else None


_HEAD_TURN_CYCLE = partial(
    ExerciseGenerator.add_alternating_excursion,
    control="head.turn",
    degrees=40,
    seconds=1.3,
    rest_s=0.2,
)
_HEAD_NOD_CYCLE = partial(
    ExerciseGenerator.add_alternating_excursion,
    control="head.nod",
    degrees=28,
    seconds=1.3,
    rest_s=0.2,
)
_SMALL_ONLY = (Fault.SMALL,)
_LOW_CAMERA_HEIGHT_M = (0.6, 1.0)
"""From higher up, hips that go back seem to rise, and a trunk that bends seems to bend further."""
_build_seated_profile = partial(
    ExerciseProfile, seated=True, needs_feet=False, stance_m=0.04, distance_m=(1.5, 2.1)
)

EXERCISE_PROFILES = {
    "squat": ExerciseProfile(
        partial(
            ExerciseGenerator.add_excursion,
            seconds=2.6,
            sink=0.4,
            back=0.27,
            lean=34,
            raise_arms=75,
        ),
        goniometry.compute_leg_extension,
        stance_m=0.06,
        camera_height_m=_LOW_CAMERA_HEIGHT_M,
    ),
    "sit-to-stand": ExerciseProfile(
        ExerciseGenerator.add_sit_to_stand,
        goniometry.compute_leg_extension,
        seated=True,
        stance_m=0.04,
        camera_height_m=_LOW_CAMERA_HEIGHT_M,
    ),
    "sitting-head-turns": _build_seated_profile(
        _HEAD_TURN_CYCLE, goniometry.compute_head_turn, _SMALL_ONLY
    ),
    "sitting-head-nods": _build_seated_profile(
        _HEAD_NOD_CYCLE, goniometry.compute_head_nod, _SMALL_ONLY
    ),
    "sitting-bend-and-reach": _build_seated_profile(
        partial(ExerciseGenerator.add_excursion, seconds=3.0, lean=58, raise_arms=25),
        goniometry.compute_trunk_bend,
        stance_m=0.08,
        from_rest=False,
        camera_height_m=_LOW_CAMERA_HEIGHT_M,
        distance_m=(2.2, 3.0),
    ),
    "standing-balance": ExerciseProfile(
        ExerciseGenerator.add_balance_hold, None, (Fault.STEPPED_OUT,), stance_m=0.12
    ),
    "standing-bend": ExerciseProfile(
        partial(
            ExerciseGenerator.add_excursion,
            seconds=3.0,
            lean=58,
            back=0.12,
            sink=0.04,
            raise_arms=20,
        ),
        goniometry.compute_trunk_bend,
        stance_m=0.05,
        from_rest=False,
    ),
    "standing-reach-up": ExerciseProfile(
        partial(ExerciseGenerator.add_excursion, seconds=2.8, raise_arms=160),
        goniometry.compute_hand_height,
        stance_m=0.03,
    ),
    "standing-turn": ExerciseProfile(
        partial(
            ExerciseGenerator.add_alternating_excursion,
            control="turn",
            degrees=65,
            seconds=2.8,
            rest_s=0.7,
        ),
        goniometry.compute_body_turn,
        _SMALL_ONLY,
    ),
    "walk": ExerciseProfile(ExerciseGenerator.add_forward_walk, goniometry.compute_hip_travel, ()),
    "walk-head-turns": ExerciseProfile(
        partial(ExerciseGenerator.add_forward_walk, control="head.turn", degrees=40),
        goniometry.compute_head_turn,
        _SMALL_ONLY,
    ),
    "walk-head-nods": ExerciseProfile(
        partial(ExerciseGenerator.add_forward_walk, control="head.nod", degrees=28),
        goniometry.compute_head_nod,
        _SMALL_ONLY,
    ),
}
