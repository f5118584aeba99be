"""Blocks of consecutive samples: the common output of every sensor source."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stimloop_capture.sensors.sample_file import Floats
from stimloop_core.wire.sensors import MAX_BLOCK_VALUES

BLOCK_S = 0.1
"""CPU use grows with the message rate, and decision latency with the block duration."""
_MAX_BLOCK_S = 0.25
_MAX_VALUE = 1e30


class Block(NamedTuple):
    t: Floats
    values: Floats
    """A row for each time; NaN where a value is missing."""
    rate_hz: float = 0.0
    channels: tuple[str, ...] = ()
    """Empty if the source does not name them."""

    def select_rows(self, rows: slice | np.ndarray) -> "Block":
        return Block(self.t[rows], self.values[rows], self.rate_hz, self.channels)

    def select_valid_after(self, t: float) -> "Block":
        """Return the rows after `t`, without empty, out-of-order or duplicate ones."""
        is_in_range = np.abs(self.values) < _MAX_VALUE
        if is_in_range.size and is_in_range.all() and self._is_increasing_from(t):
            return self
        values = np.where(is_in_range, self.values, np.nan)
        valid = self._replace(values=values).select_rows(
            np.isfinite(self.t) & np.isfinite(values).any(1)
        )
        return valid.select_rows(
            valid.t > np.maximum.accumulate(np.concatenate([[t], valid.t]))[:-1]
        )

    def _is_increasing_from(self, t: float) -> bool:
        return bool(t < self.t[0] and self.t[-1] < np.inf and (self.t[1:] > self.t[:-1]).all())

    def shift_time(self, offset_s: float) -> "Block":
        return self._replace(t=(self.t + offset_s).round(6))

    def split_for_messages(self, interval_s: float | None = None) -> Iterator["Block"]:
        """Yield blocks that fit a message, split at multiples of `interval_s` or as needed."""
        if not len(self.t):
            return
        max_rows = MAX_BLOCK_VALUES // (self.values.shape[1] + 1)
        if not interval_s and len(self.t) <= max_rows and self.t[-1] - self.t[0] < _MAX_BLOCK_S:
            yield self
            return
        slots = (
            (self.t + 1e-7) // interval_s if interval_s else (self.t - self.t[0]) // _MAX_BLOCK_S
        )
        start = 0
        for stop in [*(np.flatnonzero(np.diff(slots)) + 1).tolist(), len(self.t)]:
            for first in range(start, stop, max_rows):
                yield self.select_rows(slice(first, min(first + max_rows, stop)))
            start = stop
