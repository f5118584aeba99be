"""Android's capture-rate tag."""

from fractions import Fraction

import av
import numpy as np
import pytest

from stimloop_capture.video.decoding import decode_frames, select_video_stream
from stimloop_capture.video.video_file import VideoFile


def write_tagged_video(path, tag, stored_fps, frame_numbers=range(24), audio_hz=0, audio_s=0.8):
    options = {"movflags": "use_metadata_tags"} if path.suffix == ".mp4" else {}
    with av.open(str(path), "w", options=options) as container:
        container.metadata["com.android.capture.fps"] = tag
        stream = container.add_stream("libx264", rate=stored_fps, width=32, height=32, gop_size=10)
        if audio_hz:
            audio = container.add_stream("aac", rate=audio_hz, layout="mono")
            silence = np.zeros((1, round(audio_hz * audio_s)), np.float32)
            audio_frame = av.AudioFrame.from_ndarray(silence, "fltp", "mono")
            audio_frame.sample_rate, audio_frame.pts = audio_hz, 0
            container.mux([*audio.encode(audio_frame), *audio.encode()])
        for number in frame_numbers:
            frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), "rgb24")
            frame.pts, frame.time_base = number, 1 / Fraction(stored_fps)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize(
    ("tag", "stored_fps", "expected_fps"),
    [
        ("120.000000", 30, 120),
        ("240", 30, 240),
        ("240", Fraction(30000, 1001), 240),
        ("240", 60, 240),
        ("30.000000", 30, 30),
        ("30", 24, 24),
        ("120", 120, 120),
        ("240", 240, 240),
        ("30", 60, 60),
        *((tag, 30, 30) for tag in ("0", "-120", "nan", "inf", "fast")),
    ],
)
def test_frames_are_timed_at_the_capture_rate(tmp_path, name, tag, stored_fps, expected_fps):
    video = VideoFile(write_tagged_video(tmp_path / name, tag, stored_fps))
    assert [frame.t for frame in video] == pytest.approx(np.arange(24) / expected_fps, abs=0.001)
    assert video.duration_s == pytest.approx(24 / expected_fps, abs=0.002)


@pytest.mark.parametrize("stored_fps", [30, 120])
def test_dropped_frames_remain_gaps(tmp_path, stored_fps):
    numbers = np.array([*range(10), *range(10, 100, 4)])
    video = VideoFile(write_tagged_video(tmp_path / "a.mp4", "120", stored_fps, numbers.tolist()))
    assert [frame.t for frame in video] == pytest.approx(numbers / 120, abs=1e-4)


@pytest.mark.parametrize(
    ("audio_hz", "audio_s", "expected_fps"),
    [(48_000, 0.8, 30), (48_000, 0.2, 120), (12_000, 0.8, 120)],
    ids=["real time", "shorter audio", "stretched audio"],
)
def test_audio_distinguishes_real_time_from_slow_motion(tmp_path, audio_hz, audio_s, expected_fps):
    path = write_tagged_video(tmp_path / "a.mp4", "120", 30, audio_hz=audio_hz, audio_s=audio_s)
    assert list(VideoFile(path))[-1].t == pytest.approx(23 / expected_fps, abs=1e-4)


def test_seeking_streams_and_explicit_rates_use_real_time(tmp_path):
    path = write_tagged_video(tmp_path / "a.mp4", "120", 30, range(150))
    times = [frame.t for frame in VideoFile(path).read_frames_from(0.999)]
    assert times == pytest.approx(np.arange(120, 150) / 120)
    assert list(VideoFile(path, fps=50))[-1].t == pytest.approx(149 / 50)
    with av.open(str(path)) as container:
        frames = list(decode_frames(container, select_video_stream(container, path.name)))
    assert frames[-1].t == pytest.approx(149 / 120)
