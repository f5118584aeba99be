"""The `mediapipe` package: the reference for agreement and speed."""

import numpy as np

from stimloop_capture.engines.pose import HIPS, SHOULDERS, Pose, Region
from stimloop_capture.engines.stderr_suppression import suppress_stderr
from stimloop_capture.video.frames import Frame, Pixels
from stimloop_core.errors import StimloopError

_RADIUS_TORSOS = 1.8
"""Distance from the hips to the point above the head, which this engine does not expose."""


class MediaPipeEngine:
    """MediaPipe selects the person to track itself, so the region arguments are ignored."""

    def __init__(self) -> None:
        try:
            from mediapipe.python.solutions import pose
        except ImportError:
            raise StimloopError(
                "The mediapipe engine is not installed. Install stimloop[mediapipe] on Python 3.11 "
                "or 3.12, or use the litert engine."
            ) from None
        with suppress_stderr():
            self._graph = pose.Pose(model_complexity=1, smooth_landmarks=False)
            self._graph.process(np.zeros((64, 64, 3), np.uint8))

    def detect_people(self, frame: Frame, search_region: Region) -> list[Region]:
        return [search_region]

    def estimate_pose(self, frame: Frame, region: Region) -> Pose | None:
        return self.process_image(frame.to_rgb())

    def process_image(self, rgb: Pixels) -> Pose | None:
        height, width = rgb.shape[:2]
        result = self._graph.process(rgb)
        if result.pose_landmarks is None:
            return None
        landmarks = np.array(
            [(p.x, p.y, p.z, p.visibility) for p in result.pose_landmarks.landmark]
        )
        points = landmarks[:, :3] * [width, height, width]
        hips, shoulders = points[HIPS, :2].mean(axis=0), points[SHOULDERS, :2].mean(axis=0)
        return Pose(
            points=points,
            visibility=landmarks[:, 3],
            world=np.array([(p.x, p.y, p.z) for p in result.pose_world_landmarks.landmark]),
            region=Region(hips, hips + (shoulders - hips) * _RADIUS_TORSOS),
        )
