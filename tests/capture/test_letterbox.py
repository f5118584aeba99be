from functools import cache
from itertools import islice

import numpy as np
import pytest

import stimloop
from harness import clips
from harness.needs import require_recording
from stimloop_capture.video.frames import Frame
from stimloop_capture.video.letterbox import LetterboxRemover
from stimloop_capture.video.video_file import VideoFile
from tests.capture.synthetic_media import build_scene, is_similar_image


@cache
def render_clip(seed=0, light=1):
    return list(islice(build_scene(seed, size=(640, 360), light=light).render_frames(), 3))


def remove_bars(frame):
    return LetterboxRemover().remove_bars(frame)


@pytest.mark.parametrize("seed", range(12))
def test_black_bars_on_any_sides_are_removed_exactly(seed):
    rng, clip = np.random.default_rng(seed), render_clip(seed % 2, [1, 0.25][seed % 2])
    top, bottom, left, right = rng.integers(4, 400, 4) * rng.integers(0, 2, 4)
    frame = remove_bars(next(clips.to_frames(clips.pad_clip(clip, top, bottom, left, right))))
    assert np.array_equal(frame.to_rgb(), clip[0][1])
    assert frame.crop_origin_px == (left, top)


@pytest.mark.parametrize("level", [0, 100, 255])
@pytest.mark.parametrize("degrees", [0, 90, 180])
def test_bars_are_removed_from_a_compressed_and_rotated_file(tmp_path, degrees, level):
    padded = clips.pad_clip(render_clip(), top=58, bottom=58, level=level)
    path = clips.save_rotated_clip(tmp_path / "v.mp4", padded, degrees)
    frame = remove_bars(next(iter(VideoFile(path))))
    assert is_similar_image(frame.to_rgb(), render_clip()[0][1])
    assert frame.crop_origin_px == pytest.approx((0, 58))


def build_plain_wall(image):
    wall = image.copy()
    wall[:60] = 120
    return wall


UNPADDED_VARIANTS = {
    "as rendered": lambda image: image,
    "black": np.zeros_like,
    "dark": lambda image: image // 20,
    "crushed shadows": lambda image: np.maximum(image, 190) - 190,
    "vignette": lambda image: (image * np.linspace(-0.3, 1, 360).clip(0)[:, None, None]).astype(
        np.uint8
    ),
    "plain wall above a rail": build_plain_wall,
}


@pytest.mark.parametrize("variant", UNPADDED_VARIANTS)
def test_image_without_bars_is_not_cropped(variant):
    frame = Frame(0, UNPADDED_VARIANTS[variant](render_clip()[0][1]))
    assert remove_bars(frame) is frame


@pytest.mark.parametrize("seed", range(30))
def test_any_image_gives_a_valid_crop(seed):
    rng = np.random.default_rng(seed)
    content = rng.integers(0, 256, (*rng.integers(1, 12, 2), 3), np.uint8)
    (frame,) = clips.to_frames(clips.pad_clip([(0, content)], *rng.integers(0, 8, 4)))
    cropped = remove_bars(frame)
    assert 0 < cropped.width <= frame.width
    assert 0 < cropped.height <= frame.height


def test_padded_video_gives_the_unpadded_samples(track):
    padded = clips.pad_clip(render_clip(), top=389, bottom=389, left=30)
    samples = track(clips.to_frames(padded))
    assert samples[0].points
    assert samples == track(clips.to_frames(render_clip()))


def test_crop_is_found_after_a_fade_in_and_then_never_changes(track):
    ((_, padded),) = clips.pad_clip(render_clip()[:1], top=100, bottom=100)
    subtitled, darkened = padded.copy(), padded.copy()
    subtitled[-60:-40, 200:400], darkened[:, :80] = 255, 0
    images = [padded * 0, padded, subtitled, darkened, padded * 0]
    samples = track(clips.to_frames(enumerate(images)))
    assert [(sample.width, sample.height) for sample in samples[1:]] == [(640, 360)] * 4


@pytest.mark.system
def test_short_step_in_a_padded_recording_is_refused():
    analysis = stimloop.analyze(require_recording("failing/short_step_padded.mp4"))
    assert [(step.judged, step.success) for step in analysis.repetitions] == [(True, False)]
