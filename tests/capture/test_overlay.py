import os
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest

from harness import clips
from harness.needs import ROOT
from stimloop_capture.video.overlay import write_overlay
from stimloop_capture.video.video_file import VideoFile
from stimloop_capture.video.video_writer import write_video
from stimloop_core.errors import StimloopError
from stimloop_core.station.setup import Source
from stimloop_core.wire.landmarks import Landmark
from tests.capture.synthetic_media import build_card, build_scene, generate_cards


@pytest.mark.slow
@pytest.mark.parametrize("mirrored", [False, True])
def test_skeleton_lines_up_in_a_letterboxed_video(tmp_path, track, mirrored):
    clip = list(islice(build_scene(size=(640, 360)).render_frames(), 2))
    padded = clips.pad_clip(clip, top=200, left=120)
    frames = list(clips.to_frames(clips.mirror_clip(padded) if mirrored else padded))
    samples = track(frames, Source(kind="file", location="", mirrored=mirrored))
    write_overlay(tmp_path / "o.mp4", zip(frames, samples, ["", ""], strict=True), mirrored)

    drawn = next(iter(VideoFile(tmp_path / "o.mp4"))).to_rgb().astype(int)
    thigh = np.array(samples[0].points)[[Landmark.LEFT_HIP, Landmark.LEFT_KNEE]].mean(axis=0)
    red, _, blue = drawn[round(thigh[1]) + 200, round(thigh[0]) + 120]
    assert red > blue + 80


@pytest.mark.slow
@pytest.mark.parametrize("mirrored", [False, True])
def test_skeleton_and_caption_are_drawn_on_the_unmirrored_image(tmp_path, track, mirrored):
    clip = list(clips.resample_clip(build_scene(size=(1280, 720)).render_frames(), 1))
    frames = list(clips.to_frames(clips.mirror_clip(clip) if mirrored else clip))
    samples = track(frames, Source(kind="file", location="", mirrored=mirrored))
    annotated = [(f, s, "Step 1: good") for f, s in zip(frames, samples, strict=True)]
    write_overlay(tmp_path / "o.mp4", annotated, mirrored)

    drawn = next(iter(VideoFile(tmp_path / "o.mp4"))).to_rgb().astype(int)
    thigh = np.array(samples[0].points)[[Landmark.LEFT_HIP, Landmark.LEFT_KNEE]].mean(axis=0)
    red, _, blue = drawn[round(thigh[1]), round(thigh[0])]
    assert red > blue + 100
    assert drawn[:30, :200].max() > 200 > 40 > drawn[:30, 400:].max()
    assert abs(drawn - clip[0][1])[60:].mean() < 4


def test_odd_sizes_are_written(tmp_path):
    write_video(tmp_path / "v.mp4", [(t, build_card()[:63, :95]) for t in (0, 0.1)])
    assert VideoFile(tmp_path / "v.mp4").width == 94


def test_encoding_does_not_depend_on_uninitialized_memory(tmp_path):
    code = (
        "import sys, numpy as np; from harness.clips import save_clip;"
        "noise = np.random.default_rng(0).integers(0, 255, (80, 45, 3), np.uint8);"
        "image = noise.repeat(16, 0).repeat(16, 1);"
        "save_clip(sys.argv[1], ((n / 30, np.roll(image, 3 * n, 1)) for n in range(15)))"
    )
    for fill in ("77", "165"):  # glibc fills allocated memory from this byte.
        env = os.environ | {"MALLOC_PERTURB_": fill}
        subprocess.run([sys.executable, "-c", code, tmp_path / fill], env=env, cwd=ROOT, check=True)
    assert (tmp_path / "77").read_bytes() == (tmp_path / "165").read_bytes()


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def generate_then_interrupt():
        yield from generate_cards(5)
        raise KeyboardInterrupt

    (tmp_path / "v.mp4").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_video(tmp_path / "v.mp4", generate_then_interrupt())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_missing_output_directory_is_reported(tmp_path):
    with pytest.raises(StimloopError, match="cannot be written"):
        write_video(tmp_path / "nowhere" / "v.mp4", generate_cards(3))
