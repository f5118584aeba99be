"""Marks the repetitions that are occluded or outside the image in the ground truth."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from stimloop.simulator.anatomy import FPS, compute_midpoint
from stimloop.simulator.ground_truth import Fault, Movement
from stimloop.simulator.scene import Scene
from stimloop_core.wire.landmarks import Landmark

OCCLUDED_REASON = "The patient is partly hidden or out of the picture."
AFTER_OCCLUDED_REASON = "The step before was out of sight, so either leg may lead."
_MARGIN_S = 0.3


def mark_occluded_repetitions(scene: Scene, needs_feet: bool = True) -> Scene:
    """Return `scene` with ground truth that expects no detection of an occluded repetition."""
    truth = scene.truth
    if scene.render_options.occlusion == "legs" and needs_feet:
        # No step can be seen, so any success is a false one.
        hidden = [Movement(start=r.start, end=r.end, kind="hidden step") for r in truth.repetitions]
        other_movement = sorted(truth.other_movement + hidden, key=lambda movement: movement.start)
        changes = {"repetitions": [], "other_movement": other_movement}
        return replace(scene, truth=truth.model_copy(update=changes))
    occlusion_mask = _compute_occlusion_mask(scene, needs_feet)
    repetitions, previous_occluded = [], False
    for repetition in truth.repetitions:
        first, last = (
            round(t * FPS) for t in (repetition.start - _MARGIN_S, repetition.end + _MARGIN_S)
        )
        is_occluded = bool(occlusion_mask[max(first, 0) : last + 1].any())
        if previous_occluded and repetition.fault is Fault.SAME_LEG:
            repetition = repetition.model_copy(
                update={"fault": None, "severity": None, "unscored": AFTER_OCCLUDED_REASON}
            )
        elif is_occluded:
            repetition = repetition.model_copy(update={"unscored": OCCLUDED_REASON})
        repetitions.append(repetition)
        previous_occluded = is_occluded
    return replace(scene, truth=truth.model_copy(update={"repetitions": repetitions}))


def _compute_occlusion_mask(scene: Scene, needs_feet: bool) -> NDArray[np.bool_]:
    """Return, per frame, whether the image edge or a nearer object hides part of the patient."""
    camera = scene.truth.camera
    pixels = scene.project_landmarks()
    landmark_stop = len(Landmark) if needs_feet else Landmark.LEFT_KNEE
    body = pixels[:, [Landmark.NOSE, *range(Landmark.LEFT_HIP, landmark_stop)]]
    occlusion_mask = ((body < 0) | (body > (camera.width, camera.height))).any(axis=(1, 2))
    depth = camera.to_camera_space(compute_midpoint(scene.actors[0].motion, "hip"))[:, 2]
    obstacles = [actor.motion for actor in scene.actors[1:]]
    if scene.render_options.occlusion:
        renderer = scene.create_renderer()
        obstacles.append(np.array([renderer.get_screen_corners(t) for t in scene.times]))
    for obstacle in obstacles:
        x = camera.project_points(obstacle)[..., 0]
        overlaps = (x.max(axis=1) > body[..., 0].min(axis=1)) & (
            x.min(axis=1) < body[..., 0].max(axis=1)
        )
        occlusion_mask |= overlaps & (camera.to_camera_space(obstacle)[..., 2].mean(axis=1) < depth)
    return np.asarray(occlusion_mask)
