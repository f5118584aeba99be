"""Labels the steps in captured motion with ground truth, from the 3D feet and pelvis.

A stride is the time between two moments at which the feet are level, passing or at rest. It is a
backward step if the rear foot went back to open it and the front foot went back to close it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from stimloop.simulator import step_motion
from stimloop.simulator.anatomy import (
    FPS,
    SIDES,
    Array,
    Body,
    compute_midpoint,
    get_landmark,
    get_opposite_side,
    normalize_vectors,
)
from stimloop.simulator.camera import Camera
from stimloop.simulator.ground_truth import (
    EITHER_LEG_AFTER_S,
    Fault,
    Movement,
    Repetition,
    interpolate_crossing_time,
)
from stimloop.simulator.retargeting import compute_facing_direction
from stimloop_core.wire.messages import Side

CUT_OFF = "The recording starts or ends during the step."
BORDERLINE = "The step is on the border between good and poor."

_MAX_REST_SPEED_M_S = 0.15
"""Above the jitter of a planted foot in motion capture."""
_MIN_REST_FRAMES = 6
_MAX_CLOSED_GAP_LEGS = 0.15
"""Feet at rest with less than this between them, front to back, have come together."""
_MIN_STEP_GAP_LEGS = 0.1

# Each pair is (limit of good, limit of clearly poor). A step between the two is unscored.
_REACH_LEGS = (0.28, step_motion.SHORT_LEGS[0])
_DEVIATION_DEG = (30, step_motion.SIDEWAYS_DEG[0])
_TURN_DEG = (25, 45)
_OFF_CAMERA_DEG = (35, 60)
_LEAN_BACK_DEG = (step_motion.LEAN_BACK_DEG[0], 22)
_HALT_S = (0.7, step_motion.FREEZE_S[0])
_STEP_S = (0.48, 0.4)
"""Walking turns into running at about 140 steps a minute."""


@dataclass(frozen=True)
class _Stride:
    first: int
    last: int
    start: float
    end: float
    rear_side: Side
    from_rest: bool
    to_rest: bool


class StepLabeller:
    def __init__(self, motion: Array, body: Body, camera: Camera) -> None:
        self._motion, self._leg_m, self._camera = motion, body.leg_m, camera
        self._facing = compute_facing_direction(motion)
        self._hips, self._feet = compute_midpoint(motion, "hip"), compute_midpoint(motion, "ankle")
        self._ankles = {side: motion[:, get_landmark(side, "ankle")] for side in SIDES}
        self._left_lead_m = ((self._ankles["left"] - self._ankles["right"]) * self._facing).sum(-1)
        speeds = [np.linalg.norm(np.gradient(a, axis=0), axis=-1) for a in self._ankles.values()]
        self._is_still = np.maximum(*speeds) * FPS < _MAX_REST_SPEED_M_S

    def label_steps(self, must_close: bool) -> tuple[list[Repetition], list[Movement]]:
        """Return the steps in which a leg reaches back, and all other stepping."""
        repetitions: list[Repetition] = []
        other_movement: list[Movement] = []
        for stride in self._iter_strides():
            kind = self._classify_stride(stride)
            if kind in ("backward", "return"):
                previous = repetitions[-1] if repetitions else None
                repetitions.append(
                    self._build_repetition(stride, kind == "return", must_close, previous)
                )
            else:
                other_movement.append(Movement(start=stride.start, end=stride.end, kind=kind))
        return repetitions, other_movement

    def _iter_strides(self) -> Iterator[_Stride]:
        gap = self._left_lead_m
        state = np.where(gap > 0, 1, -1)
        for resting, first, last in _iter_runs(
            self._is_still & (np.abs(gap) < _MAX_CLOSED_GAP_LEGS * self._leg_m)
        ):
            if resting and last - first + 1 >= _MIN_REST_FRAMES:
                state[first : last + 1] = 0
        for lead_sign, first, last in _iter_runs(state):
            moving = first + np.flatnonzero(~self._is_still[first : last + 1])
            if not (lead_sign and moving.size):
                continue
            if np.abs(gap[first : last + 1]).max() < _MIN_STEP_GAP_LEGS * self._leg_m:
                continue
            from_rest = first == 0 or state[first - 1] == 0
            to_rest = last == len(gap) - 1 or state[last + 1] == 0
            start = moving[0] / FPS if from_rest else interpolate_crossing_time(gap, first - 1)
            end = (moving[-1] + 1) / FPS if to_rest else interpolate_crossing_time(gap, last)
            rear_side: Side = "right" if lead_sign > 0 else "left"
            yield _Stride(first, last, start, end, rear_side, from_rest, to_rest)

    def _classify_stride(self, stride: _Stride) -> str:
        span = slice(stride.first, stride.last + 1)
        trunk = normalize_vectors(
            compute_midpoint(self._motion[span], "shoulder") - self._hips[span]
        )
        if trunk[:, 1].mean() < 0.7 or self._hips[span, 1].mean() < 0.75 * self._leg_m:
            return "not upright"
        max_gap_index = stride.first + int(np.abs(self._left_lead_m[span]).argmax())
        opening_m, closing_m = (
            self._compute_backward_travel_m(stride.first, max_gap_index),
            self._compute_backward_travel_m(max_gap_index, stride.last),
        )
        min_travel_m = _MIN_STEP_GAP_LEGS * self._leg_m / 2
        if self._is_truncated(stride):
            opening_m, closing_m = opening_m + closing_m, 0.0
        if opening_m > min_travel_m:
            return "return" if closing_m < -min_travel_m else "backward"
        is_forward = (
            _compute_horizontal_angle_deg(
                self._facing[span].mean(axis=0), self._compute_displacement(stride)
            )
            < _DEVIATION_DEG[1]
        )
        return "forward" if is_forward else "sideways or turning"

    def _compute_displacement(self, stride: _Stride) -> Array:
        """Return the feet's displacement. The pelvis is not used, because it sways sideways."""
        return np.asarray(self._feet[stride.last] - self._feet[stride.first])

    def _compute_backward_travel_m(self, first: int, last: int) -> float:
        """Return both feet's summed backward travel between frames `first` and `last`."""
        feet = 2 * (self._feet[last] - self._feet[first])
        return float(-feet @ normalize_vectors(self._facing[first : last + 1].mean(axis=0)))

    def _is_truncated(self, stride: _Stride) -> bool:
        # A step that ends in the last 3 frames leaves no frames in which to detect its end.
        return stride.first == 0 or stride.last >= len(self._motion) - 3

    def _build_repetition(
        self, stride: _Stride, returned: bool, must_close: bool, previous: Repetition | None
    ) -> Repetition:
        reach_m = float(np.abs(self._left_lead_m[stride.first : stride.last + 1]).max())
        grades = self._grade_faults(stride, reach_m)
        grades[Fault.REACH_AND_RETURN] = float(returned)
        if must_close:
            grades[Fault.NO_CLOSING] = (0.0 if stride.from_rest else 0.5) if stride.to_rest else 1.0
        if previous and stride.start - previous.end < EITHER_LEG_AFTER_S + 0.5:
            is_unambiguous = (
                previous.success and stride.end - previous.start < EITHER_LEG_AFTER_S - 0.5
            )
            if previous.side != get_opposite_side(stride.rear_side):
                grades[Fault.SAME_LEG] = 1.0 if is_unambiguous else 0.5
        fault = next((fault for fault, grade in grades.items() if grade >= 1), None)
        unscored = BORDERLINE if fault is None and max(grades.values()) > 0 else None
        if self._is_truncated(stride):
            # Direction can be measured from a partial step; length and duration cannot.
            fault, unscored = fault if fault in (Fault.TURNING, Fault.SIDEWAYS) else None, CUT_OFF
        return Repetition(
            start=stride.start,
            end=stride.end,
            side=stride.rear_side,
            fault=fault,
            unscored=unscored,
            reach_m=reach_m,
        )

    def _grade_faults(self, stride: _Stride, reach_m: float) -> dict[Fault, float]:
        """Return a grade for each fault: 0 or less is good, 1 or more is clearly poor."""
        span = slice(stride.first, stride.last + 1)
        facing_directions, hips = self._facing[span], self._hips[span]
        forward = facing_directions.mean(axis=0)
        trunk = normalize_vectors(compute_midpoint(self._motion[span], "shoulder") - hips)
        lean_deg = float(np.degrees(np.arcsin(-(trunk * facing_directions).sum(-1).min())))
        still_frames = self._is_still[round(stride.start * FPS) : round(stride.end * FPS)]
        halt_frames = max(
            (last - first + 1 for still, first, last in _iter_runs(still_frames) if still),
            default=0,
        )
        to_camera = self._camera.position_m - hips.mean(axis=0)
        return {
            Fault.TURNING: max(
                _compute_grade(
                    _compute_horizontal_angle_deg(facing_directions[0], facing_directions[-1]),
                    _TURN_DEG,
                ),
                _compute_grade(_compute_horizontal_angle_deg(forward, to_camera), _OFF_CAMERA_DEG),
            ),
            Fault.REACH_AND_RETURN: 0.0,
            Fault.SHORT: _compute_grade(reach_m / self._leg_m, _REACH_LEGS),
            Fault.SIDEWAYS: _compute_grade(
                _compute_horizontal_angle_deg(-forward, self._compute_displacement(stride)),
                _DEVIATION_DEG,
            ),
            Fault.RUNNING: _compute_grade(stride.end - stride.start, _STEP_S),
            Fault.FREEZING: _compute_grade(halt_frames / FPS, _HALT_S),
            Fault.LEAN_BACK: _compute_grade(lean_deg, _LEAN_BACK_DEG),
        }


def _compute_grade(value: float, good_to_poor: tuple[float, float]) -> float:
    good, poor = good_to_poor
    return (value - good) / (poor - good)


def _compute_horizontal_angle_deg(a: Array, b: Array) -> float:
    """Return the angle between `a` and `b`, projected onto the floor."""
    return float(
        np.degrees(np.arccos(np.clip(normalize_vectors(a[::2]) @ normalize_vectors(b[::2]), -1, 1)))
    )


def _iter_runs(values: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """Yield (value, first index, last index) for each run of equal values."""
    first = 0
    for value, run in groupby(values.tolist()):
        length = sum(1 for _ in run)
        yield value, first, first + length - 1
        first += length
