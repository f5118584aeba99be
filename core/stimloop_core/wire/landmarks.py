"""BlazePose's 33 landmarks. Left and right are the person's own."""

from enum import IntEnum
from itertools import pairwise


class Landmark(IntEnum):
    NOSE = 0
    LEFT_EYE_INNER = 1
    LEFT_EYE = 2
    LEFT_EYE_OUTER = 3
    RIGHT_EYE_INNER = 4
    RIGHT_EYE = 5
    RIGHT_EYE_OUTER = 6
    LEFT_EAR = 7
    RIGHT_EAR = 8
    MOUTH_LEFT = 9
    MOUTH_RIGHT = 10
    LEFT_SHOULDER = 11
    RIGHT_SHOULDER = 12
    LEFT_ELBOW = 13
    RIGHT_ELBOW = 14
    LEFT_WRIST = 15
    RIGHT_WRIST = 16
    LEFT_PINKY = 17
    RIGHT_PINKY = 18
    LEFT_INDEX = 19
    RIGHT_INDEX = 20
    LEFT_THUMB = 21
    RIGHT_THUMB = 22
    LEFT_HIP = 23
    RIGHT_HIP = 24
    LEFT_KNEE = 25
    RIGHT_KNEE = 26
    LEFT_ANKLE = 27
    RIGHT_ANKLE = 28
    LEFT_HEEL = 29
    RIGHT_HEEL = 30
    LEFT_FOOT_INDEX = 31
    RIGHT_FOOT_INDEX = 32


_OPPOSITE_SIDES = {"LEFT": "RIGHT", "RIGHT": "LEFT"}
OPPOSITE_LANDMARKS = [
    int(Landmark["_".join(_OPPOSITE_SIDES.get(word, word) for word in landmark.name.split("_"))])
    for landmark in Landmark
]
"""For each landmark, the index of its counterpart on the other side of the body."""


def _build_bilateral_bones(*chains: str) -> list[tuple[Landmark, Landmark]]:
    return [
        (Landmark[f"{side}_{a}"], Landmark[f"{side}_{b}"])
        for side in ("LEFT", "RIGHT")
        for chain in chains
        for a, b in pairwise(chain.split())
    ]


BONES = (
    (Landmark.LEFT_SHOULDER, Landmark.RIGHT_SHOULDER),
    (Landmark.LEFT_HIP, Landmark.RIGHT_HIP),
    *_build_bilateral_bones(
        "SHOULDER ELBOW WRIST", "SHOULDER HIP KNEE ANKLE HEEL FOOT_INDEX ANKLE"
    ),
)
"""The landmark pairs that are joined when a skeleton is drawn."""
