"""Percentiles by nearest rank, so that each is a measured value."""

import math
from collections.abc import Sequence


def get_percentile(ordered: Sequence[float], percent: int) -> float:
    """`ordered` must be ascending and not empty."""
    return ordered[math.ceil(len(ordered) * percent / 100) - 1]
