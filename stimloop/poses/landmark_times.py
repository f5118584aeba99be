"""Derives each frame's source time from the metadata columns of a landmark table."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stimloop_capture.sensors.sample_clock import SECONDS_PER_UNIT

Floats = NDArray[np.float64]

FPS_RANGE = (2, 250)
"""The frame rates that identify a time column's unit. At most one unit can fit."""
MAX_TIME_S = 1e6
"""A later first time is a date, and becomes time 0."""


def compute_times(
    columns: Sequence[tuple[str, Floats]], row_count: int, fps: float | None
) -> Floats:
    """Return seconds for each row. `columns` holds normalized names, or "", with their values.

    Raise ValueError unless exactly one of a time column and `fps` is available.
    """
    frame_numbers = np.arange(row_count, dtype=np.float64)
    for name, values in columns:
        steps = np.diff(values[np.isfinite(values)])
        step = float(np.median(steps)) if len(steps) else 0.0
        if step <= 0:
            continue
        if ("frame" in name and "time" not in name) or (not name and step == 1):
            frame_numbers = values - values[0]
            continue
        for unit_s in SECONDS_PER_UNIT.values():
            if 1 / FPS_RANGE[1] <= step * unit_s <= 1 / FPS_RANGE[0]:
                if fps:
                    raise ValueError("holds each frame's own time. Leave out --fps")
                is_relative = 0 <= values[0] * unit_s < MAX_TIME_S
                return (values - (0 if is_relative else values[0])) * unit_s
    if not fps:
        raise ValueError(
            f"has no time column that gives {FPS_RANGE[0]} to {FPS_RANGE[1]} frames a second. "
            "Give the frame rate with --fps"
        )
    return frame_numbers / fps
