import socket
import threading
import time
from contextlib import closing, suppress
from io import BytesIO
from pathlib import Path

import av
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import clips
from stimloop_capture.sources import check_source, parse_source
from stimloop_capture.video import camera, stream
from stimloop_core.errors import StimloopError
from tests.capture.mock_devices import MockWebcam, serve_network_camera
from tests.capture.synthetic_media import build_card, encode_video, generate_cards, is_similar_image


@pytest.mark.parametrize(
    ("text", "kind", "location"),
    [
        ("0", "camera", "0"),
        (" 2 ", "camera", "2"),
        ("/dev/video1", "camera", "1"),
        ("simulator", "simulator", "0"),
        ("simulator:7", "simulator", "7"),
        ("RTSP://camera.invalid/Live", "stream", "rtsp://camera.invalid/Live"),
        ("0.mp4", "file", str(Path("0.mp4").absolute())),
        ("20240101", "file", str(Path("20240101").absolute())),
    ],
)
def test_source_kind_and_location_are_parsed(text, kind, location):
    source = parse_source(text, mirrored=True)
    assert (source.kind, source.location, source.mirrored) == (kind, location, True)


@pytest.mark.parametrize("text", ["", " ", "ftp://a:secret@b", "rtsp://", "rtsp://a:secret/x@b"])
def test_a_bad_source_is_refused_without_repeating_it(text):
    with pytest.raises(StimloopError) as caught:
        parse_source(text)
    assert "secret" not in str(caught.value)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["", "~", "rtsp://", "http://[", "simulator:"]), st.text())
def test_any_text_is_a_source_or_a_clear_error(prefix, rest):
    with suppress(StimloopError):
        source = parse_source(prefix + rest)
        assert source.location or source.kind == "device"


def test_a_file_is_described(tmp_path):
    path = clips.save_clip(tmp_path / "v.mp4", generate_cards(30))
    assert check_source(parse_source(str(path))) == "v.mp4, 96×64, 1.0 s"


def test_a_camera_is_described_and_released(monkeypatch, tmp_path):
    webcam = MockWebcam(monkeypatch, tmp_path)
    assert check_source(parse_source("0")) == "camera 0, 96×64"
    with closing(camera.read_camera(0)) as captured_frames:
        assert is_similar_image(next(captured_frames).frame.to_rgb(), build_card())
    assert webcam.open_count == 0


def test_busy_and_absent_cameras_have_distinct_errors(monkeypatch, tmp_path):
    webcam = MockWebcam(monkeypatch, tmp_path)
    webcam.busy = True
    with pytest.raises(StimloopError, match="Camera 0 is busy"):
        check_source(parse_source("0"))
    webcam.device.unlink()
    with pytest.raises(StimloopError, match="no camera 0"):
        check_source(parse_source("0"))
    assert webcam.open_count == 0


def test_a_stream_is_described_without_its_secrets():
    with serve_network_camera() as server:
        description = check_source(parse_source(server.url))
    assert description == f"the stream at http://127.0.0.1:{server.server_port}, 96×64"


@pytest.mark.parametrize("state", ["refusing", "silent"])
def test_a_failing_stream_is_reported_without_its_secrets(monkeypatch, capfd, state):
    monkeypatch.setattr(stream, "OPEN_TIMEOUT_S", 0.5)
    with (
        serve_network_camera() as server,
        pytest.raises(StimloopError, match="Cannot read") as caught,
    ):
        server.state = state
        check_source(parse_source(server.url))
    assert "secret" not in str(caught.value) + capfd.readouterr().err


def test_a_port_where_nothing_listens_is_reported():
    with socket.socket() as bound_socket, pytest.raises(StimloopError, match="Cannot read"):
        bound_socket.bind(("127.0.0.1", 0))
        check_source(parse_source(f"rtsp://127.0.0.1:{bound_socket.getsockname()[1]}/live"))


def test_audio_does_not_mask_stalled_video(monkeypatch):
    with av.open(sent := BytesIO(), "w", "mpegts") as container:
        video = container.add_stream("mpeg2video", 30, width=64, height=48)
        sound = container.add_stream("mp2", 48_000)
        for _ in range(30):
            container.mux(video.encode(av.VideoFrame(64, 48, "yuv420p")))
        container.mux(video.encode())
        for n in range(1000):
            silence = av.AudioFrame("s16", "stereo", 1152)
            silence.planes[0].update(bytes(silence.planes[0].buffer_size))
            silence.sample_rate, silence.pts = 48_000, n * 1152
            container.mux(sound.encode(silence))

    def send_stream():
        sent.seek(0)
        with suppress(OSError), server.accept()[0] as connection:
            while chunk := sent.read(8000):
                connection.sendall(chunk)
                time.sleep(0.02)

    monkeypatch.setattr(stream, "READ_TIMEOUT_S", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=send_stream, daemon=True).start()
        with pytest.raises(StimloopError, match="no answer"):
            list(stream.read_stream(f"tcp://127.0.0.1:{server.getsockname()[1]}"))


def test_delayed_stream_frame_keeps_its_earlier_capture_time(monkeypatch, tmp_path):
    class Pipe:
        read = BytesIO(
            encode_video(tmp_path / "live.ts", generate_cards(4), "libx264").read_bytes()
        ).read

    real_open = av.open
    monkeypatch.setattr(av, "open", lambda *_, **__: real_open(Pipe()))
    monkeypatch.setattr(stream, "monotonic", iter([10.0, 10.01, 12.0, 12.0]).__next__)
    captured_frames = stream.read_stream("rtsp://camera.invalid")
    captured = [next(captured_frames).captured for _ in range(4)]
    assert captured == pytest.approx([10.0, 10.01, 10.043, 10.077], abs=0.001)
