"""Reads a network camera's stream through FFmpeg."""

import math
import threading
from collections.abc import Generator
from urllib.parse import urlsplit

import av
from av.stream import Discard

from stimloop_capture.video.decoding import decode_frames, select_video_stream
from stimloop_capture.video.frame_pacing import (
    LEAD_IN_S,
    MAX_CLOCK_DRIFT,
    CapturedFrame,
    pace_frames,
)
from stimloop_core.errors import StimloopError
from stimloop_core.running.clock import monotonic

SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "tcp", "udp", "srt")
OPEN_TIMEOUT_S, READ_TIMEOUT_S = 5.0, 3.0
_OPTIONS = {
    # A playlist must not lead FFmpeg to this machine's files.
    "protocol_whitelist": ",".join((*SCHEMES, "rtp", "tls", "crypto", "httpproxy")),
    "rtsp_flags": "prefer_tcp",
    "allowed_media_types": "video",
    "analyzeduration": "500000",  # microseconds; the default holds back the first 5 s
}
_FORMATS_WITHOUT_TIMESTAMPS = {"mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc"}
"""FFmpeg synthesizes timestamps at 25 frames a second for these."""


def redact_stream_url(url: str) -> str:
    """Validate `url`, and return a description without its credentials, path or query."""
    try:
        parts = urlsplit(url)
        # With an unescaped / ? or # in a password, what looks like the host is part of it.
        if parts.scheme not in SCHEMES or not parts.hostname or parts.port == 0:
            raise ValueError(parts.scheme)
    except ValueError:
        raise StimloopError(
            "The stream's URL must look like rtsp://user:password@host:554/path, with special "
            f"characters percent-encoded, and use one of {', '.join(SCHEMES)}."
        ) from None
    if "@" in parts.path + parts.query + parts.fragment:
        return f"the {parts.scheme} stream"
    return f"the stream at {parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def read_stream(url: str) -> Generator[CapturedFrame, None, None]:
    """Yield frames spaced by their own timestamps, so that network delay shows as latency."""
    name = redact_stream_url(url)
    try:
        with av.open(
            url,
            options=_OPTIONS,
            timeout=(OPEN_TIMEOUT_S, READ_TIMEOUT_S),
        ) as container:
            stream = select_video_stream(container, f"T{name[1:]}")
            for other in container.streams:
                # Any packet resets the read timeout, so audio would mask stalled video.
                if other.index != stream.index:
                    other.discard = Discard.all
            if (container.size or 0) > 0:  # A recording: it arrives as fast as it is read.
                start_time = monotonic() + LEAD_IN_S
                yield from pace_frames(
                    decode_frames(container, stream), start_time, threading.Event()
                )
                return
            has_timestamps = container.format.name not in _FORMATS_WITHOUT_TIMESTAMPS
            captured, last_t = math.inf, 0.0
            for frame in decode_frames(container, stream):
                expected = (
                    captured + (frame.t - last_t) * (1 + MAX_CLOCK_DRIFT)
                    if has_timestamps
                    else math.inf
                )
                captured, last_t = min(expected, monotonic()), frame.t
                yield CapturedFrame(frame, captured)
    except (av.FFmpegError, OSError) as error:  # Their own text holds the whole URL.
        cause = "no answer" if isinstance(error, av.ExitError) else error.strerror
        raise StimloopError(
            f"Cannot read {name} ({cause}). Check the address, the password and the network."
        ) from None
    raise StimloopError(f"The picture from {name} has stopped. Check the camera and the network.")
