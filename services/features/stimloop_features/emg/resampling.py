"""Resamples irregularly timed samples to a uniform clock, by zero-order hold."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

MAX_HOLD_S = 0.05  # A quarter of a window. A Myo bracelet pauses this long in normal use.
_MAX_VALUE = 1e30  # Above any sensor's range, and its square is finite.


class Segment(NamedTuple):
    """Consecutive ticks of the clock."""

    first_tick: int
    samples: Floats
    received: NDArray[np.bool_]
    """False where the previous sample is held in place of a missing one."""


class Resampler:
    """Gives each tick the first sample nearest to it. Late and incomplete samples are dropped."""

    def __init__(self, rate_hz: float) -> None:
        self._rate_hz = rate_hz
        self._origin_s = 0.0
        self._tick = -1
        self._last: Floats | None = None

    def get_tick_time(self, tick: int) -> float:
        return round(self._origin_s + tick / self._rate_hz, 6)

    def resample_block(self, t: Floats, samples: Floats) -> Iterator[Segment]:
        """Yield contiguous segments. One that does not start at the previous end follows a gap."""
        is_valid = (np.abs(samples) < _MAX_VALUE).all(axis=1) & np.isfinite(t)
        t, samples = t[is_valid], samples[is_valid]
        if not len(t):
            return
        if self._last is None:
            self._origin_s, self._last = float(t[0]), samples[0]
        ticks = np.rint((t - self._origin_s) * self._rate_hz).astype(np.int64)
        first_tick = self._tick + 1
        if (ticks == np.arange(first_tick, first_tick + len(ticks))).all():  # One sample per tick.
            self._tick, self._last = int(ticks[-1]), samples[-1].copy()
            yield Segment(first_tick, samples, np.ones(len(ticks), dtype=bool))
            return
        ticks = np.concatenate([[self._tick], ticks])
        samples = np.vstack([self._last, samples])
        is_new = np.concatenate([[True], ticks[1:] > np.maximum.accumulate(ticks)[:-1]])
        ticks, samples = ticks[is_new], samples[is_new]
        self._tick, self._last = int(ticks[-1]), samples[-1].copy()

        gaps = np.flatnonzero(np.diff(ticks) - 1 > MAX_HOLD_S * self._rate_hz) + 1
        for start, end in pairwise([0, *gaps, len(ticks)]):
            # Row 0 was emitted with the previous block, and only supplies the held value.
            output_ticks = np.arange(ticks[start] + (start == 0), ticks[end - 1] + 1)
            if len(output_ticks):
                rows = np.searchsorted(ticks, output_ticks, side="right") - 1
                yield Segment(int(output_ticks[0]), samples[rows], ticks[rows] == output_ticks)
