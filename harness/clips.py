"""Video transforms. Each takes and lazily yields (seconds, RGB image) pairs.

save_clip(tmp_path / "small.mp4", resize_clip(resample_clip(read_clip(path), 15), 640, 360))
"""

import pickle
import tempfile
from pathlib import Path

import av
import cv2
import numpy as np

from stimloop_capture.video.frames import Frame
from stimloop_capture.video.video_file import VideoFile
from stimloop_capture.video.video_writer import write_video
from stimloop_core.wire.messages import Tracking

TANGO = "video/tango_backward_steps.webm"
MIN_TRACKED_FRACTION = 0.25


def read_clip(path, start_s=0.0, end_s=float("inf")):
    for frame in VideoFile(path):
        if frame.t >= end_s:
            return
        if frame.t >= start_s:
            yield frame.t - start_s, frame.to_rgb()


def to_frames(clip):
    """Wrap each pair in a `Frame` for a tracker, without writing a file."""
    return (Frame(t, rgb) for t, rgb in clip)


def assert_person_tracked(samples, expected_state=Tracking.OK):
    """Without this check, a negative clip's test would pass with a tracker that finds nobody."""
    tracked_count = sum(s.person is not None and s.tracking is expected_state for s in samples)
    assert tracked_count > MIN_TRACKED_FRACTION * len(samples), (
        f"A person is tracked as {expected_state} in {tracked_count} of {len(samples)} samples."
    )


def save_clip(path, clip, fps=30.0, crf=20):
    write_video(path, clip, fps, crf)
    return Path(path)


def save_rotated_clip(path, clip, degrees=90, flipped=False, fps=30.0):
    """Save as a phone does: players rotate by `degrees` anticlockwise, then flip if `flipped`."""
    stored = ((t, np.rot90(rgb[:, ::-1] if flipped else rgb, -degrees // 90)) for t, rgb in clip)
    with tempfile.TemporaryDirectory() as temporary_directory:
        untagged = save_clip(Path(temporary_directory) / "untagged.mp4", stored, fps)
        with av.open(str(untagged)) as source, av.open(str(path), "w") as target:
            stream = target.add_stream_from_template(source.streams.video[0])
            stream.set_display_rotation(degrees, hflip=flipped)
            for packet in source.demux():
                if packet.size:
                    packet.stream = stream
                    target.mux(packet)
    return Path(path)


def resample_clip(clip, fps):
    """Resample to `fps`, dropping frames for a lower rate and repeating them for a higher."""
    tick, current_image = 0, None
    for t, rgb in clip:
        while tick / fps < t - 0.002:
            yield tick / fps, rgb if current_image is None else current_image
            tick += 1
        current_image = rgb
    yield tick / fps, current_image


def resize_clip(clip, width, height):
    return ((t, cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA)) for t, rgb in clip)


def crop_to_portrait(clip, centre=0.45, aspect=9 / 16):
    """Crop a full-height strip around `centre`, a fraction of the width."""
    for t, rgb in clip:
        width = round(rgb.shape[0] * aspect / 2) * 2
        left = max(0, round(rgb.shape[1] * centre - width / 2))
        yield t, np.ascontiguousarray(rgb[:, left : left + width])


def pad_clip(clip, top=0, bottom=0, left=0, right=0, level=0):
    """Add bars of the grey `level`, with widths in pixels."""
    widths = (top, bottom), (left, right), (0, 0)
    return ((t, np.pad(rgb, widths, constant_values=level)) for t, rgb in clip)


def mirror_clip(clip):
    return ((t, np.ascontiguousarray(rgb[:, ::-1])) for t, rgb in clip)


def reverse_clip(clip):
    with tempfile.TemporaryFile() as spool:  # The images would take a gigabyte of memory.
        offsets = []
        for t, rgb in clip:
            offsets.append((t, spool.tell()))
            pickle.dump(rgb, spool)
        for t, offset in reversed(offsets):
            spool.seek(offset)
            yield offsets[-1][0] - t, pickle.load(spool)


def freeze_clip(clip, start_s=0.0, end_s=float("inf")):
    """Repeat the image at `start_s` until `end_s`."""
    frozen_image = None
    for t, rgb in clip:
        if frozen_image is None and t >= start_s:
            frozen_image = rgb
        yield t, frozen_image if start_s <= t < end_s else rgb


def hide_legs(clip, below=0.6, fill=0, start_s=0.0, end_s=float("inf")):
    """Cover rows under `below`, a fraction of the height, with a grey level, colour or image."""
    for t, rgb in clip:
        if start_s <= t < end_s:
            top = round(rgb.shape[0] * below)
            rgb = rgb.copy()
            rgb[top:] = fill[top:] if np.ndim(fill) == 3 else fill
        yield t, rgb


def move_camera(clip, get_transform, start_s=0.0):
    """Warp each image from `start_s` by `get_transform(t - start_s)`, a dict of `zoom`, `roll_deg`,
    and `pan` and `tilt` as fractions of the long side. New areas repeat the border.
    """
    for t, rgb in clip:
        if t >= start_s:
            transform = {"zoom": 1, "roll_deg": 0, "pan": 0, "tilt": 0} | get_transform(t - start_s)
            size = rgb.shape[1::-1]
            centre = (size[0] / 2, size[1] / 2)
            affine = cv2.getRotationMatrix2D(centre, transform["roll_deg"], transform["zoom"])
            affine[:, 2] += np.array([transform["pan"], transform["tilt"]]) * max(size)
            rgb = cv2.warpAffine(rgb, affine, size, borderMode=cv2.BORDER_REPLICATE)
        yield t, rgb
