"""Detects gaps, flat channels and saturated channels in EMG windows."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from stimloop_core.models.emg import STEP_S, WINDOW_S, Fault
from stimloop_features.emg.resampling import Floats

MIN_RECEIVED_FRACTION = 0.5
MAX_CLIPPED_FRACTION = (
    0.5  # An 8-bit bracelet clips some peaks of every strong gesture; that is usable.
)
# A quiet channel also spends long at its extremes, but they are only a few counts apart.
MIN_SATURATED_RANGE_COUNTS = 32
_OVERLAPPING_WINDOW_COUNT = round(WINDOW_S / STEP_S) - 1

ChannelFault = tuple[Fault, str | None]


class FaultDetector:
    """Needs neither the sensor's unit nor its range."""

    def __init__(self, channels: Sequence[str]) -> None:
        self._channels = channels
        self._quantization_step = (
            np.inf
        )  # The smallest change yet seen: one count of the converter.
        self._pending_faults: list[ChannelFault] = []

    def detect_faults(
        self, raw: Floats, received: NDArray[np.bool_]
    ) -> Iterator[ChannelFault | None]:
        """Yield a fault or None for each window of `raw`, with axes (window, channel, sample)."""
        changes = np.abs(raw[..., 1:] - raw[..., :-1])
        min_changes = np.where(changes > 0, changes, np.inf).min(axis=(1, 2))
        quantization_steps = np.minimum.accumulate(np.minimum(min_changes, self._quantization_step))
        self._quantization_step = quantization_steps[-1]
        high, low = raw.max(axis=2), raw.min(axis=2)
        clipped_fraction = ((raw == high[..., None]) | (raw == low[..., None])).mean(axis=2)
        has_wide_range = high - low >= MIN_SATURATED_RANGE_COUNTS * quantization_steps[:, None]
        for received_fraction, flat, saturated in zip(
            received.mean(axis=1),
            high == low,
            has_wide_range & (clipped_fraction >= MAX_CLIPPED_FRACTION),
            strict=True,
        ):
            if received_fraction < MIN_RECEIVED_FRACTION:
                fault: ChannelFault = (Fault.GAP, None)
            elif flat.any():
                fault = (Fault.FLAT, self._channels[flat.argmax()])
            elif saturated.any():
                fault = (Fault.SATURATED, self._channels[saturated.argmax()])
            else:
                # The next windows still hold part of the fault, and the jump as it ends.
                yield self._pending_faults.pop() if self._pending_faults else None
                continue
            self._pending_faults = [fault] * _OVERLAPPING_WINDOW_COUNT
            yield fault
