"""An articulated figure driven by smooth control curves. The legs use inverse kinematics."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from stimloop.simulator import anatomy
from stimloop.simulator.anatomy import (
    OUTWARD_SIGN,
    SIDES,
    Array,
    Body,
    build_rotation,
    get_landmark,
    normalize_vectors,
)
from stimloop_core.wire.landmarks import Landmark
from stimloop_core.wire.messages import Side

_TREMOR_HZ = 5.3
"""Inside the 3 to 8 Hz band of both Parkinson's tremor and freezing of gait."""
_SWAY_AMPLITUDES = np.array([0.6, 0.35, 0.15])
"""The amplitudes of postural sway's three sinusoids, lowest frequency first."""


class ControlCurves:
    """Named curves over time. Each starts at zero, and changes that overlap add up.

    In metres: `left.x`, `left.z`, `left.lift` (and `right.*`), `pelvis.x`, `pelvis.z`, `sink`.
    In radians: `left.heel` (heel up; below zero, toes up), `lean` (forward), `arms` (outward).
    Also `tilt` (trunk to the left), `turn` (all of the body), `head.turn` (both to the left),
    `head.nod` (up), `left.reach` (arm forward and up) and `elbows` (bent).
    From 0 to 1: `freeze`, the trembling of the legs.
    """

    def __init__(self) -> None:
        self._moves: dict[str, list[tuple[float, float, float]]] = defaultdict(list)

    def add_move(self, name: str, start: float, end: float, delta: float) -> None:
        self._moves[name].append((start, end, delta))

    def add_hold(self, name: str, start: float, end: float, delta: float, ramp_s: float) -> None:
        """Ramp by `delta` over `ramp_s`, hold, and ramp back by `end`."""
        self.add_move(name, start, start + ramp_s, delta)
        self.add_move(name, end - ramp_s, end, -delta)

    def add_peak(self, name: str, start: float, end: float, delta: float) -> None:
        self.add_hold(name, start, end, delta, (end - start) / 2)

    def compact_moves(self, t: float) -> None:
        """Merge the moves that ended by `t` into one, to bound memory in endless motion."""
        for moves in self._moves.values():
            completed_delta = sum(delta for _, end, delta in moves if end <= t)
            moves[:] = [(t - 2, t - 1, completed_delta), *(move for move in moves if move[1] > t)]

    def get_final_value(self, name: str) -> float:
        """Return the curve's value after its last move."""
        return sum(delta for _, _, delta in self._moves[name])

    def sample_curve(self, name: str, t: Array) -> Array:
        """Evaluate the curve at ascending times `t`. Each move has a minimum-jerk profile."""
        active_sum, completed_deltas = np.zeros(len(t)), np.zeros(len(t) + 1)
        for start, end, delta in self._moves[name]:
            first, after = np.searchsorted(t, (start, end))
            progress = (t[first:after] - start) / (end - start)
            active_sum[first:after] += delta * progress**3 * (10 - 15 * progress + 6 * progress**2)
            completed_deltas[after] += delta
        return active_sum + np.cumsum(completed_deltas)[:-1]


