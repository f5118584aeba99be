"""The tracked person's position and appearance, and the matching of detections to them.

The thresholds exceed all but the rarest changes within one person in a few public clips and
rendered patients.
"""

import math

import numpy as np

from stimloop_capture.tracking.detection import Detection
from stimloop_capture.tracking.roi_smoothing import RegionSmoother
from stimloop_capture.tracking.visibility import are_feet_visible, is_trunk_clear
from stimloop_capture.video.frames import Floats

_JITTER_M, _SPEED_M_S, _MAX_SHIFT_M = 0.15, 2.0, 0.9
"""The maximum hip displacement since the last detection: jitter plus speed × time, capped."""
_SIZE_JITTER, _SIZE_RATE_PER_S, _MAX_SIZE_CHANGE = 0.12, 0.5, 0.3
"""The same for the logarithm of size. Walking 1 m/s at 2 m from the camera changes it 0.5/s."""
_MAX_TRUNK_COLOUR_DISTANCE, _MAX_LEG_COLOUR_DISTANCE = 0.45, 0.6
"""Changes in the logarithm of any colour channel."""
_TEMPLATE_INTERVAL_S, _MAX_TEMPLATES = 0.19, 50
"""No longer than the interval between inferences of a still person, which would double it."""


class Person:
    def __init__(self, first_detection: Detection) -> None:
        # From source time, which only rises in a session, so a restart cannot reuse an id.
        self.id = round(first_detection.t * 1000)
        self.last_detection = self._last_clear_detection = first_detection
        self.region_smoother = RegionSmoother(first_detection.t, first_detection.pose.region)
        # Several colour templates, because lighting and folds change as the person moves.
        self._trunk_colours, self._leg_colours = np.empty((0, 2, 3)), np.empty((0, 4, 3))
        self._first_trunk_colours = first_detection.colours[:2]
        self._next_template_t = first_detection.t
        self.add_detection(first_detection)

    def add_detection(self, detection: Detection) -> None:
        self.last_detection = detection
        if is_trunk_clear(detection):
            self._last_clear_detection = detection
        self.region_smoother.update_region(detection.t, detection.pose.region)
        if detection.t >= self._next_template_t and self._is_one_person(detection):
            self._next_template_t = detection.t + _TEMPLATE_INTERVAL_S
            self._trunk_colours = np.concatenate(
                [self._trunk_colours, detection.colours[None, :2]]
            )[-_MAX_TEMPLATES:]
            if are_feet_visible(detection):
                self._leg_colours = np.concatenate(
                    [self._leg_colours, detection.colours[None, 2:]]
                )[-_MAX_TEMPLATES:]

    def _is_one_person(self, detection: Detection) -> bool:
        """A skeleton that straddles two people would add the other's colours to the templates."""
        if not len(self._trunk_colours) or is_trunk_clear(detection):
            return True
        distances = _compute_colour_distances(self._trunk_colours, detection.colours[:2])
        return bool(distances.min(axis=0).max() <= _MAX_TRUNK_COLOUR_DISTANCE)

    def matches_detection(self, detection: Detection) -> bool:
        gap_s = detection.t - self.last_detection.t
        # A skeleton that straddles two people has the size of neither.
        size_references = self.last_detection, self._last_clear_detection
        return (
            detection.measure_distance_m(self.last_detection)
            <= min(_JITTER_M + _SPEED_M_S * gap_s, _MAX_SHIFT_M)
            and any(_matches_size(detection, reference) for reference in size_references)
            and self.matches_appearance(detection)
        )

    def measure_colour_drift(self, detection: Detection) -> float:
        """Return how far the trunk's colour is from the track's first, which no template hides."""
        return float(np.abs(detection.colours[:2] - self._first_trunk_colours).max(axis=1).min())

    def matches_appearance(self, detection: Detection) -> bool:
        # An arm may cover the chest or the belly, and hands the thighs: one part need match.
        if (
            _compute_colour_distances(self._trunk_colours, detection.colours[:2]).min()
            > _MAX_TRUNK_COLOUR_DISTANCE
        ):
            return False
        if not len(self._leg_colours) or not are_feet_visible(detection):
            return True
        thighs_and_shins = _compute_colour_distances(
            self._leg_colours, detection.colours[2:]
        ).reshape(-1, 2, 2)
        leg_distances = thighs_and_shins.min(axis=(0, 1))
        return bool(leg_distances.max() <= _MAX_LEG_COLOUR_DISTANCE)


def _matches_size(detection: Detection, earlier: Detection) -> bool:
    max_change = min(_SIZE_JITTER + _SIZE_RATE_PER_S * (detection.t - earlier.t), _MAX_SIZE_CHANGE)
    return abs(math.log(detection.px_per_m / earlier.px_per_m)) <= max_change


def _compute_colour_distances(templates: Floats, colours: Floats) -> Floats:
    """Return the largest channel difference, with shape (templates, body parts)."""
    return np.asarray(np.abs(templates - colours).max(axis=2))
