import random
import wave
from fractions import Fraction
from itertools import pairwise

import av
import cv2
import numpy as np
import pytest

from harness import clips
from harness.needs import require_recording
from stimloop_capture.video import decoding
from stimloop_capture.video.video_file import VideoFile
from stimloop_core.errors import StimloopError
from tests.capture.synthetic_media import (
    build_card,
    encode_video,
    generate_cards,
    generate_noise,
    is_similar_image,
)

FORMATS = {
    "index-first.mp4": {"codec": "libx264", "options": {"movflags": "+faststart"}},
    "index-last.mp4": {"codec": "libx264"},
    "clip.mov": {"codec": "mpeg4"},
    "clip.webm": {"codec": "libvpx"},
    "clip.mkv": {"codec": "libx264"},
    "clip.avi": {"codec": "mjpeg", "pixels": "yuvj422p"},
}


@pytest.mark.parametrize(
    ("name", "encode_options"),
    [
        *FORMATS.items(),
        ("hd.mp4", {"codec": "libx264", "colorspace": 1}),
        ("full-range.mp4", {"codec": "libx264", "color_range": 2}),
        ("ten-bit.mkv", {"codec": "ffv1", "pixels": "yuv420p10le"}),
        ("starts-late.mkv", {"codec": "libx264", "first_s": 7}),
        ("starts-late.mp4", {"codec": "libx264", "first_s": 7}),
        ("longer-sound.mp4", {"codec": "libx264", "sound_s": 3}),
        ("fragments.mp4", {"codec": "libx264", "options": {"movflags": "empty_moov"}}),
        ("as-browsers-record.webm", {"codec": "libvpx", "options": {"live": "1"}}),
        ("broadcast.ts", {"codec": "libx264"}),
        ("bare.h264", {"codec": "libx264"}),
    ],
)
def test_formats_give_the_same_times_and_colours(tmp_path, name, encode_options):
    frames = list(VideoFile(encode_video(tmp_path / name, generate_cards(20), **encode_options)))
    assert [frame.t for frame in frames] == pytest.approx(np.arange(20) / 30, abs=0.002)
    assert is_similar_image(frames[-1].to_rgb(), build_card())


def test_variable_rate_keeps_each_frames_own_time(tmp_path):
    times = [0, 0.02, 0.1, 0.11, 0.5, 0.533]
    video = VideoFile(clips.save_clip(tmp_path / "v.mp4", ((t, build_card()) for t in times)))
    assert [frame.t for frame in video] == pytest.approx(times, abs=1e-4)


def test_time_rises_through_joined_recordings(tmp_path):
    part = encode_video(tmp_path / "part.ts", generate_cards(20), "libx264").read_bytes()
    (tmp_path / "joined.ts").write_bytes(part * 2)
    times = [frame.t for frame in VideoFile(tmp_path / "joined.ts")]
    assert len(times) == 40
    assert all(a < b for a, b in pairwise(times))


def test_explicit_fps_replaces_the_timestamps(tmp_path):
    path = clips.save_clip(tmp_path / "v.mp4", generate_cards(10))
    video = VideoFile(path, fps=5)
    assert [frame.t for frame in video] == pytest.approx(np.arange(10) / 5)
    assert video.duration_s == 2
    for fps in (0, -1, float("nan"), 1e9):
        with pytest.raises(StimloopError, match="frame rate"):
            VideoFile(path, fps=fps)


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("start_s", [0.5, 3.01, 60])
def test_reading_from_the_middle_gives_the_same_frames(tmp_path, name, start_s):
    video = VideoFile(
        encode_video(tmp_path / name, generate_cards(120), **FORMATS[name], gop_size=25)
    )
    expected = [frame.t for frame in video if frame.t >= start_s]
    assert [frame.t for frame in video.read_frames_from(start_s)] == expected


@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_and_flip_tags_are_obeyed(tmp_path, degrees, flipped):
    video = VideoFile(
        clips.save_rotated_clip(tmp_path / "v.mp4", generate_cards(3), degrees, flipped)
    )
    assert all(is_similar_image(frame.to_rgb(), build_card()) for frame in video)


def test_rotation_agrees_with_opencv(tmp_path):
    path = clips.save_rotated_clip(tmp_path / "v.mp4", generate_cards(3), 90)
    player = cv2.VideoCapture(str(path))
    player.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    assert is_similar_image(next(iter(VideoFile(path))).to_rgb(), player.read()[1][..., ::-1])


def test_wide_pixels_are_made_square(tmp_path):
    path = encode_video(
        tmp_path / "v.mp4", generate_cards(3), "libx264", sample_aspect_ratio=Fraction(3, 2)
    )
    assert is_similar_image(next(iter(VideoFile(path))).to_rgb(), build_card(144, 64))