@dataclass(frozen=True)
class KinematicModel:
    """One person's posture parameters. The rest pose is at the origin, facing the camera."""

    body: Body
    half_stance_m: float
    toe_out: float
    stoop: float
    arms_out: float
    elbow_bend: float
    arm_swing: float
    tremor: float
    phases: Array

    @classmethod
    def create_random(
        cls, rng: np.random.Generator, body: Body, tremor: float = 0.0
    ) -> "KinematicModel":
        return cls(
            body,
            half_stance_m=rng.uniform(0.04, 0.056) * body.height_m,
            toe_out=rng.uniform(0.08, 0.25),
            stoop=rng.uniform(0.0, 0.09),
            arms_out=rng.uniform(0.14, 0.26),
            elbow_bend=rng.uniform(0.15, 0.6),
            arm_swing=rng.uniform(0.15, 0.6),
            tremor=tremor,
            phases=rng.uniform(0, 2 * np.pi, (8, 3)),
        )

    def compute_motion(self, controls: ControlCurves, t: Array) -> Array:
        motion = np.zeros((len(t), len(Landmark), 3))
        height = self.body.height_m
        tremor_wave = np.sin(2 * np.pi * _TREMOR_HZ * t + self._compute_sway(0, t))
        freeze = controls.sample_curve("freeze", t)
        for side in SIDES:
            self._set_foot_landmarks(
                motion, controls, t, side, 0.07 * freeze * (1 + OUTWARD_SIGN[side] * tremor_wave)
            )
        stride = (
            controls.sample_curve("left.z", t) - controls.sample_curve("right.z", t)
        ) / self.body.leg_m

        pelvis = np.zeros((len(t), 3))
        pelvis[:, 0] = controls.sample_curve("pelvis.x", t) + 0.006 * self._compute_sway(1, t)
        pelvis[:, 0] += (0.002 * self.tremor + 0.004 * freeze) * tremor_wave
        pelvis[:, 2] = (
            controls.sample_curve("pelvis.z", t) + 0.008 * self._compute_sway(2, t) + 0.012 * height
        )
        hip_offset = build_rotation(1, -0.14 * stride)[:, :, 0] * anatomy.HALF_HIP_WIDTH * height
        pelvis[:, 1] = self._compute_pelvis_height(
            motion, pelvis, hip_offset
        ) - controls.sample_curve("sink", t)
        for side in SIDES:
            motion[:, get_landmark(side, "hip")] = pelvis + OUTWARD_SIGN[side] * hip_offset
            self._set_knee_landmark(motion, side)

        lean = self.stoop + controls.sample_curve("lean", t) + 0.012 * self._compute_sway(3, t)
        tilt = build_rotation(2, -controls.sample_curve("tilt", t))
        trunk = build_rotation(1, 0.06 * stride) @ tilt @ build_rotation(0, lean)
        trunk = trunk @ build_rotation(
            2, 0.012 * self._compute_sway(4, t) + 0.004 * self.tremor * tremor_wave
        )
        neck = pelvis + trunk[:, :, 1] * anatomy.TORSO * height
        head = tilt @ build_rotation(
            1, 0.1 * self._compute_sway(5, t) + controls.sample_curve("head.turn", t)
        )
        head = head @ build_rotation(0, 0.6 * lean - controls.sample_curve("head.nod", t))
        centre = neck + head @ np.array([0, anatomy.NECK, 0.012]) * height
        anatomy.set_head_landmarks(motion, centre, head, self.body)
        abduction, elbow_flexion = (
            controls.sample_curve("arms", t),
            self.elbow_bend + controls.sample_curve("elbows", t),
        )
        for side in SIDES:
            out = OUTWARD_SIGN[side]
            swing = (
                out * self.arm_swing * stride
                + 0.03 * self._compute_sway(6, t + 9 * out)
                - 0.7 * lean
            )
            swing = swing - controls.sample_curve(f"{side}.reach", t)
            upper_arm = (
                trunk
                @ build_rotation(2, out * (self.arms_out + abduction))
                @ build_rotation(0, swing)
            )
            forearm = upper_arm @ build_rotation(
                0, -elbow_flexion - 0.5 * abduction + 0.07 * self.tremor * tremor_wave
            )
            shoulder = neck + out * trunk[:, :, 0] * anatomy.HALF_SHOULDER_WIDTH * height
            elbow = shoulder - upper_arm[:, :, 1] * anatomy.UPPER_ARM * height
            motion[:, get_landmark(side, "shoulder")] = shoulder
            motion[:, get_landmark(side, "elbow")] = elbow
            motion[:, get_landmark(side, "wrist")] = (
                elbow - forearm[:, :, 1] * anatomy.FOREARM * height
            )
            anatomy.set_hand_landmarks(motion, side, forearm[:, :, 2], self.body)
        if (turn := controls.sample_curve("turn", t)).any():
            axis = pelvis[:, None] * (1, 0, 1)
            motion = axis + np.einsum("nij,nkj->nki", build_rotation(1, turn), motion - axis)
        return motion

    def _compute_sway(self, curve_index: int, t: Array) -> Array:
        """Return postural sway of about unit amplitude. It depends only on `t`, so it is
        continuous.
        """
        frequencies_hz = np.array([0.11, 0.27, 0.53]) * (1 + 0.07 * curve_index)
        return np.asarray(
            np.sin(2 * np.pi * frequencies_hz * t[:, None] + self.phases[curve_index])
            @ _SWAY_AMPLITUDES
        )

    def _set_foot_landmarks(
        self, motion: Array, controls: ControlCurves, t: Array, side: Side, extra_pitch: Array
    ) -> None:
        """Roll about the toe or the heel, whichever is down, so a planted foot never slides."""
        height = self.body.height_m
        pitch = controls.sample_curve(f"{side}.heel", t) + extra_pitch
        flat = build_rotation(1, OUTWARD_SIGN[side] * self.toe_out)
        orientation = flat @ build_rotation(0, pitch)
        pivot = np.zeros((len(t), 3))
        pivot[:, 1] = (anatomy.SOLE_HEIGHT - anatomy.ANKLE_HEIGHT) * height
        pivot[:, 2] = np.where(pitch > 0, anatomy.TOE_AHEAD, -anatomy.HEEL_BEHIND) * height
        ankle = np.stack(
            [controls.sample_curve(f"{side}.{axis}", t) for axis in ("x", "lift", "z")], -1
        )
        ankle += (OUTWARD_SIGN[side] * self.half_stance_m, anatomy.ANKLE_HEIGHT * height, 0)
        ankle += np.einsum("nij,nj->ni", flat - orientation, pivot)
        anatomy.set_foot_landmarks(motion, side, ankle, orientation, self.body)

    def _compute_pelvis_height(self, motion: Array, pelvis: Array, hip_offset: Array) -> Array:
        """Return the greatest height that both legs allow with slightly bent knees."""
        max_heights = []
        for side in SIDES:
            ankle = motion[:, get_landmark(side, "ankle")]
            horizontal_offset = (pelvis + OUTWARD_SIGN[side] * hip_offset - ankle)[:, ::2]
            rise = (0.997 * self.body.leg_m) ** 2 - (horizontal_offset**2).sum(-1)
            max_heights.append(ankle[:, 1] + np.sqrt(np.maximum(rise, 0.01)))
        # A soft minimum, or the pelvis would jerk as the other leg takes over.
        softness_m = 0.004
        return np.asarray(-softness_m * np.logaddexp(*(-np.array(max_heights) / softness_m)))

    def _set_knee_landmark(self, motion: Array, side: Side) -> None:
        hip, ankle = motion[:, get_landmark(side, "hip")], motion[:, get_landmark(side, "ankle")]
        line = ankle - hip
        bend = (self.body.leg_m**2 - (line**2).sum(-1, keepdims=True)) / 4
        forward = normalize_vectors(
            np.cross(line, build_rotation(1, OUTWARD_SIGN[side] * self.toe_out / 2)[:, 0])
        )
        motion[:, get_landmark(side, "knee")] = (
            hip + line / 2 + forward * np.sqrt(np.maximum(bend, 0))
        )
