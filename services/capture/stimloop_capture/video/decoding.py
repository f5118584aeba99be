"""Decodes files and streams with FFmpeg into upright frames with real timestamps."""

from collections.abc import Iterator
from functools import cache

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import Type as SideData
from av.stream import Disposition
from av.video.reformatter import ColorRange, Colorspace
from av.video.stream import VideoStream

from stimloop_capture.video.frames import Floats, Frame, Pixels
from stimloop_core.errors import StimloopError

MAX_SIDE_PX = 8192
"""Allows 8K video. Larger frames are refused before they can exhaust memory."""
MIN_FPS, MAX_FPS = 1, 1000
_DEFAULT_FPS = 30.0
_CAPTURE_RATE_TAG = "com.android.capture.fps"
_PLAYBACK_FPS = (20, 62)
"""Slow motion is stored at 24 to 60 frames a second."""
_MIN_SLOWDOWN = 1.8
_MIN_REAL_TIME_AUDIO_HZ = 32_000
"""Slow motion has no audio, shorter audio, or audio stretched to 12 kHz, as Samsung's is."""
_MIN_SEEK_S = 2.0
_MIN_UNFILTERED_PX = 720
"""From this shorter side up, a frame that no other refers to is not deblocked. That saves a tenth
of the decoding time, and the crop for the pose network is too coarse to show the blocks."""
_PLANAR_YUV = {f"yuv{range_}{layout}p" for range_ in ("", "j") for layout in (420, 422, 444)}
_BT601, _BT709 = (0.299, 0.114), (0.2126, 0.0722)
"""The luma coefficients of red and blue."""


def select_video_stream(container: InputContainer, name: str) -> VideoStream:
    """Return the first video stream that is not a cover image, after checking its size."""
    streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not streams or streams[0].codec_context is None:
        raise StimloopError(f"{name} holds no video, or is cut short. Choose a whole MP4 or WebM.")
    stream, decoder = streams[0], streams[0].codec_context
    if max(decoder.width, decoder.height) > MAX_SIDE_PX:
        raise StimloopError(
            f"{name} is {decoder.width}×{decoder.height} pixels. "
            f"Scale it down to at most {MAX_SIDE_PX} a side."
        )
    # Decoding on several threads holds frames back and costs more CPU in all.
    decoder.thread_count = 1
    if min(decoder.width, decoder.height) >= _MIN_UNFILTERED_PX:
        decoder.options = decoder.options | {"skip_loop_filter": "noref"}
    return stream


def get_time_scale(container: InputContainer, stored_fps: float) -> float:
    """Return the real seconds in one second of the file: under 1 for Android slow motion.

    Android stores high-speed video at a playback rate, and the capture rate in a tag. It also tags
    real-time video, and re-encoding can keep the tag while it drops frames.
    """
    tags = {key.lower(): value for key, value in container.metadata.items()}
    try:
        capture_fps = float(tags.get(_CAPTURE_RATE_TAG, ""))
    except ValueError:
        return 1.0
    is_slowed = _MIN_SLOWDOWN * stored_fps <= capture_fps <= MAX_FPS
    if not (is_slowed and _PLAYBACK_FPS[0] <= stored_fps <= _PLAYBACK_FPS[1]):
        return 1.0
    duration_s = (container.duration or 0) / av.time_base
    for audio in container.streams.audio:
        audio_s = float((audio.duration or 0) * (audio.time_base or 0)) or duration_s
        audio_hz = audio.codec_context.sample_rate if audio.codec_context else 0
        if audio_hz >= _MIN_REAL_TIME_AUDIO_HZ and audio_s > 0.9 * duration_s:
            return 1.0
    return stored_fps / capture_fps


