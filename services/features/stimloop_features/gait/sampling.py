"""Resamples irregularly timed IMU samples to `RATE_HZ`, and flags signal faults."""

import numpy as np
from numpy.typing import NDArray

from stimloop_features.gait.events import Fault

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

RATE_HZ = 100
G_M_S2 = 9.80665
FAULTS: tuple[Fault | None, ...] = (None, "gap", "flat", "saturated", "no gravity")
GAP_S = 0.21  # Half a quick step: a shorter gap cannot hide a contact.
FLAT_S, FLAT_REPEATS = 0.4, 7  # The noise of a working sensor changes its reading sooner.
SATURATED_S, SATURATED_REPEATS = 0.025, 2
MIN_SENSOR_RANGE_M_S2 = 1.9 * G_M_S2  # Sensors clip at 2 g or above.


def seconds_to_ticks(seconds: float) -> int:
    """A duration in samples of the grid."""
    return round(seconds * RATE_HZ)


class Resampler:
    """Interpolates one unbroken run of samples. Its first sample is tick 0."""

    def __init__(self, start: float, first: Floats) -> None:
        self._start = start
        self._t = 0.0
        self._values = first
        self._next_tick = 0
        self._count = 0
        self._changed_t = np.zeros(3)
        self._changed_count = np.zeros(3, np.int64)
        self._max_magnitude = np.abs(first[:3])

    def get_tick_time(self, tick: float) -> float:
        return round(self._start + tick / RATE_HZ, 4)

    def resample_block(self, t: Floats, values: Floats) -> tuple[Floats, Indices]:
        """The ticks that these samples complete, and each one's index in FAULTS."""
        t = np.concatenate([[self._t], t - self._start])
        values = np.vstack([self._values, values])
        faults = self._detect_faults(t, values[:, :3])
        grid = np.arange(self._next_tick, int(t[-1] * RATE_HZ) + 2) / RATE_HZ
        grid = grid[grid <= t[-1]]
        self._t, self._values, self._next_tick = t[-1], values[-1], self._next_tick + len(grid)
        resampled = np.column_stack([np.interp(grid, t, column) for column in values.T])
        return resampled, faults[np.searchsorted(t[1:], grid)]

    def _detect_faults(self, t: Floats, acceleration: Floats) -> Indices:
        changed = acceleration[1:] != acceleration[:-1]
        now, magnitude = t[1:, None], np.abs(acceleration[1:])
        count = self._count + np.arange(1, len(t))[:, None]
        changed_t = np.maximum.accumulate(np.where(changed, now, self._changed_t))
        changed_count = np.maximum.accumulate(np.where(changed, count, self._changed_count))
        max_magnitude = np.maximum.accumulate(np.maximum(magnitude, self._max_magnitude))
        self._changed_t, self._changed_count = changed_t[-1], changed_count[-1]
        self._max_magnitude, self._count = max_magnitude[-1], int(count[-1, 0])

        held_s, repeats = now - changed_t, count - changed_count
        at_limit = (magnitude > MIN_SENSOR_RANGE_M_S2) | (
            (magnitude == max_magnitude) & (magnitude > 1.1 * G_M_S2)
        )
        saturated = at_limit & (held_s > SATURATED_S) & (repeats >= SATURATED_REPEATS)
        flat = (held_s > FLAT_S) & (repeats >= FLAT_REPEATS)
        faults = np.zeros(len(now), np.int64)
        faults[flat.any(axis=1)] = FAULTS.index("flat")
        faults[saturated.any(axis=1)] = FAULTS.index("saturated")
        faults[np.diff(t) > GAP_S] = FAULTS.index("gap")
        return faults
