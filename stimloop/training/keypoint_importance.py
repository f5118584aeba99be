"""Maps feature importance to body keypoints, and holds the heat map's keypoint coordinates."""

from collections import defaultdict
from collections.abc import Mapping

from stimloop_core.exercises.measures import SIDES
from stimloop_core.models.window_features import get_feature_keypoints

_LEFT_POSITIONS = {  # A person facing the reader, with the head drawn large.
    "{}_eye_inner": (3, 176),
    "{}_eye": (7, 177),
    "{}_eye_outer": (11, 176),
    "{}_ear": (16, 170),
    "mouth_{}": (4, 160),
    "{}_shoulder": (20, 145),
    "{}_elbow": (31, 118),
    "{}_wrist": (39, 94),
    "{}_pinky": (47, 85),
    "{}_index": (41, 82),
    "{}_thumb": (34, 86),
    "{}_hip": (11, 93),
    "{}_knee": (13, 53),
    "{}_ankle": (14, 14),
    "{}_heel": (10, 4),
    "{}_foot_index": (24, 1),
}
KEYPOINT_POSITIONS = {"nose": (0, 168)} | {
    name.format(side): (sign * x, y)
    for side, sign in zip(SIDES, (1, -1), strict=True)
    for name, (x, y) in _LEFT_POSITIONS.items()
}
SKELETON_CHAINS = [
    ("left_shoulder", "right_shoulder"),
    ("left_hip", "right_hip"),
    *(
        tuple(f"{side}_{joint}" for joint in chain.split())
        for side in SIDES
        for chain in ("shoulder elbow wrist", "shoulder hip knee ankle heel foot_index ankle")
    ),
]
_FEET = "ankle heel foot_index"
_JOINTS_BY_MEASURE_PREFIX = {
    **dict.fromkeys(("foot", "veer", "weight", "reaches", "slip", "pace"), _FEET),
    **dict.fromkeys(("facing", "turn", "body", "shoulder", "neck"), "shoulder"),
    **dict.fromkeys(("trunk", "bow", "sat", "seated", "approach", "distance"), "shoulder hip"),
    **dict.fromkeys(("hand", "arm"), "wrist"),
    **dict.fromkeys(("head", "face", "nose"), "nose ear"),
    **dict.fromkeys(("hip", "leg", "pelvis"), "hip ankle"),
    "heading": "shoulder hip",
    "knee": "hip knee ankle",
    **dict.fromkeys(("mid", "travel"), "hip"),
    "step": f"shoulder {_FEET}",
    "lean": "nose ear shoulder elbow wrist",
}
"""Keyed by the first word of a measure's name. Measures such as duration have no keypoint."""


def sum_importance_by_keypoint(ranking: Mapping[str, float]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for feature, importance in ranking.items():
        points = [
            point
            for name in get_feature_keypoints(feature) or [feature]
            for point in _resolve_keypoints(name)
        ]
        for point in points:
            totals[point] += importance / len(points)
    return totals


def _resolve_keypoints(name: str) -> list[str]:
    name = name.partition(".")[0].removesuffix("_angle").removesuffix("_plumb")
    if name in KEYPOINT_POSITIONS:
        return [name]
    joints = _JOINTS_BY_MEASURE_PREFIX.get(name.partition("_")[0], "").split()
    return [point for point in KEYPOINT_POSITIONS if point.split("_", 1)[-1] in joints]
