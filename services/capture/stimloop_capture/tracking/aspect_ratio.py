"""Detects a squeezed or stretched image, by whether the network sees the body better corrected.

A distortion milder than a factor of 2 may go undetected. The `mediapipe` engine has no heatmaps,
and never reports one.
"""

import math
from itertools import cycle

import numpy as np

from stimloop_capture.engines.pose import Engine, Region
from stimloop_capture.tracking.detection import FEET, TRUNK, Detection
from stimloop_capture.tracking.person_search import refine_detection
from stimloop_capture.tracking.person_tracker import PersonTracker
from stimloop_capture.tracking.visibility import are_feet_in_frame
from stimloop_capture.video.frames import Frame

_PROBE_INTERVAL_S = 2.0
_MAX_PROBE_INTERVAL_S = 32.0
"""The interval doubles up to this while probes find the aspect ratio correct."""
_MAX_DEFERRAL_S = 0.2
"""How long a probe waits for a frame that needs no inference of its own."""
_STRETCH_FACTORS = (2.0, 0.5)
_MIN_CLEAR_PEAK, _MIN_PEAK_GAIN = 0.7, 0.05
"""Mean heatmap peaks. Stretching a correct image lowers them by 0.04 to 0.3."""
_GAIN_PER_SHORTFALL = 2.0
_MIN_FRONTAL_WIDTH, _MAX_FRONTAL_WIDTH = 0.55, 0.9
"""The shoulders' width over the trunk's length, in a correct image."""
_PEAK_LANDMARKS = np.concatenate([TRUNK, FEET[:, 0]])


class AspectRatioChecker:
    """Probes periodically, until a clear body shows that the aspect ratio is correct."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._next_probe_t = -math.inf
        self._next_search_t: float | None = None
        self._search_factors = cycle(_STRETCH_FACTORS)
        self._probe_interval_s = _PROBE_INTERVAL_S
        self._probe: tuple[Frame, Detection] | None = None
        self._stretched_peaks: list[float] = []
        self.is_distorted = False

    def check_frame(self, frame: Frame, detection: Detection | None, is_inferred: bool) -> None:
        """Update `is_distorted`. A probe is spread over later frames, one stretch factor each."""
        if self._next_search_t is None:
            self._next_search_t = frame.t + _PROBE_INTERVAL_S
        if self._probe:
            if not is_inferred or frame.t - self._probe[0].t > _MAX_DEFERRAL_S:
                self._continue_probe(*self._probe)
        elif frame.t < self._next_probe_t or not is_inferred:
            return
        elif detection is None:
            if not self.is_distorted and frame.t >= self._next_search_t:
                self._next_search_t = frame.t + _PROBE_INTERVAL_S
                self._search_stretched(frame, next(self._search_factors))
        elif detection.pose.heatmap_peaks is not None and (
            self.is_distorted or are_feet_in_frame(detection, frame)
        ):
            self._probe, self._stretched_peaks = (frame, detection), []

    def _continue_probe(self, frame: Frame, detection: Detection) -> None:
        peaks = self._stretched_peaks
        factor = _STRETCH_FACTORS[len(peaks)]
        stretched = self._refine_stretched(frame, detection.pose.region, factor)
        # Stretching also sharpens a body that another overlaps, but distorts its proportions.
        is_plausible = stretched and _is_plausible_correction(detection, stretched, factor)
        peaks.append(_compute_mean_peak(stretched) if is_plausible else 0.0)
        if len(peaks) < len(_STRETCH_FACTORS):
            return
        self._probe, self._next_probe_t = None, frame.t + _PROBE_INTERVAL_S
        peak = _compute_mean_peak(detection)
        if _is_clearer(max(peaks), peak):
            self.is_distorted = True
        elif max(peaks) < peak:
            self.is_distorted = False
            is_conclusive = peak >= _MIN_CLEAR_PEAK
            self._next_probe_t = math.inf if is_conclusive else frame.t + self._probe_interval_s
            self._probe_interval_s = min(2 * self._probe_interval_s, _MAX_PROBE_INTERVAL_S)

    def _search_stretched(self, frame: Frame, factor: float) -> None:
        stretched_frame = _stretch_frame(frame, factor)
        if detection := PersonTracker(self._engine).track_person(stretched_frame):
            original = self._refine_stretched(stretched_frame, detection.pose.region, 1 / factor)
            self.is_distorted = _is_clearer(
                _compute_mean_peak(detection), _compute_mean_peak(original)
            ) and (not original or _is_plausible_correction(original, detection, factor))

    def _refine_stretched(self, frame: Frame, region: Region, factor: float) -> Detection | None:
        stretched_region = Region(region.hips * [factor, 1], region.crown * [factor, 1])
        return refine_detection(self._engine, stretched_region, _stretch_frame(frame, factor))


def _stretch_frame(frame: Frame, factor: float) -> Frame:
    return frame.apply_transform(np.diag([factor, 1.0]))


def _is_plausible_correction(original: Detection, stretched: Detection, factor: float) -> bool:
    if factor > 1:
        return _measure_shoulder_width(stretched) < _MAX_FRONTAL_WIDTH
    return not _MIN_FRONTAL_WIDTH < _measure_shoulder_width(original) < _MAX_FRONTAL_WIDTH


def _measure_shoulder_width(detection: Detection) -> float:
    shoulders, hips = detection.pose.points[TRUNK, :2].reshape(2, 2, 2)
    return math.dist(*shoulders) / max(math.dist(shoulders.mean(axis=0), hips.mean(axis=0)), 1.0)


def _is_clearer(peak: float, other_peak: float) -> bool:
    """A `peak` below `_MIN_CLEAR_PEAK` needs a larger gain, as after a partial correction."""
    shortfall = max(0.0, _MIN_CLEAR_PEAK - peak)
    return peak - other_peak >= _MIN_PEAK_GAIN + _GAIN_PER_SHORTFALL * shortfall


def _compute_mean_peak(detection: Detection | None) -> float:
    if detection is None or detection.pose.heatmap_peaks is None:
        return 0.0
    return float(detection.pose.heatmap_peaks[_PEAK_LANDMARKS].mean())
