"""Retargets a humanoid BVH skeleton to the figure's 33 landmarks.

Only joint positions and the head's rotation are used, so the skeleton's rest pose, bone axes and
unit of length do not matter.
"""

import re

import numpy as np

from stimloop.simulator import anatomy
from stimloop.simulator.anatomy import (
    FPS,
    SIDES,
    Array,
    Body,
    build_orientation,
    compute_midpoint,
    get_landmark,
    normalize_vectors,
)
from stimloop.simulator.bvh import Bvh
from stimloop_core.errors import StimloopError
from stimloop_core.wire.landmarks import Landmark
from stimloop_core.wire.messages import Side

# A BVH joint is named after the bone that starts at it, or else after itself. The first name
# present wins: "LeftShoulder" is the collar bone wherever there is also a "LeftArm".
_JOINT_ALIASES = {
    "hip": ("upleg", "upperleg", "thigh", "femur", "hip"),
    "knee": ("lowleg", "lowerleg", "shin", "calf", "tibia", "knee", "leg"),
    "ankle": ("ankle", "foot"),
    "shoulder": ("uparm", "upperarm", "arm", "shldr", "humerus", "shoulder"),
    "elbow": ("forearm", "lowarm", "lowerarm", "radius", "elbow"),
    "wrist": ("hand", "wrist"),
}
_T_POSE_JUMP_LEGS = 0.2
_FLAT_FOOT_DEG = (8, 45)
"""How steeply the line from ankle to toes falls in a standing foot, across rigs."""
_MAX_JOINT_DISTANCE_LEGS = 10
_MAX_TRAVEL_M = 200


def retarget_motion(bvh: Bvh, body: Body) -> Array:
    """Return the motion at 30 frames a second, scaled to `body`, on a floor at height zero."""
    limbs = {
        (side, name): _find_joint_index(bvh, side, name)
        for side in SIDES
        for name in _JOINT_ALIASES
    }
    head = _find_joint_index(bvh, None, "head")
    source = np.zeros((len(bvh.values), len(Landmark), 3))
    for (side, name), index in limbs.items():
        source[:, get_landmark(side, name)] = bvh.compute_joint_transform(index)[0]
    for side in SIDES:
        source[:, get_landmark(side, "foot_index")] = _compute_toe_position(
            bvh, limbs[side, "ankle"], source
        )
    source[:, Landmark.NOSE], head_orientation = bvh.compute_joint_transform(head)
    leg_length = _compute_leg_length(bvh, source)
    to_room = _compute_y_up_rotation(bvh, head, source)
    first_frame = _find_first_motion_frame(source / leg_length)

    motion = _resample_to_fps(
        source[first_frame:] @ to_room.T * (body.leg_m / leg_length), bvh.frame_time_s
    )
    hips = compute_midpoint(motion, "hip")
    joints = [Landmark.NOSE, *(get_landmark(side, name) for side, name in limbs)]
    if (
        np.abs(motion[:, joints] - hips[:, None]).max() > _MAX_JOINT_DISTANCE_LEGS * body.leg_m
        or np.ptp(hips, axis=0).max() > _MAX_TRAVEL_M
    ):
        raise StimloopError(
            f"{bvh.path} does not move like a person: a joint is far from the rest, or the body "
            f"travels over {_MAX_TRAVEL_M} m. Check its offsets and positions."
        )
    _fit_head(
        motion, _resample_to_fps(to_room @ head_orientation[first_frame:], bvh.frame_time_s), body
    )
    for side in SIDES:
        anatomy.set_hand_landmarks(motion, side, compute_facing_direction(motion), body)
        _fit_foot(motion, side, body)
    motion[..., 1] -= _estimate_floor_height(motion)[:, None] - anatomy.SOLE_HEIGHT * body.height_m
    return motion


def compute_facing_direction(motion: Array) -> Array:
    """Return the horizontal direction in which the hips and shoulders face."""
    return normalize_vectors(
        np.cross(
            _compute_lateral_direction(motion, "hip")
            + _compute_lateral_direction(motion, "shoulder"),
            anatomy.UP,
        )
    )


def _compute_lateral_direction(motion: Array, name: str) -> Array:
    return normalize_vectors(
        motion[:, get_landmark("left", name)] - motion[:, get_landmark("right", name)]
    )


def _find_joint_index(bvh: Bvh, side: Side | None, part: str) -> int:
    """Matches LeftFoot, lFoot, foot_l, Foot.L, "Bip01 L Foot" and mixamorig:LeftFoot."""
    spellings: dict[str, int] = {}
    for index, joint in enumerate(bvh.joints):
        tokens = re.findall(r"[a-z]+|\d+", joint.name.lower())[-6:]
        for skipped in range(len(tokens)):
            spellings.setdefault("".join(tokens[skipped:]).removeprefix("mixamorig"), index)
    side_affixes = (side, side[0]) if side else ("",)
    for name in _JOINT_ALIASES.get(part, (part,)):
        for spelling in [
            joined for affix in side_affixes for joined in (affix + name, name + affix)
        ]:
            if spelling in spellings:
                return spellings[spelling]
    names = " or ".join(f"{side or ''}{name}" for name in _JOINT_ALIASES.get(part, (part,))[:2])
    raise StimloopError(
        f"{bvh.path} has no joint for the {f'{side} ' if side else ''}{part}. "
        f"The skeleton must be a humanoid's; name that joint {names}, in any case."
    )


