"""Measures how far each edge of a keyframe has moved along its normal in a later image.

Edges, not corners: a plain clinic room may show only a skirting board and a rail.
"""

import cv2
import numpy as np

from stimloop_capture.video.frames import Floats, Pixels

_CELL_PX = 12
"""Each grid cell contributes at most one edge point, so that no object dominates."""
_TEMPLATE_RADIUS_PX, _SEARCH_RADIUS_PX = 3, 5
_PROFILE_RADIUS_PX = _TEMPLATE_RADIUS_PX + _SEARCH_RADIUS_PX
_NORMAL_OFFSETS_PX = np.arange(-_PROFILE_RADIUS_PX, _PROFILE_RADIUS_PX + 1, dtype=np.float32)
_TANGENT_OFFSETS_PX = np.array([-2, 0, 2], np.float32)
_BORDER_PX = 4
_MIN_GRADIENT, _MIN_SIGNAL_TO_NOISE = 1.2, 5.0
"""In 8-bit levels a pixel, and relative to the lower quartile of the image's gradients."""
_MAX_RELATIVE_ERROR = 0.3
"""A match's squared error, as a fraction of the template's energy."""
_SHIFT_PENALTY = 0.01
"""Added to the relative error per pixel of shift: of repeated edges, the nearest one matches."""
_SHIFTS_PX = np.arange(-_SEARCH_RADIUS_PX, _SEARCH_RADIUS_PX + 1)
_PENALTIES = (_SHIFT_PENALTY * abs(_SHIFTS_PX[:, None])).astype(np.float32)
_NEIGHBOURS = np.array([[-1], [0], [1]])
_WINDOW_INDICES = np.arange(2 * _TEMPLATE_RADIUS_PX)[:, None] + np.arange(len(_SHIFTS_PX))
_DARK_OFFSET = 24
"""Added before taking logarithms, so that noise in black areas is not amplified."""


class Keyframe:
    def __init__(self, image: Pixels, background_mask: Pixels) -> None:
        self.shape = image.shape
        self.background_area_px = cv2.countNonZero(background_mask)
        self._image = image
        self.points, self.normals = _select_edge_points(image, background_mask)
        """Both have shape (edges, 2)."""
        self._build_templates()

    def retain_edges(self, is_retained: Floats) -> None:
        self.points, self.normals = self.points[is_retained], self.normals[is_retained]
        self._build_templates()

    def _build_templates(self) -> None:
        if not len(self.points):
            return
        tangents = self.normals[:, ::-1] * np.array([-1, 1], np.float32)
        self._sample_map = (
            self.points
            + self.normals * _NORMAL_OFFSETS_PX[:, None, None]
            + tangents * _TANGENT_OFFSETS_PX[:, None, None, None]
        ).reshape(-1, len(self.points), 2)
        self._columns = np.arange(len(self.points))
        self._templates = self._sample_gradients(self._image)[:, _SEARCH_RADIUS_PX, None]
        self._energies = (self._templates**2).sum(axis=0) + 1e-9
        # The sub-pixel interpolation is biased at an asymmetric edge.
        self._offsets_px: Floats = np.zeros(len(self.points))
        self._offsets_px = np.nan_to_num(self.measure_shifts(self._image))

    def measure_shifts(self, image: Pixels) -> Floats:
        """Return each edge's shift along its normal in pixels, or NaN if it has no match."""
        if not len(self.points):
            return np.empty(0)
        differences = self._sample_gradients(image) - self._templates
        errors = (differences * differences).sum(axis=0) / self._energies
        best = (errors + _PENALTIES)[1:-1].argmin(axis=0) + 1
        before, lowest, after = errors[best + _NEIGHBOURS, self._columns]
        slopes = (before - after) / 2
        fractions = slopes / np.maximum(before - 2 * lowest + after, 1e-6)
        is_matched = (lowest - slopes * fractions / 2 < _MAX_RELATIVE_ERROR) & (abs(fractions) < 1)
        return np.where(is_matched, best - _SEARCH_RADIUS_PX + fractions - self._offsets_px, np.nan)

    def _sample_gradients(self, image: Pixels) -> Floats:
        """Return the log-intensity gradients along each normal: (window, shifts, edges)."""
        samples = cv2.remap(
            image, self._sample_map, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
        profiles = samples.reshape(len(_TANGENT_OFFSETS_PX), -1, len(self.points)).sum(
            axis=0, dtype=np.float32
        )
        # The logarithm removes flicker and exposure changes.
        levels = np.log(profiles + _DARK_OFFSET)
        return np.asarray((levels[1:] - levels[:-1])[_WINDOW_INDICES])


def _select_edge_points(image: Pixels, background_mask: Pixels) -> tuple[Floats, Floats]:
    """Return the position and unit normal of each grid cell's strongest edge."""
    smoothed = cv2.GaussianBlur(image.astype(np.float32), (5, 5), 1)
    gradient_x, gradient_y = (
        cv2.Sobel(smoothed, cv2.CV_32F, *order, scale=1 / 8) for order in ((1, 0), (0, 1))
    )
    magnitudes = cv2.magnitude(gradient_x, gradient_y)
    noise_level = float(np.quantile(magnitudes[::3, ::3], 0.25))
    height, width = image.shape
    row_count, column_count = -(-height // _CELL_PX), -(-width // _CELL_PX)
    padded = np.zeros((row_count * _CELL_PX, column_count * _CELL_PX), np.float32)
    interior = tuple(slice(_BORDER_PX, max(0, side - _BORDER_PX)) for side in image.shape)
    padded[interior] = (magnitudes * background_mask)[interior]
    blocks = padded.reshape(row_count, _CELL_PX, column_count, _CELL_PX).swapaxes(1, 2)
    cells = blocks.reshape(row_count, column_count, -1)
    threshold = max(_MIN_GRADIENT, _MIN_SIGNAL_TO_NOISE * noise_level)
    rows, columns = np.nonzero(cells.max(axis=2) > threshold)
    y, x = np.divmod(cells[rows, columns].argmax(axis=1), _CELL_PX)
    y, x = y + rows * _CELL_PX, x + columns * _CELL_PX
    normals = np.column_stack([gradient_x[y, x], gradient_y[y, x]]) / magnitudes[y, x, None]
    return np.column_stack([x, y]).astype(np.float32), normals
