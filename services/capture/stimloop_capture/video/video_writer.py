"""Writes H.264 MP4 files that browsers and phones play."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
from av.video.reformatter import Colorspace

from stimloop_capture.video.frames import Pixels
from stimloop_core.errors import StimloopError
from stimloop_core.files import replace_atomically

_TICK_S = Fraction(1, 90_000)
_DETERMINISTIC_X264_PARAMS = "cpu-independent=1"
"""Otherwise, on some processors, x264's output depends on what its memory held before."""


def write_video(
    path: Path | str, images: Iterable[tuple[float, Pixels]], fps: float = 30.0, crf: int = 20
) -> None:
    """Write (seconds, RGB image) pairs to `path` atomically.

    Each image keeps its own time; `fps` is the nominal rate. A lower `crf` is sharper and larger.
    """
    path = Path(path)
    try:
        with (
            replace_atomically(path) as temporary_path,
            av.open(
                f"file:{temporary_path}", "w", "mp4", options={"movflags": "+faststart"}
            ) as container,
        ):
            stream = container.add_stream(
                "libx264",
                rate=Fraction(fps).limit_denominator(1001),
                options={
                    "crf": str(crf),
                    "preset": "veryfast",
                    "x264-params": _DETERMINISTIC_X264_PARAMS,
                },
            )
            encoder = stream.codec_context
            stream.time_base = encoder.time_base = _TICK_S
            encoder.thread_count = 1
            encoder.colorspace = Colorspace.ITU601
            frame_count = 0
            for t, rgb in images:
                if not frame_count:  # 4:2:0 colour needs even sides
                    encoder.height, encoder.width = (side - side % 2 for side in rgb.shape[:2])
                av_frame = av.VideoFrame.from_ndarray(
                    rgb[: encoder.height, : encoder.width], "rgb24"
                )
                av_frame.pts, av_frame.time_base = round(t / _TICK_S), _TICK_S
                container.mux(stream.encode(av_frame))
                frame_count += 1
            if not frame_count:
                raise StimloopError(f"There are no frames to write to {path}.")
            container.mux(stream.encode())
    except (OSError, av.FFmpegError) as error:
        raise StimloopError(
            f"{path} cannot be written ({error.strerror}). Choose another path."
        ) from None