@pytest.mark.parametrize("name", ["größe 歩行 🙂.mp4", "take%03d.mp4", "-v.MP4", "no extension"])
def test_unusual_file_names_are_read(tmp_path, name):
    assert VideoFile(clips.save_clip(tmp_path / name, generate_cards(3))).frame_count == 3


@pytest.mark.parametrize("name", FORMATS)
def test_tags_that_are_not_utf8_do_no_harm(tmp_path, name):
    """Old cameras and Windows programs write Latin-1. PyAV before 19 raised on it unless told."""
    plain, path = (
        encode_video(tmp_path / f"plain-{name}", generate_cards(5), **FORMATS[name]),
        tmp_path / name,
    )
    with av.open(str(plain)) as source, av.open(str(path), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0], opaque=True)
        target.metadata["title"] = stream.metadata["title"] = "Gr##e"
        stream.metadata["handler_name"] = "Gr##e"
        target.mux([_assign_stream(packet, stream) for packet in source.demux() if packet.size])
    assert path.read_bytes().count(b"Gr##e") >= 2
    path.write_bytes(path.read_bytes().replace(b"Gr##e", "Größe".encode("latin-1")))
    frames = list(VideoFile(path))
    assert len(frames) == 5 and is_similar_image(frames[-1].to_rgb(), build_card())


def _assign_stream(packet, stream):
    packet.stream = stream
    return packet


@pytest.mark.slow
@pytest.mark.parametrize("fraction", [0.002, 0.3, 0.6, 0.9])
@pytest.mark.parametrize("name", FORMATS)
def test_truncated_file_is_refused_on_opening(tmp_path, name, fraction):
    path = encode_video(tmp_path / name, generate_noise(60), **FORMATS[name])
    original = path.read_bytes()
    path.write_bytes(original[: round(len(original) * fraction)])
    with pytest.raises(StimloopError, match="cut short"):
        VideoFile(path)


@pytest.mark.system
@pytest.mark.parametrize("name", [clips.TANGO, "video/squats.mp4"])
@pytest.mark.parametrize("fraction", [0.5, 0.99])
def test_truncated_recording_is_refused(tmp_path, name, fraction):
    original = require_recording(name).read_bytes()
    (tmp_path / "cut").write_bytes(original[: round(len(original) * fraction)])
    with pytest.raises(StimloopError, match="cut short"):
        VideoFile(tmp_path / "cut")


def test_non_video_input_gets_a_one_line_error(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "directory.mp4").mkdir()
    for name in ("notes.txt", "notes.mp4"):
        (tmp_path / name).write_text("Patient did well today.\n" * 2000)
    cv2.imwrite(str(tmp_path / "photo.png"), build_card())
    with wave.open(str(tmp_path / "sound.wav"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16000))
    clips.save_clip(tmp_path / "other.mp4", generate_cards(3))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    for name, expected_message in {
        "missing.mp4": "no file",
        "empty.mp4": "is empty",
        "directory.mp4": "not a file",
        "notes.txt": "not a video",
        "notes.mp4": "not a video",
        "list.mp4": "not a video",
        "photo.png": "single image",
        "sound.wav": "no video",
    }.items():
        with pytest.raises(StimloopError, match=expected_message) as caught:
            VideoFile(tmp_path / name)
        assert name in str(caught.value)
        assert "\n" not in str(caught.value)


def test_oversized_frame_is_refused(tmp_path):
    strip = np.zeros((16, decoding.MAX_SIDE_PX + 2, 3), np.uint8)
    with pytest.raises(StimloopError, match="Scale it down"):
        VideoFile(clips.save_clip(tmp_path / "v.mp4", [(0, strip), (0.1, strip)]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FORMATS)
def test_damaged_bytes_give_frames_or_a_clear_error(tmp_path, name, capfd):
    path = encode_video(tmp_path / name, generate_cards(10), **FORMATS[name])
    original, rng, refused_count = path.read_bytes(), random.Random(0), 0
    for _ in range(150):
        damaged = bytearray(original)
        for _ in range(rng.choice([1, 5, 40])):
            damaged[rng.randrange(len(original))] = rng.randrange(256)
        path.write_bytes(damaged)
        try:
            times = [frame.t for frame in VideoFile(path) if frame.to_rgb((8, 8)).size]
            assert times[0] == 0
            assert all(a < b for a, b in pairwise(times))
        except StimloopError:
            refused_count += 1
    assert refused_count
    assert not capfd.readouterr().err
