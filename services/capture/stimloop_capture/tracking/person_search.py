"""Detects everyone in a frame, and ranks them by prominence or by distance from a point."""

import math
from collections.abc import Sequence
from itertools import islice

import numpy as np

from stimloop_capture.engines.pose import Engine, Region
from stimloop_capture.tracking.detection import Detection
from stimloop_capture.tracking.visibility import is_confident_detection, is_trunk_visible
from stimloop_capture.video.frames import Frame

_MAX_CANDIDATES = 5
_HALF_WEIGHT_OFFSET = 0.15
"""The offset from the centre, as a fraction of the width, that halves the prominence."""
_MAX_CENTRAL_OFFSET = 0.1
_FULL_FRAME_RADIUS = 0.55
"""The hip-to-crown distance, as a fraction of the height, of a body that fills the frame."""
_CENTRAL_TIE_RATIO, _OFF_CENTRE_TIE_RATIO = 0.85, 0.25
"""With a runner-up this prominent, nobody is chosen: either might be the helper."""
_MAX_SELECTION_DISTANCE_M, _MIN_SELECTION_MARGIN_M = 0.35, 0.15
"""How near the selected point the hips must be, and by how much nearer than anyone else's."""


def detect_candidates(
    engine: Engine, frame: Frame, excluded: Region | None = None
) -> list[Detection]:
    """Return the people in `frame`, the most prominent first, without the one in `excluded`."""
    regions = [
        region
        for tile in _build_search_tiles(frame)
        for region in engine.detect_people(frame, tile)
    ]
    regions.sort(key=lambda region: -_compute_prominence(region, frame))
    candidates: list[Detection] = []

    def is_new(region: Region) -> bool:
        known = [excluded, *(other.pose.region for other in candidates)]
        return not any(other and _is_same_body(region, other) for other in known)

    # Tiles overlap, so a person with a bad region from one tile is retried from another.
    for region in islice(filter(is_new, regions), _MAX_CANDIDATES):
        detection = refine_detection(engine, region, frame)
        if detection and is_confident_detection(detection) and is_new(detection.pose.region):
            candidates.append(detection)
    return sorted(candidates, key=lambda match: -_compute_prominence(match.pose.region, frame))


def select_most_prominent(candidates: Sequence[Detection], frame: Frame) -> Detection | None:
    """Return the first of `candidates`, unless it is tied with the second."""
    regions = [candidate.pose.region for candidate in candidates]
    is_tied = len(regions) > 1 and _is_tied(regions[0], regions[1], frame)
    return candidates[0] if candidates and not is_tied else None


def select_nearest(candidates: Sequence[Detection], point: tuple[float, float]) -> Detection | None:
    """Return the candidate whose hips are at `point`, in pixels, unless that is unclear."""
    distances_m = [math.dist(match.pose.hips, point) / match.px_per_m for match in candidates]
    nearest_m, second_m, *_ = sorted([*distances_m, math.inf, math.inf])
    if nearest_m > min(_MAX_SELECTION_DISTANCE_M, second_m - _MIN_SELECTION_MARGIN_M):
        return None
    return candidates[distances_m.index(nearest_m)] if candidates else None


def refine_detection(engine: Engine, region: Region, frame: Frame) -> Detection | None:
    """Estimate the pose twice, because the detector's region is imprecise.

    Callers compare the heatmap peaks with thresholds, which were set on full-width crops.
    """
    coarse_pose = engine.estimate_pose(frame, region.with_full_width())
    pose = coarse_pose and engine.estimate_pose(frame, coarse_pose.region.with_full_width())
    detection = Detection.from_pose(pose, frame) if pose else None
    return detection if detection and is_trunk_visible(detection) else None


def _build_search_tiles(frame: Frame) -> list[Region]:
    """Return the whole frame and smaller tiles: at 224 pixels a distant face is undetectable."""
    size = np.array([frame.width, frame.height], float)
    centre, short_side = size / 2, size.min()
    tiles = [Region.from_square(centre, size.max()), Region.from_square(centre, short_side * 0.6)]
    if size.max() > short_side * 1.2:
        tiles += [
            Region.from_square(centre + direction * (size - short_side) / 2, short_side)
            for direction in (0, -1, 1)
        ]
    return tiles


def _is_same_body(region: Region, other: Region) -> bool:
    distance_px = min(math.dist(region.crown, other.crown), math.dist(region.hips, other.hips))
    return distance_px < other.radius_px / 4


def _compute_centre_offset(region: Region, frame: Frame) -> float:
    return float(abs(region.hips[0] / frame.width - 0.5))


def _compute_prominence(region: Region, frame: Frame) -> float:
    size = region.radius_px / (_FULL_FRAME_RADIUS * frame.height)
    # A person far too near to fit in the frame is probably operating the computer.
    return min(size, size**-2) / (
        1 + (_compute_centre_offset(region, frame) / _HALF_WEIGHT_OFFSET) ** 2
    )


def _is_tied(best: Region, runner_up: Region, frame: Frame) -> bool:
    tie_ratio = (
        _CENTRAL_TIE_RATIO
        if _compute_centre_offset(best, frame) < _MAX_CENTRAL_OFFSET
        else _OFF_CENTRE_TIE_RATIO
    )
    return _compute_prominence(runner_up, frame) > tie_ratio * _compute_prominence(best, frame)
