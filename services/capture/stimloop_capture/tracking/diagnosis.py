"""Names the cause of poor tracking: a dark image or a distant person."""

import math

from stimloop_capture.tracking.detection import Detection
from stimloop_capture.tracking.visibility import are_feet_in_frame
from stimloop_capture.video.frames import Frame
from stimloop_core.wire.messages import Tracking

_MIN_FAILURE_S = 0.5
"""A shorter failure keeps its own state, which the features service may pass over."""
_DARK_MEAN_LEVEL = 25
_MIN_PX_PER_M, _MIN_PX_PER_M_IF_FAILING = 30, 60
"""Standing bodies about 50 and 100 pixels tall."""


class FailureDiagnoser:
    def __init__(self) -> None:
        self._failure_start_t = math.inf

    def refine_state(
        self, tracking: Tracking, frame: Frame, detection: Detection | None
    ) -> Tracking:
        """Return the state that names the cause of `tracking`, or `tracking` itself."""
        if detection and detection.px_per_m < _MIN_PX_PER_M:
            return Tracking.TOO_FAR
        # Feet outside the image need no other explanation, and seated exercises do without them.
        if tracking is Tracking.OK or (detection and not are_feet_in_frame(detection, frame)):
            self._failure_start_t = math.inf
            return tracking
        self._failure_start_t = min(self._failure_start_t, frame.t)
        if frame.t - self._failure_start_t < _MIN_FAILURE_S:
            return tracking
        if frame.to_rgb((16, 16)).mean() < _DARK_MEAN_LEVEL:
            return Tracking.TOO_DARK
        if detection and detection.px_per_m < _MIN_PX_PER_M_IF_FAILING:
            return Tracking.TOO_FAR
        return tracking
