"""On PYTHONPATH, gives capture a 30 frames/s webcam that loops the JPEG files in WEBCAM_FRAMES.

Like OpenCV's V4L2 back end, it decodes a frame in `retrieve` unless CAP_PROP_CONVERT_RGB is 0. It
imports nothing from the project, so that it works with any commit.
"""

import os
import sys
import time
from itertools import cycle
from pathlib import Path

FRAME_INTERVAL_S = 1 / 30

if {"capture", "run"} & set(sys.orig_argv):  # The launcher checks the camera first.
    import cv2
    import numpy as np

    class JpegWebcam:
        def __init__(self, *_):
            paths = sorted(Path(os.environ["WEBCAM_FRAMES"]).iterdir())
            images = [np.fromfile(path, np.uint8) for path in paths]
            self._images = cycle(images + images[-2:0:-1])
            self._due, self._is_decoding = time.monotonic(), True

        def isOpened(self):
            return True

        def get(self, property_id):
            return cv2.VideoWriter.fourcc(*"MJPG") if property_id == cv2.CAP_PROP_FOURCC else 0

        def set(self, property_id, value):
            if property_id == cv2.CAP_PROP_CONVERT_RGB:
                self._is_decoding = bool(value)
            return True

        def grab(self):
            self._due = max(self._due + FRAME_INTERVAL_S, time.monotonic() - FRAME_INTERVAL_S)
            time.sleep(max(0, self._due - time.monotonic()))
            self._image = next(self._images)
            return True

        def retrieve(self):
            if self._is_decoding:
                return True, cv2.imdecode(self._image, cv2.IMREAD_COLOR)
            return True, self._image[None].copy()

        def release(self):
            pass

    cv2.VideoCapture = JpegWebcam
