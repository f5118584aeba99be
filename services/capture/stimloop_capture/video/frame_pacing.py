"""Delivers frames in real time: paced by their timestamps, or the latest from a device."""

import math
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

from stimloop_capture.video.frames import Frame
from stimloop_core.errors import StimloopError
from stimloop_core.running.clock import monotonic

MAX_LATENESS_S = 0.15
"""A frame this late is still used, so that a short stall leaves `run` agreeing with `analyze`."""
_MAX_FRAME_GAP_S = 0.5
"""If decoding is slower than real time, a late frame is still yielded at this interval."""
_MAX_DECODE_DELAY_S = 1 / 60
LEAD_IN_S = 0.25
"""Delay before the first frame is due, for initialization and decoding."""
RETRY_INTERVAL_S = 0.5
MAX_CLOCK_DRIFT = 0.001
"""How much slower than ours a source's clock may run without its samples seeming late."""
_STALL_TIMEOUT_S, _OPEN_TIMEOUT_S = 1.0, 5.0
_POLL_INTERVAL_S = 0.25


class CapturedFrame(NamedTuple):
    frame: Frame
    captured: float
    """Capture time on the monotonic clock; never later than the time of receipt."""
    dropped: int = 0
    """The number of frames dropped since the previous one."""


class SourceLost(NamedTuple):
    problem: str


def pace_frames(
    frames: Iterable[Frame], start_time: float, stop: threading.Event
) -> Iterator[CapturedFrame]:
    """Yield each frame at `start_time + frame.t`. It is decoded before it is due."""
    dropped, last_due, last_yielded = 0, -math.inf, monotonic()
    for frame in frames:
        due = start_time + frame.t
        while (early_s := due - monotonic()) > 0 and not stop.is_set():
            stop.wait(early_s)
        if stop.is_set():
            return
        if -early_s > MAX_LATENESS_S and monotonic() - last_yielded < _MAX_FRAME_GAP_S:
            dropped += 1
            continue
        yield CapturedFrame(frame, due, dropped)
        dropped, last_yielded = 0, monotonic()
        # Decoding immediately would compete for CPU with the stages that process this frame.
        stop.wait(due + min((due - last_due) / 2, _MAX_DECODE_DELAY_S) - monotonic())
        last_due = due


Device = Callable[[], Generator[CapturedFrame, None, None]]
"""Opens a camera or stream and reads it until it ends or raises `StimloopError`."""


class LatestFrameReader:
    """Reads a device on a thread, keeps only the latest frame, and reopens it after a loss."""

    def __init__(self, device: Device, name: str, stop: threading.Event) -> None:
        self._device, self._name, self._stop = device, name, stop
        self._condition = threading.Condition()
        self._latest: CapturedFrame | None = None
        self._problem = ""
        self._failure: Exception | None = None

    def __iter__(self) -> Iterator[CapturedFrame | SourceLost]:
        reader = threading.Thread(target=self._read_device, name="device", daemon=True)
        reader.start()
        deadline = monotonic() + _OPEN_TIMEOUT_S
        while not self._stop.is_set():
            ended = not reader.is_alive()
            with self._condition:
                self._condition.wait_for(lambda: self._latest, _POLL_INTERVAL_S)
                captured_frame, self._latest, problem = self._latest, None, self._problem
            if self._failure:
                raise self._failure
            if captured_frame:
                deadline = monotonic() + _STALL_TIMEOUT_S
                yield captured_frame
            elif ended:
                return
            elif problem or monotonic() > deadline:
                yield SourceLost(
                    problem or f"No picture comes from {self._name}. Check its connection."
                )
        reader.join(_STALL_TIMEOUT_S)  # The next session may open the same device.

    def _read_device(self) -> None:
        while not self._stop.is_set():
            try:
                with closing(self._device()) as captured_frames:
                    for captured_frame in captured_frames:
                        if self._stop.is_set():
                            return
                        self._store_latest(captured_frame)
                return
            except StimloopError as error:
                self._problem = str(error)
            except Exception as error:  # Re-raised in __iter__, where it ends the service.
                self._failure = error
                return
            self._stop.wait(RETRY_INTERVAL_S)

    def _store_latest(self, captured_frame: CapturedFrame) -> None:
        with self._condition:
            dropped = captured_frame.dropped + (self._latest.dropped + 1 if self._latest else 0)
            self._latest, self._problem = captured_frame._replace(dropped=dropped), ""
            self._condition.notify()
