"""A simulated webcam, and a network camera served on loopback."""

import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2

from stimloop_capture.video import camera
from tests.capture.synthetic_media import build_card


class MockWebcam:
    """Replaces OpenCV's VideoCapture and its device."""

    def __init__(self, monkeypatch, directory):
        self.device = directory / "video0"
        self.device.touch()
        self.busy = False
        self.open_count = 0
        monkeypatch.setattr(cv2, "VideoCapture", self._open)
        monkeypatch.setattr(camera, "_get_device_path", lambda _: self.device)

    def _open(self, *_):
        self.open_count += 1
        return self

    def isOpened(self):
        return self.device.exists()

    def get(self, _):
        return 0

    def set(self, *_):
        return True

    def grab(self):
        time.sleep(1 / 30)
        return self.device.exists() and not self.busy

    def retrieve(self):
        return True, build_card()[..., ::-1].copy()

    def release(self):
        self.open_count -= 1


@contextmanager
def serve_network_camera(recording=None, read_image=build_card):
    """Motion JPEG at 10 frames a second, or a file. Set `.state` to "silent" or "refusing"."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(OSError):
                if server.state == "refusing":
                    self.send_error(401)
                elif recording:
                    self._send_headers("Content-Length", recording.stat().st_size)
                    self.wfile.write(recording.read_bytes())
                else:
                    self._stream_mjpeg()

        def _send_headers(self, *header):
            self.send_response(200)
            self.send_header(*header)
            self.end_headers()

        def _stream_mjpeg(self):
            self._send_headers("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            while server.state != "refusing":
                if server.state == "streaming":
                    jpeg = cv2.imencode(".jpg", read_image()[..., ::-1])[1].tobytes()
                    head = f"Content-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                    self.wfile.write(b"--frame\r\n" + head.encode() + jpeg + b"\r\n")
                time.sleep(0.1)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.state = "streaming"
        server.url = f"http://nurse:secret@127.0.0.1:{server.server_port}/secret?key=secret"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.state = "refusing"
            server.shutdown()
