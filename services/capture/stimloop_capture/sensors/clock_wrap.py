"""Unwraps clocks and sample counters that overflow."""

import numpy as np

from stimloop_capture.sensors.sample_file import Floats
from stimloop_capture.sensors.timestamps import DAY_S

MAX_REORDERING_S = 1.0
"""The maximum delay of an out-of-order packet."""
_MAX_REORDERING_SAMPLES = 32
_MAX_GAP_AT_WRAP_S = 3.0
_COMMON_MODULI = (2.0**16, 2.0**24, 2.0**32)
_HOUR_S = 3600


class ClockUnwrapper:
    """Unwraps consecutive blocks of a time column, in the column's own unit of `tick_s` seconds.

    A backward step is a wrap only if adding a known modulus makes it a short forward step. Any
    other backward step, such as a restart, is left for the caller to refuse.
    """

    def __init__(self, tick_s: float, modulus: float | None = None) -> None:
        self._tick_s, self._modulus = tick_s, modulus
        self._previous: float | None = None
        self._offset = 0.0

    def unwrap_block(self, ticks: Floats) -> Floats:
        steps = np.diff(ticks, prepend=ticks[0] if self._previous is None else self._previous)
        self._previous = float(ticks[-1])
        modulus = self._modulus = self._modulus or self._find_modulus(ticks, steps)
        if modulus is None:
            return ticks
        is_wrap = (steps < -modulus / 2) & (steps >= -modulus)
        is_late_packet = steps > modulus - min(MAX_REORDERING_S / self._tick_s, modulus / 8)
        wrap_counts = np.cumsum(is_wrap.astype(int) - is_late_packet)
        offsets = np.asarray(self._offset + modulus * wrap_counts)
        self._offset = float(offsets[-1])
        return np.asarray(ticks + offsets)

    def _find_modulus(self, ticks: Floats, steps: Floats) -> float | None:
        if not (is_backward := steps < 0).any():
            return None
        before, drops = (ticks - steps)[is_backward], -steps[is_backward]
        regular_step = float(np.quantile(steps.clip(min=0), 0.995))
        # One day is also the modulus of SampleTimeFine on the Xsens MTi 10 and 100 series.
        max_steps = {
            modulus: max(_MAX_GAP_AT_WRAP_S / self._tick_s, modulus / 64)
            for modulus in (*_COMMON_MODULI, DAY_S / self._tick_s)
        }
        # Other widths, counters converted to another unit, and minutes without hours. A restart
        # would often match one of so many moduli, so no gap is allowed at their first wrap.
        converted = [m * unit_s / self._tick_s for m in _COMMON_MODULI for unit_s in (1e-3, 1e-6)]
        for modulus in (*(2.0**bits for bits in range(8, 49)), *converted, _HOUR_S / self._tick_s):
            max_steps.setdefault(modulus, 1.5 * regular_step)
        for modulus, max_step in max_steps.items():
            is_short = modulus - drops <= min(max_step, modulus / 2)
            if (is_short & (drops <= modulus) & (before < modulus) & (ticks.max() < modulus)).any():
                return modulus
        return None


class CounterUnwrapper:
    """Converts consecutive blocks of a sample counter to sample indices from 0.

    An increment over 1 is lost samples. An empty cell or a restart counts as one sample.
    """

    def __init__(self) -> None:
        self._previous = np.nan
        self._index = -1.0

    def unwrap_block(self, counts: Floats) -> Floats:
        counts = np.where(np.abs(counts) < 2.0**53, counts, np.nan)
        steps = np.diff(counts, prepend=self._previous)
        before = counts - steps
        # Some 8-bit counters restart below 255, which is no loss.
        for modulus in (*([2.0**8] if (counts == 255).any() else []), *_COMMON_MODULI):
            is_wrap = (before < modulus) & (steps < -7 / 8 * modulus) & (steps > -modulus)
            steps[is_wrap] += modulus
            steps[(counts < modulus) & (steps > modulus - _MAX_REORDERING_SAMPLES)] -= modulus
        is_restart = (steps < -_MAX_REORDERING_SAMPLES) | ((steps < 0) & (counts <= 1))
        steps[np.isnan(steps) | is_restart] = 1
        indices = self._index + np.cumsum(steps)
        self._previous, self._index = counts[-1], indices[-1]
        return np.asarray(indices)