def decode_frames(
    container: InputContainer,
    stream: VideoStream,
    start_s: float = 0.0,
    time_scale: float | None = None,
) -> Iterator[Frame]:
    """Yield frames in display order from `start_s`. The stream starts at t = 0; t increases.

    Times are real seconds. By default `time_scale` is derived from the header's frame rate.
    """
    time_scale = time_scale or get_time_scale(container, float(stream.average_rate or 0))
    period_s = 1 / float(stream.guessed_rate or _DEFAULT_FPS)
    pixel_aspect = float(stream.sample_aspect_ratio or 1)
    origin_s: float | None = None
    upright: Floats | None = None
    t = -period_s
    for av_frame in _decode_av_frames(container, stream, start_s / time_scale):
        if upright is None:
            upright = _get_orientation(av_frame) @ np.diag([pixel_aspect, 1.0])
            is_identity = np.array_equal(upright, np.eye(2))
        if av_frame.time is None:  # a bare H.264 or MJPEG stream
            t += period_s
        else:
            # Timestamps jump back in concatenated recordings and after a camera restart.
            if origin_s is None or av_frame.time - origin_s <= t:
                origin_s = av_frame.time - (t + period_s)
            t = av_frame.time - origin_s
        if t * time_scale >= start_s:
            frame = _convert_av_frame(t * time_scale, av_frame)
            yield frame if is_identity else frame.apply_transform(upright)


def _decode_av_frames(
    container: InputContainer, stream: VideoStream, start_s: float
) -> Iterator[av.VideoFrame]:
    """Yield the first frame, for the origin, then those from the key frame before `start_s`."""
    av_frames = container.decode(stream)
    for first in av_frames:
        yield first
        if start_s > _MIN_SEEK_S and first.pts is not None and stream.time_base:
            container.seek(first.pts + int(start_s / stream.time_base), stream=stream)
            av_frames = (p for p in container.decode(stream) if p.pts != first.pts)
        break
    yield from av_frames


def _get_orientation(av_frame: av.VideoFrame) -> Floats:
    """Return the display matrix's 90° rotations and flips, as a 2×2 matrix."""
    tag = av_frame.side_data.get(SideData.DISPLAYMATRIX)
    if tag is None:
        return np.eye(2)
    matrix = np.frombuffer(bytes(tag), np.int32).reshape(3, 3)[:2, :2].T.astype(float)
    is_axis_preserving = abs(matrix[0, 0]) >= abs(matrix[0, 1])
    return np.where(matrix < 0, -1.0, 1.0) * (np.eye(2) if is_axis_preserving else 1 - np.eye(2))


class JpegDecoder:
    """Keeps the YUV planes, so that only the pixels in use are converted to RGB."""

    def __init__(self, max_pixels: int = MAX_SIDE_PX**2) -> None:
        self._decoder = av.CodecContext.create("mjpeg", "r")
        self._decoder.options, self._decoder.thread_count = {"max_pixels": str(max_pixels)}, 1

    def decode_frame(self, jpeg: bytes) -> Frame | None:
        """Return None if `jpeg` is not one image of at most `max_pixels`."""
        try:
            # An empty packet would flush and end the decoder.
            [av_frame] = self._decoder.decode(av.Packet(jpeg)) if jpeg else []
        except (av.FFmpegError, ValueError):
            return None
        return _convert_av_frame(0.0, av_frame)


def _convert_av_frame(t: float, av_frame: av.VideoFrame) -> Frame:
    if av_frame.format.name not in _PLANAR_YUV:
        return Frame(t, av_frame.to_ndarray(format="rgb24"))
    planes: list[Pixels] = [
        np.frombuffer(memoryview(plane), np.uint8).reshape(-1, plane.line_size)[:, : plane.width]
        for plane in av_frame.planes
    ]
    luma_weights = _BT709 if av_frame.colorspace == Colorspace.ITU709 else _BT601
    full_range = av_frame.color_range == ColorRange.JPEG or "yuvj" in av_frame.format.name
    return Frame.from_planes(t, planes, _build_yuv_to_rgb_matrix(*luma_weights, full_range))


@cache
def _build_yuv_to_rgb_matrix(red: float, blue: float, full_range: bool) -> Floats:
    luma = np.array([red, 1 - red - blue, blue])
    to_yuv = np.array(
        [luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)]
    )
    black, spans = (0, [255, 255, 255]) if full_range else (16, [219, 224, 224])
    linear = np.linalg.inv(to_yuv) * 255 / spans
    return np.column_stack([linear, -linear @ [black, 128, 128]])
