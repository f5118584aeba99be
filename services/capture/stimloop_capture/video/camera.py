"""Reads a local webcam through OpenCV."""

import os
import sys
import threading
from collections.abc import Callable, Generator
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from stimloop_capture.video.decoding import JpegDecoder
from stimloop_capture.video.frame_pacing import RETRY_INTERVAL_S, CapturedFrame
from stimloop_capture.video.frames import Frame
from stimloop_core.errors import StimloopError
from stimloop_core.running.clock import monotonic

_BGR_TO_RGB = np.eye(3)[::-1].copy()
_MJPG = cv2.VideoWriter.fourcc(*"MJPG")
_PROPERTIES = {
    # Uncompressed 720p fits through USB 2 at only 10 frames a second.
    cv2.CAP_PROP_FOURCC: _MJPG,
    cv2.CAP_PROP_FRAME_WIDTH: 1280,
    cv2.CAP_PROP_FRAME_HEIGHT: 720,
    cv2.CAP_PROP_FPS: 30,
}
_DIRECTSHOW_PROPERTY_ORDER = (
    cv2.CAP_PROP_FPS,
    cv2.CAP_PROP_FRAME_WIDTH,
    cv2.CAP_PROP_FRAME_HEIGHT,
    cv2.CAP_PROP_FOURCC,
)
"""DirectShow resets FOURCC when the size or rate is set after it (opencv issue 9084)."""
_BACKEND = {"linux": cv2.CAP_V4L2, "win32": cv2.CAP_DSHOW, "darwin": cv2.CAP_AVFOUNDATION}.get(
    sys.platform, cv2.CAP_ANY
)
"""An explicit back end saves the seconds that OpenCV takes to probe each one."""
_MAX_FAILED_READS = 3
"""Consecutive failures. One corrupt frame does not mean that the camera is lost."""
_PERMISSION_TIMEOUT_S = 30.0
_ABSENT_CAMERA_INDEX = 99


def needs_permission_prompt() -> bool:
    return _BACKEND == cv2.CAP_AVFOUNDATION


def request_camera_permission() -> None:
    """Show macOS's permission prompt, if it is unanswered. OpenCV can only on the main thread.

    OpenCV requests permission before it looks the index up, so this opens no device.
    """
    cv2.VideoCapture(_ABSENT_CAMERA_INDEX, _BACKEND).release()


def wait_for_camera_permission(index: int, stop: threading.Event) -> None:
    """Return once camera `index` opens, which fails while the prompt is shown, or on timeout."""
    deadline = monotonic() + _PERMISSION_TIMEOUT_S
    while monotonic() < deadline and not can_open_camera(index) and not stop.wait(RETRY_INTERVAL_S):
        pass


def can_open_camera(index: int) -> bool:
    camera = cv2.VideoCapture(index, _BACKEND)
    try:
        return camera.isOpened()
    finally:
        camera.release()


def read_camera(
    index: int, is_frame_needed: Callable[[], bool] = lambda: True
) -> Generator[CapturedFrame, None, None]:
    """Yield frames timestamped on receipt, as drivers' own timestamps are inconsistent.

    While `is_frame_needed` returns False, frames are discarded without being decoded.
    """
    camera = cv2.VideoCapture(index, _BACKEND)
    try:
        if not camera.isOpened():
            raise _build_open_error(index)
        for property_id in _DIRECTSHOW_PROPERTY_ORDER if _BACKEND == cv2.CAP_DSHOW else _PROPERTIES:
            camera.set(property_id, _PROPERTIES[property_id])
        decoder = JpegDecoder() if _request_jpeg_frames(camera) else None
        has_read_frame, failure_count = False, 0
        while failure_count < _MAX_FAILED_READS:
            if not is_frame_needed():
                with suppress(cv2.error):
                    if camera.grab():
                        continue
            if captured_frame := _read_frame(camera, decoder):
                has_read_frame, failure_count = True, 0
                yield captured_frame
            else:
                failure_count += 1
        if not has_read_frame:
            raise _build_busy_error(index)
        raise StimloopError(f"Camera {index} was lost. Check its cable.")
    finally:
        camera.release()


def _request_jpeg_frames(camera: cv2.VideoCapture) -> bool:
    """Return whether `retrieve` now gives each frame's JPEG bytes, as only V4L2 can."""
    return (
        _BACKEND == cv2.CAP_V4L2
        and camera.get(cv2.CAP_PROP_FOURCC) == _MJPG
        and camera.set(cv2.CAP_PROP_CONVERT_RGB, 0)
    )


def _read_frame(camera: cv2.VideoCapture, decoder: JpegDecoder | None) -> CapturedFrame | None:
    try:
        if not camera.grab():
            return None
        captured = monotonic()
        is_retrieved, image = camera.retrieve()
        if _BACKEND == cv2.CAP_DSHOW:  # Its grab returns at once, and retrieve waits for the image.
            captured = monotonic()
    except cv2.error:
        return None
    if not is_retrieved:
        return None
    frame = (
        decoder.decode_frame(image.tobytes())
        if decoder
        else Frame.from_planes(0.0, [image], _BGR_TO_RGB)
    )
    return CapturedFrame(frame, captured) if frame else None


def _get_device_path(index: int) -> Path | None:
    return Path(f"/dev/video{index}") if sys.platform == "linux" else None


def _build_open_error(index: int) -> StimloopError:
    device = _get_device_path(index)
    if device is None:
        return StimloopError(
            f"Camera {index} is absent, busy or not allowed. Plug it in, close other programs "
            "that use it, and allow camera access in the system's privacy settings."
        )
    if not device.exists():
        return StimloopError(f"There is no camera {index}. Plug one in, or choose another source.")
    if not os.access(device, os.R_OK | os.W_OK):
        return StimloopError(f"You may not use {device}. Add your account to the video group.")
    return _build_busy_error(index)


def _build_busy_error(index: int) -> StimloopError:
    return StimloopError(f"Camera {index} is busy. Close the other program that is using it.")
