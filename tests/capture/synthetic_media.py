"""Rendered scenes, test cards and video encoding for the capture tests."""

import time
from fractions import Fraction

import av
import numpy as np

from stimloop.simulator.options import Options
from stimloop.simulator.patient import build_patient_scene
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.station.setup import Setup


def build_setup(source=None, session="one", epoch=0):
    exercise = load_exercise("tango-backward-step")
    return Setup(station="main", session=session, epoch=epoch, source=source, exercise=exercise)


def build_scene(seed=0, seconds=5, **options):
    return build_patient_scene(seed=seed, options=Options(seconds=seconds, **options))


def build_card(width=96, height=64):
    """Return red, green, blue and white quadrants, so every rotation and flip differs."""
    colours = np.array([[(200, 30, 30), (30, 200, 30)], [(30, 30, 200), (230, 230, 230)]], np.uint8)
    return colours.repeat(height // 2, axis=0).repeat(width // 2, axis=1)


def generate_cards(count, fps=30):
    return ((n / fps, build_card()) for n in range(count))


def generate_noise(count):
    rng = np.random.default_rng(0)
    return ((n / 30, rng.integers(0, 256, (64, 96, 3), np.uint8)) for n in range(count))


def encode_video(
    path, clip, codec, pixels="yuv420p", first_s=0, sound_s=0, options=None, **context
):
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream(codec, rate=30)
        for name, value in {"width": 96, "height": 64, "pix_fmt": pixels, **context}.items():
            setattr(stream.codec_context, name, value)
        if sound_s:
            audio = container.add_stream("aac", rate=8000, layout="mono")
            silence = np.zeros((1, 8000 * sound_s), np.float32)
            audio_frame = av.AudioFrame.from_ndarray(silence, "fltp", "mono")
            audio_frame.sample_rate, audio_frame.pts = 8000, 0
            container.mux([*audio.encode(audio_frame), *audio.encode()])
        for t, rgb in clip:
            image = av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(
                format=pixels,
                dst_colorspace=context.get("colorspace"),
                dst_color_range=context.get("color_range"),
            )
            image.pts, image.time_base = round((first_s + t) * 30), Fraction(1, 30)
            container.mux(stream.encode(image))
        container.mux(stream.encode())
    return path


def is_similar_image(image, expected):
    return image.shape == expected.shape and np.median(abs(image - expected.astype(int))) <= 3


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "the condition was not met within timeout_s"
        time.sleep(0.01)
