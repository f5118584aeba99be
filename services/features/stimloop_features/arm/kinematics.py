"""Speed, duration, straightness and smoothness of one point-to-point movement."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

KINEMATIC_MEASURES = {
    "hand_peak_speed": 0.24,
    "movement_time": 0.16,
    "path_ratio": 0.07,
    "smoothness": 0.07,
}
"""Each one's mean relative error on rendered reaches, from benchmarks/reaching.py."""
RATE_HZ = 30
_SMOOTHING_S = 0.07
_RADIUS = round(3 * _SMOOTHING_S * RATE_HZ)
_KERNEL = np.exp(-0.5 * (np.arange(-_RADIUS, _RADIUS + 1) / RATE_HZ / _SMOOTHING_S) ** 2)
_KERNEL /= _KERNEL.sum()
_ONSET_FRACTION = 0.05
"""Of the displacement. The movement runs from this fraction to its complement."""
_SPARC_CUTOFF_HZ, _SPARC_THRESHOLD, _SPARC_PADDING = 10, 0.05, 16


def resample_series(times: Array, values: Array) -> Array:
    """Return the columns of `values` at `RATE_HZ`, after a median of three and a Gaussian."""
    padded = np.concatenate([values[:1], values, values[-1:]])
    before, after = padded[:-2], padded[2:]
    despiked = values.clip(np.minimum(before, after), np.maximum(before, after))
    ticks = np.arange(-_RADIUS, round((times[-1] - times[0]) * RATE_HZ) + _RADIUS + 1)
    tick_times = times[0] + ticks / RATE_HZ
    columns = (np.interp(tick_times, times, column) for column in despiked.T)
    return np.transpose([np.correlate(column, _KERNEL) for column in columns])


def compute_sparc(speeds: Array) -> float:
    """Return the spectral arc length of a speed profile (Balasubramanian et al., 2015)."""
    size = _SPARC_PADDING * 2 ** int(np.ceil(np.log2(len(speeds))))
    spectrum = np.abs(np.fft.rfft(speeds, size))[: size * _SPARC_CUTOFF_HZ // RATE_HZ + 1]
    spectrum /= spectrum.max()
    spectrum = spectrum[: np.flatnonzero(spectrum >= _SPARC_THRESHOLD)[-1] + 1]
    return -float(np.hypot(1 / (len(spectrum) - 1), np.diff(spectrum)).sum())


def compute_kinematics(positions: Array) -> dict[str, float]:
    """Measure the movement from the first of `positions`, at `RATE_HZ`, to the farthest."""
    distances = np.linalg.norm(positions - positions[0], axis=1)
    stop = int(np.argmax(distances >= (1 - _ONSET_FRACTION) * distances.max())) + 1
    start = int(np.flatnonzero(distances[:stop] <= _ONSET_FRACTION * distances.max())[-1])
    path = positions[start:stop]
    if len(path) < 3:
        return {}
    speeds = np.linalg.norm(np.diff(path, axis=0), axis=1) * RATE_HZ
    return {
        "hand_peak_speed": float(speeds.max()),
        "movement_time": len(speeds) / RATE_HZ,
        "path_ratio": float(speeds.sum() / RATE_HZ / np.linalg.norm(path[-1] - path[0])),
        "smoothness": compute_sparc(speeds),
    }