def _compute_toe_position(bvh: Bvh, ankle: int, source: Array) -> Array:
    """Use the first joint below `ankle`. Without one, point the foot in the facing direction."""
    descendants = {ankle}
    for index, joint in enumerate(bvh.joints):
        if joint.parent in descendants:
            if any(joint.offset):
                return bvh.compute_joint_transform(index)[0]
            descendants.add(index)
    trunk = compute_midpoint(source, "shoulder") - compute_midpoint(source, "hip")
    return (
        bvh.compute_joint_transform(ankle)[0]
        + 0.3 * np.cross(_compute_lateral_direction(source, "hip"), trunk)
        - 0.1 * trunk
    )


def _compute_leg_length(bvh: Bvh, source: Array) -> float:
    leg = source[:, [get_landmark("left", name) for name in ("hip", "knee", "ankle")]]
    length = float(np.median(np.linalg.norm(np.diff(leg, axis=1), axis=-1).sum(axis=1)))
    if length < 1e-6:
        raise StimloopError(f"The legs in {bvh.path} have no length. Check their OFFSET lines.")
    return length


def _compute_y_up_rotation(bvh: Bvh, head: int, source: Array) -> Array:
    """BVH is y-up by convention, but Blender writes z-up. A y-up performer may be lying down."""
    at_rest = np.sum(
        [joint.offset for joint in bvh.get_joint_chain(head)[1:]] or [(0, 1, 0)], axis=0
    )
    moving = (compute_midpoint(source, "shoulder") - compute_midpoint(source, "ankle")).mean(axis=0)
    z_up = at_rest[2] > abs(at_rest[1]) and moving[2] > abs(moving[1])
    return anatomy.build_rotation(0, -np.pi / 2 * z_up)


def _find_first_motion_frame(source_legs: Array) -> int:
    """Skip the T-pose that converters often prepend and smoothing spreads over a few frames."""
    jumps = np.linalg.norm(np.diff(source_legs[:20], axis=0), axis=-1).max(axis=1)
    is_outlier = jumps > 3 * np.median(jumps)
    return int(is_outlier.argmin()) if jumps[0] > _T_POSE_JUMP_LEGS else 0


def _resample_to_fps(values: Array, frame_time_s: float) -> Array:
    last = len(values) - 1
    # The 0.05 margin keeps the last frame when the frame time is rounded, as in 0.0333333.
    source_positions = np.arange(max(2, int(last * frame_time_s * FPS + 1.05))) / FPS / frame_time_s
    before = np.minimum(source_positions.astype(int), last - 1)
    fraction = np.minimum(source_positions - before, 1)[:, None, None]
    return np.asarray(values[before] * (1 - fraction) + values[before + 1] * fraction)


def _fit_head(motion: Array, orientation: Array, body: Body) -> None:
    """Set the head landmarks, assuming that the head's mean orientation equals the trunk's."""
    neck = compute_midpoint(motion, "shoulder")
    trunk = build_orientation(
        _compute_lateral_direction(motion, "shoulder"), neck - compute_midpoint(motion, "hip")
    )
    head = orientation @ np.einsum("nji,njk->ik", orientation, trunk)
    head = build_orientation(head[:, :, 0], head[:, :, 1])
    toward = motion[:, Landmark.NOSE] - neck + 0.06 * body.height_m * head[:, :, 1]
    anatomy.set_head_landmarks(
        motion, neck + normalize_vectors(toward) * anatomy.NECK * body.height_m, head, body
    )


def _fit_foot(motion: Array, side: Side, body: Body) -> None:
    ankle = motion[:, get_landmark(side, "ankle")].copy()
    foot_direction = normalize_vectors(motion[:, get_landmark(side, "foot_index")] - ankle)
    left = normalize_vectors(
        np.cross(motion[:, get_landmark(side, "knee")] - ankle, foot_direction)
    )
    planted = ankle[:, 1] <= np.quantile(ankle[:, 1], 0.4) + 0.005
    pitch = np.clip(np.arcsin(-np.median(foot_direction[planted, 1])), *np.radians(_FLAT_FOOT_DEG))
    orientation = build_orientation(left, np.cross(foot_direction, left)) @ anatomy.build_rotation(
        0, -pitch
    )
    anatomy.set_foot_landmarks(motion, side, ankle, orientation, body)


def _estimate_floor_height(motion: Array) -> Array:
    """Return the floor height under the performer per frame. Capture floors are often tilted."""
    lowest = motion[:, Landmark.LEFT_HEEL :, 1].min(axis=1)
    positions = compute_midpoint(motion, "ankle")[:, ::2]
    positions = positions - positions.mean(axis=0)
    # The ridge term leaves the floor level along any direction with under a metre of travel.
    slope = np.linalg.solve(
        positions.T @ positions + 0.3 * len(positions) * np.eye(2), positions.T @ lowest
    )
    tilt = positions @ np.clip(slope, -0.02, 0.02)
    return np.asarray(tilt + np.quantile(lowest - tilt, 0.3))
