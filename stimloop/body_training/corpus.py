"""Loads the 3D motions that the body network is trained and tested on."""

from pathlib import Path

import numpy as np

from stimloop.body_training.daily_motion import generate_daily_motion
from stimloop.body_training.targets import compute_leg_length
from stimloop.poses.uiprmd import read_trials
from stimloop.simulator.anatomy import FPS, OUTWARD_SIGN, SIDES, UP, Array, Body, get_landmark
from stimloop.simulator.bvh import read_bvh
from stimloop.simulator.exercise_motion import EXERCISE_PROFILES
from stimloop.simulator.options import Options
from stimloop.simulator.patient import build_patient_scene
from stimloop.simulator.retargeting import compute_facing_direction, retarget_motion
from stimloop.simulator.step_sequencer import STEP_ROUTINES
from stimloop_core.errors import StimloopError

BODY = Body(height_m=1.7)
"""Every motion is scaled to this body's leg length."""
GROUP_WEIGHTS = {
    "mocap": 0.3,
    "uiprmd squats and rises": 0.14,
    "uiprmd other": 0.08,
    "steps": 0.18,
    "exercises": 0.06,
    "daily": 0.24,
}
"""The fraction of the sequences that each group of motions supplies."""
_TEST_FILE_CODES = ("_B04", "_B05", "_B06", "_B07", "_B08", "09_", "05_", "29_", "49_")
"""Every backward walk, and four CMU performers."""
_TEST_UIPRMD_SUBJECTS = (5, 6, 7)
_MARKER_OFFSETS_M = {"knee": 0.055, "ankle": 0.04}
"""How far UI-PRMD's skin markers are lateral of the joint centres."""


class Corpus:
    def __init__(self, data_directory: Path, held_out: bool) -> None:
        """With `held_out`, load the people and files that training does not see."""
        rng = np.random.default_rng(int(held_out))
        groups: dict[str, list[Array]] = {name: [] for name in GROUP_WEIGHTS}
        for path in sorted(data_directory.glob("mocap_*/*.bvh")):
            if _is_test_file(path) == held_out:
                groups["mocap"].append(retarget_motion(read_bvh(path), BODY))
        for path in sorted(data_directory.glob("uiprmd/*.npz")):
            group = "squats and rises" if path.name.startswith(("m01", "m05")) else "other"
            groups[f"uiprmd {group}"] += [
                _move_markers_inward(trial.motion, rng.uniform())
                for trial in read_trials(path)
                if (trial.subject in _TEST_UIPRMD_SUBJECTS) == held_out
            ]
        for group, exercises, count in (
            ("steps", STEP_ROUTINES, 40),
            ("exercises", EXERCISE_PROFILES, 4),
        ):
            groups[group] = [
                _simulate_exercise(name, rng) for name in exercises for _ in range(count)
            ]
        groups["daily"] = [generate_daily_motion(rng, 20) for _ in range(200)]
        if empty := [name for name, motions in groups.items() if not motions]:
            raise StimloopError(
                f"{data_directory} has no motion for the group {empty[0]!r}. It needs "
                "mocap_*/*.bvh and uiprmd/*.npz."
            )
        self._motions = [
            motion * BODY.leg_m / compute_leg_length(motion)
            for motions in groups.values()
            for motion in motions
        ]
        self._probabilities = [
            GROUP_WEIGHTS[name] * len(motion) / sum(map(len, motions))
            for name, motions in groups.items()
            for motion in motions
        ]

    def sample_motion(self, rng: np.random.Generator, times: Array) -> Array:
        """Return a random motion at `times`, from a random start. It reverses at either end."""
        motion = self._motions[rng.choice(len(self._motions), p=self._probabilities)]
        last = len(motion) - 1
        positions = rng.uniform(0, max(last - np.abs(times).max() * FPS, last / 4)) + times * FPS
        positions = last - np.abs(positions % (2 * last) - last)
        before = np.minimum(positions.astype(int), last - 1)
        fraction = (positions - before)[:, None, None]
        return np.asarray(motion[before] * (1 - fraction) + motion[before + 1] * fraction)


def _is_test_file(path: Path) -> bool:
    return path.name.removeprefix("Female1").startswith(_TEST_FILE_CODES)


def _move_markers_inward(motion: Array, fraction: float) -> Array:
    left, moved = np.cross(UP, compute_facing_direction(motion)), motion.copy()
    for side in SIDES:
        for name, offset_m in _MARKER_OFFSETS_M.items():
            moved[:, get_landmark(side, name)] -= OUTWARD_SIGN[side] * fraction * offset_m * left
    return moved


def _simulate_exercise(exercise: str, rng: np.random.Generator) -> Array:
    slow, small = (rng.random(2) < 0.2).tolist()
    options = Options(seconds=20, slow=slow, small=small, severity=(0.1, 1), good_between=1)
    # The seeds are disjoint from those of the tests and of the accuracy benchmark.
    return build_patient_scene(exercise, int(rng.integers(10**6, 10**7)), options).actors[0].motion
