"""A mock webcam on the simulated patient. It repeats its last frame while a flag file exists."""

import time
from itertools import islice
from pathlib import Path

import cv2

from stimloop.simulator import demo

FRAME_STEP = 2
"""Halves the frame rate, so that several stacks fit on two cores."""


def add_rest_after_each_lap(rest_s):
    """The patient then resumes without regard to any pulse that is still due."""

    class RestingSequencer(demo.StepSequencer):
        def add_next_attempt(self):
            if is_lap_complete := super().add_next_attempt():
                self.generator.now += rest_s
            return is_lap_complete

    demo.StepSequencer = RestingSequencer


def install_mock_camera(frozen_flag):
    class Camera:
        def __init__(self, *_):
            self._frames = islice(
                demo.generate_demo_frames("tango-backward-step", 0), 0, None, FRAME_STEP
            )
            self._started_at = self._rgb = None

        def isOpened(self):
            return True

        def get(self, _):
            return 0

        def set(self, *_):
            return False

        def grab(self):
            if self._rgb is not None and Path(frozen_flag).exists():
                time.sleep(FRAME_STEP / 30)
                self._started_at += FRAME_STEP / 30
                return True
            t, self._rgb = next(self._frames)
            self._started_at = max(self._started_at or 0, time.monotonic() - t - 0.2)
            time.sleep(max(0, self._started_at + t - time.monotonic()))
            return True

        def retrieve(self):
            return True, cv2.cvtColor(self._rgb, cv2.COLOR_RGB2BGR)

        def release(self):
            pass

    cv2.VideoCapture = Camera
