"""A mock of `cv2.VideoCapture` that plays a simulated patient or a video in real time."""

import time
from pathlib import Path

import cv2

from stimloop.simulator.options import Options
from stimloop.simulator.patient import build_patient_scene
from stimloop_capture.video.video_file import VideoFile
from stimloop_core.running.clock import monotonic


def build_scene():
    options = Options(seconds=16, opening_good=2, good_between=1, fault_rate=1)
    return build_patient_scene("tango-backward-step", 1, options)


def install_mock_camera(source, log_path):
    """`source` is a video's path or `patient`. It plays once, and then the camera disconnects.

    `log_path` gets two lines: the monotonic time at the first frame, and after the last.
    """
    if source == "patient":
        frames = build_scene().render_frames()
    else:
        frames = ((frame.t, frame.to_rgb()) for frame in VideoFile(source))

    class MockCamera:
        started_at = None
        ended = False

        def __init__(self, *_):
            self._rgb = None

        def isOpened(self):
            return not MockCamera.ended

        def get(self, _):
            return 0

        def set(self, *_):
            return False

        def grab(self):
            for t, self._rgb in frames:
                if MockCamera.started_at is None:
                    MockCamera.started_at = monotonic() - t
                    Path(log_path).write_text(f"{MockCamera.started_at}\n")
                time.sleep(max(0, MockCamera.started_at + t - monotonic()))
                return True
            MockCamera.ended = True
            Path(log_path).write_text(f"{MockCamera.started_at}\n{monotonic()}\n")
            return False

        def retrieve(self):
            return True, cv2.cvtColor(self._rgb, cv2.COLOR_RGB2BGR)

        def release(self):
            pass

    cv2.VideoCapture = MockCamera
