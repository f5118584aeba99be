"""Advice on placing the camera, for a body that is tracked but could be framed better."""

import math

from stimloop_core.wire.landmarks import Landmark
from stimloop_core.wire.messages import PoseSample

EDGE_MARGIN = 0.12
"""A fraction of the image width. Nearer the edge, an outstretched arm leaves the image."""
MIN_TORSO_LENGTH = 0.09
"""A fraction of the image's shorter side. A standing body then spans under a third of it."""


def get_framing_advice(sample: PoseSample | None) -> str:
    if not (sample and sample.points):
        return ""
    points = sample.points

    def compute_midpoint(joint: str) -> tuple[float, float]:
        left, right = (points[Landmark[f"{side}_{joint}"]] for side in ("LEFT", "RIGHT"))
        return (left[0] + right[0]) / 2, (left[1] + right[1]) / 2

    hips = compute_midpoint("HIP")
    if compute_midpoint("EAR")[1] < 0:
        return "The head is out of the picture. Tilt the camera up, or move it back."
    if not EDGE_MARGIN * sample.width < hips[0] < (1 - EDGE_MARGIN) * sample.width:
        return "The patient is at the picture's edge. Turn the camera towards them."
    if math.dist(compute_midpoint("SHOULDER"), hips) < MIN_TORSO_LENGTH * min(
        sample.width, sample.height
    ):
        return "The patient is small in the picture. Move the camera closer."
    return ""
