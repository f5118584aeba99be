"""The webcam code against mocks of OpenCV's Linux, Windows and macOS back ends."""

import threading
import time
from contextlib import closing

import cv2
import numpy as np
import pytest

from harness.servers import wait_until
from stimloop_capture.service import Capture
from stimloop_capture.sources import parse_source
from stimloop_capture.video import camera
from stimloop_core.running.clock import monotonic
from stimloop_core.running.runner import Station
from stimloop_core.settings import Settings
from stimloop_core.state import open_store
from stimloop_core.wire.messages import Tracking
from tests.capture.mock_devices import MockWebcam
from tests.capture.synthetic_media import build_card, build_setup, is_similar_image

MJPG, YUY2 = cv2.VideoWriter.fourcc(*"MJPG"), cv2.VideoWriter.fourcc(*"YUY2")
EXPECTED_PROPERTIES = {
    cv2.CAP_PROP_FOURCC: MJPG,
    cv2.CAP_PROP_FRAME_WIDTH: 1280,
    cv2.CAP_PROP_FRAME_HEIGHT: 720,
    cv2.CAP_PROP_FPS: 30,
}


class V4l2Webcam(MockWebcam):
    """Limits the frame rate to that of the current format."""

    def _open(self, *arguments):
        self.properties = {cv2.CAP_PROP_FOURCC: YUY2}
        return super()._open(*arguments)

    def set(self, property_id, value):
        is_limited = (
            property_id == cv2.CAP_PROP_FPS and self.properties[cv2.CAP_PROP_FOURCC] != MJPG
        )
        self.properties[property_id] = 10 if is_limited else value
        return True

    def get(self, property_id):
        return self.properties[property_id]

    def retrieve(self):
        is_retrieved, bgr = super().retrieve()
        if self.properties.get(cv2.CAP_PROP_CONVERT_RGB, 1):
            return is_retrieved, bgr
        return is_retrieved, np.frombuffer(self.edit_jpeg(encode_webcam_jpeg(bgr)), np.uint8)[None]

    def edit_jpeg(self, jpeg):
        return jpeg


class UncompressedWebcam(V4l2Webcam):
    def set(self, property_id, value):
        return super().set(property_id, YUY2 if property_id == cv2.CAP_PROP_FOURCC else value)


def encode_webcam_jpeg(bgr):
    """As USB webcams send it: 4:2:2, without Huffman tables, and padded."""
    options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_422]
    jpeg = cv2.imencode(".jpg", bgr, options)[1].tobytes()
    return jpeg[: jpeg.index(b"\xff\xc4")] + jpeg[jpeg.index(b"\xff\xda") :] + bytes(100)


class DirectShowWebcam(V4l2Webcam):
    """Resets the format when another property is set, and waits for the image in `retrieve`."""

    def set(self, property_id, value):
        self.properties |= {cv2.CAP_PROP_FOURCC: YUY2} | {property_id: value}

    def grab(self):
        return True

    def retrieve(self):
        time.sleep(1 / 30)
        self.image_arrived_at = monotonic()
        return super().retrieve()


class AvFoundationWebcam(MockWebcam):
    """Opens only once the user has accepted a prompt, which only the main thread can show."""

    is_prompt_visible = is_authorized = False

    def _open(self, *arguments):
        self.is_prompt_visible |= threading.current_thread() is threading.main_thread()
        return super()._open(*arguments)

    def isOpened(self):
        return self.is_authorized


@pytest.mark.parametrize(
    ("backend", "webcam_class"), [(cv2.CAP_V4L2, V4l2Webcam), (cv2.CAP_DSHOW, DirectShowWebcam)]
)
def test_webcam_is_configured_for_mjpg_720p_30_fps(monkeypatch, tmp_path, backend, webcam_class):
    monkeypatch.setattr(camera, "_BACKEND", backend)
    webcam = webcam_class(monkeypatch, tmp_path)
    with closing(camera.read_camera(0)) as captured_frames:
        next(captured_frames)
    assert webcam.properties.pop(cv2.CAP_PROP_CONVERT_RGB, 1) == (backend != cv2.CAP_V4L2)
    assert webcam.properties == EXPECTED_PROPERTIES


@pytest.mark.parametrize("webcam_class", [V4l2Webcam, UncompressedWebcam])
def test_v4l2_frame_has_the_cameras_image(monkeypatch, tmp_path, webcam_class):
    monkeypatch.setattr(camera, "_BACKEND", cv2.CAP_V4L2)
    webcam_class(monkeypatch, tmp_path)
    with closing(camera.read_camera(0)) as captured_frames:
        assert is_similar_image(next(captured_frames).frame.to_rgb(), build_card())


@pytest.mark.parametrize("corrupt_jpeg", [b"", b"\xff\xd8", bytes(1000)])
def test_corrupt_jpeg_frame_is_skipped(monkeypatch, tmp_path, corrupt_jpeg):
    monkeypatch.setattr(camera, "_BACKEND", cv2.CAP_V4L2)
    replacements = iter([corrupt_jpeg] * 2)
    V4l2Webcam(monkeypatch, tmp_path).edit_jpeg = lambda jpeg: next(replacements, jpeg)
    with closing(camera.read_camera(0)) as captured_frames:
        assert is_similar_image(next(captured_frames).frame.to_rgb(), build_card())


def test_directshow_frame_is_timestamped_when_it_arrives(monkeypatch, tmp_path):
    monkeypatch.setattr(camera, "_BACKEND", cv2.CAP_DSHOW)
    webcam = DirectShowWebcam(monkeypatch, tmp_path)
    with closing(camera.read_camera(0)) as captured_frames:
        assert next(captured_frames).captured >= webcam.image_arrived_at


@pytest.mark.parametrize("is_granted", [True, False])
def test_macos_prompt_is_shown_and_awaited(monkeypatch, tmp_path, engine, is_granted):
    monkeypatch.setattr(camera, "_BACKEND", cv2.CAP_AVFOUNDATION)
    monkeypatch.setattr(camera, "_PERMISSION_TIMEOUT_S", 60 if is_granted else 0.5)
    webcam = AvFoundationWebcam(monkeypatch, tmp_path)
    monkeypatch.setattr(camera, "_get_device_path", lambda _: None)
    samples, posted_messages = [], []
    station = Station("main", samples.append, posted_messages.append)
    with closing(open_store(Settings(home=tmp_path))) as store, station.on_release:
        capture = Capture(station, store, engine, simulator=None)
        capture.process(build_setup(parse_source("0")))
        capture.process(wait_until(lambda: posted_messages)[0])  # As the runner's main loop does.
        assert webcam.is_prompt_visible
        wait_until(lambda: "allow camera access" in station.problem)
        webcam.is_authorized = is_granted
        first_sample = wait_until(lambda: samples)[0]
    assert (first_sample.tracking is not Tracking.CAMERA_LOST) == is_granted
