"""MediaPipe's two BlazePose networks, run directly on LiteRT."""

import math
from pathlib import Path

import numpy as np

from stimloop_capture.engines.landmarker import CROP_PX, load_landmarker
from stimloop_capture.engines.network import Network
from stimloop_capture.engines.pose import Pose, Region
from stimloop_capture.engines.weights import DETECTOR, ensure_weights
from stimloop_capture.video.frames import Floats, Frame, build_translation_matrix
from stimloop_core.wire.landmarks import Landmark

# Sizes and thresholds are those of MediaPipe's own pose graph.
_DETECTOR_PX, _HEATMAP_PX = 224, 64
_ANCHOR_GRIDS = ((28, 2), (14, 2), (7, 6))
"""For each grid: cells per side, and anchors per cell."""
_MIN_PROBABILITY = 0.5
_REFINING_WINDOW = np.arange(-3, 4)
_MIN_RADIUS_PX = 8
"""A region with a smaller radius contains no body."""
_LANDMARK_COUNT = len(Landmark)
_POINT_COUNT = _LANDMARK_COUNT + 2
"""The two auxiliary points after the landmarks define the next frame's region."""
_MARGIN_PX, _MIN_MARGIN_PX = 20, 10
"""Between the outermost landmark and the side of the network's image: the margin for the next
frame, and the least with which a result is accepted. A pixel is about 1 cm."""
_WIDTH_HYSTERESIS_PX = 8


def _sigmoid(logits: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))


class LiteRtEngine:
    """Stateless between calls, so equal frames give equal results."""

    def __init__(self, weights: Path | None) -> None:
        directory = ensure_weights(weights)
        self._detector = Network((directory / DETECTOR).read_bytes())
        self._landmarker = load_landmarker(directory)
        self._anchors = _DETECTOR_PX * np.array(
            [
                ((column + 0.5) / cells, (row + 0.5) / cells)
                for cells, anchor_count in _ANCHOR_GRIDS
                for row in range(cells)
                for column in range(cells)
                for _ in range(anchor_count)
            ]
        )

    def detect_people(self, frame: Frame, search_region: Region) -> list[Region]:
        to_frame = search_region.get_crop_to_frame(_DETECTOR_PX)
        rgb = frame.warp_rgb(to_frame, (_DETECTOR_PX, _DETECTOR_PX))
        frame_x, frame_y = (
            (np.arange(_DETECTOR_PX) + 0.5) * to_frame[0, 0] + to_frame[:2, 2:]
        ).round()
        rgb[:, (frame_x < 0) | (frame_x > frame.width)] = 0
        rgb[(frame_y < 0) | (frame_y > frame.height)] = 0
        outputs = self._detector.run_on_image(rgb, input_min=-1)
        probabilities = _sigmoid(outputs["Identity_1"][:, 0])
        anchor_indices = np.flatnonzero(probabilities > _MIN_PROBABILITY)
        # Each row: the face's centre, the face's size, the hips, the crown.
        rows = outputs["Identity"][anchor_indices, :8].reshape(-1, 4, 2).astype(float)
        rows[:, [0, 2, 3]] += self._anchors[anchor_indices, None]
        probabilities = probabilities[anchor_indices]
        regions = []
        while len(rows):
            face, size = rows[probabilities.argmax(), :2]
            is_same_face = (np.abs(rows[:, 0] - face) <= np.abs(size) * 0.6).all(axis=1)
            merged = np.average(rows[is_same_face, 2:], axis=0, weights=probabilities[is_same_face])
            regions.append(Region(*(merged @ to_frame[:2, :2].T + to_frame[:2, 2])))
            rows, probabilities = rows[~is_same_face], probabilities[~is_same_face]
        return regions

    def estimate_pose(self, frame: Frame, region: Region) -> Pose | None:
        to_frame = region.get_crop_to_frame(CROP_PX)
        width_px = self._select_width(region.width_fraction * CROP_PX)
        image_to_frame = to_frame @ build_translation_matrix((CROP_PX - width_px) / 2, 0)
        rgb = frame.warp_rgb(image_to_frame, (width_px, CROP_PX))
        outputs = self._landmarker.run_on_image(rgb)
        is_present = bool(outputs["Identity_1"][0] > _MIN_PROBABILITY)
        raw = outputs["Identity"].reshape(-1, 5)[:_POINT_COUNT].astype(float)
        body_width_px = 2 * float(np.abs(raw[:_LANDMARK_COUNT, 0] - CROP_PX / 2).max())
        if width_px < CROP_PX and not (
            is_present and body_width_px + 2 * _MIN_MARGIN_PX < width_px
        ):
            del outputs
            return self.estimate_pose(frame, region.with_full_width())
        if not is_present:
            return None
        in_crop, heatmap_peaks = _refine_points(raw[:, :2], outputs["Identity_3"])
        # With hysteresis, since each change of width would add jitter.
        required_px = body_width_px + 2 * _MARGIN_PX
        next_width_px = min(
            max(width_px, self._select_width(required_px)),
            self._select_width(required_px + _WIDTH_HYSTERESIS_PX),
        )
        linear = to_frame[:2, :2].T
        scale = math.hypot(*linear[0])
        points = np.column_stack([in_crop @ linear + to_frame[:2, 2], raw[:, 2] * scale])
        world = outputs["Identity_4"].reshape(-1, 3)[:_LANDMARK_COUNT].astype(float)
        world[:, :2] = world[:, :2] @ (linear / scale)
        if math.dist(*in_crop[_LANDMARK_COUNT:]) * scale < _MIN_RADIUS_PX:
            return None
        hips, crown = points[_LANDMARK_COUNT:, :2]
        return Pose(
            points=points[:_LANDMARK_COUNT],
            visibility=_sigmoid(raw[:_LANDMARK_COUNT, 3]),
            world=world,
            region=Region(hips, crown, next_width_px / CROP_PX),
            heatmap_peaks=heatmap_peaks[:_LANDMARK_COUNT],
            crop=(image_to_frame, rgb),
        )

    def _select_width(self, min_width_px: float) -> int:
        return next((px for px in self._landmarker.widths_px if px >= min_width_px), CROP_PX)


def _refine_points(points: Floats, heatmap: Floats) -> tuple[Floats, Floats]:
    """Return each point moved to its heatmap's local weighted mean, and each local peak."""
    cell_px = CROP_PX / _HEATMAP_PX
    cells = np.floor(points / cell_px).astype(int)[:, :, None] + _REFINING_WINDOW
    nearest = np.minimum(np.maximum(cells, 0), _HEATMAP_PX - 1)
    inside = cells == nearest
    channels = np.arange(len(points))[:, None, None]
    activations = _sigmoid(heatmap[nearest[:, 1, :, None], nearest[:, 0, None, :], channels])
    activations *= inside[:, 1, :, None] & inside[:, 0, None, :]
    peaks = activations.max(axis=(1, 2))
    margins = np.stack([activations.sum(axis=1), activations.sum(axis=2)], axis=1)
    means = (margins * cells).sum(axis=2) / (margins.sum(axis=2) + 1e-9) * cell_px
    return np.where(peaks[:, None] > _MIN_PROBABILITY, means, points), peaks
