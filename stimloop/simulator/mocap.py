"""Builds scenes from motion capture."""

from pathlib import Path

import numpy as np

from stimloop.simulator import require_simulated_exercise
from stimloop.simulator.anatomy import FPS, Array, Body, build_rotation, compute_midpoint
from stimloop.simulator.appearance import Clothes
from stimloop.simulator.bvh import read_bvh
from stimloop.simulator.goniometry import label_squats_or_rises
from stimloop.simulator.ground_truth import GroundTruth, Movement, Repetition
from stimloop.simulator.occlusion import mark_occluded_repetitions
from stimloop.simulator.options import RenderOptions
from stimloop.simulator.renderer import place_camera
from stimloop.simulator.retargeting import compute_facing_direction, retarget_motion
from stimloop.simulator.scene import Actor, Scene
from stimloop.simulator.step_ground_truth import StepLabeller
from stimloop.simulator.step_sequencer import STEP_ROUTINES

_MIN_WALKING_SPEED_M_S = 0.25
_MIN_BACKWARD_WALK_M = 1.0
_UNLABELLED_REASON = "The truth of this exercise is not read from motion capture."


def build_bvh_scene(
    path: Path,
    exercise: str = "backward-walk",
    seed: int = 0,
    render_options: RenderOptions | None = None,
) -> Scene:
    """Build a scene from the BVH file at `path`. `seed` selects body, clothes, room and camera."""
    require_simulated_exercise(exercise)
    render_options = render_options or RenderOptions()
    person_rng, camera_rng = np.random.default_rng(seed).spawn(2)
    body = Body.create_random(person_rng)
    motion = _rotate_to_face_camera(retarget_motion(read_bvh(path), body))
    camera = place_camera(motion, render_options, camera_rng)
    other_movement: list[Movement] = []
    if exercise in STEP_ROUTINES:
        repetitions, other_movement = StepLabeller(motion, body, camera).label_steps(
            STEP_ROUTINES[exercise].must_close
        )
    elif exercise in ("squat", "sit-to-stand"):
        repetitions = label_squats_or_rises(motion, seated=exercise == "sit-to-stand")
    else:
        repetitions = [
            Repetition(start=0, end=len(motion) / FPS, side=None, unscored=_UNLABELLED_REASON)
        ]
    truth = GroundTruth(
        exercise=exercise,
        seed=seed,
        frames=len(motion),
        repetitions=repetitions,
        other_movement=other_movement,
        camera=camera,
        body=body,
        options={"bvh": path.name, **render_options.model_dump(mode="json", exclude_defaults=True)},
    )
    return mark_occluded_repetitions(
        Scene([Actor(body, Clothes.create_random(person_rng), motion)], render_options, truth)
    )


def _rotate_to_face_camera(motion: Array) -> Array:
    """Rotate `motion` so that the performer faces +z, during backward walking if there is any."""
    facing_directions, hips = compute_facing_direction(motion), compute_midpoint(motion, "hip")
    back_m = -(np.gradient(hips, axis=0) * facing_directions).sum(-1)
    back_m[back_m * FPS < _MIN_WALKING_SPEED_M_S] = 0
    weights = back_m if back_m.sum() > _MIN_BACKWARD_WALK_M else np.ones(len(motion))
    # Use the modal heading: a performer who turns round may never face the mean heading.
    bins = np.linspace(-np.pi, np.pi, 24, endpoint=False)
    in_bin = np.cos(
        np.arctan2(facing_directions[:, 0], facing_directions[:, 2]) - bins[:, None]
    ) > np.cos(np.pi / 6)
    x, _, z = (weights * in_bin[(in_bin @ weights).argmax()]) @ facing_directions
    centred = motion - hips.mean(axis=0) * (1, 0, 1)
    return np.asarray(centred @ build_rotation(1, np.arctan2(x, z)))
