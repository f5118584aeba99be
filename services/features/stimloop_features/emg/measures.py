"""Computes EMG window features. Arrays are filtered, with axes (window, channel, sample)."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from stimloop_features.emg.resampling import Floats
from stimloop_features.medians import compute_median

# Each floor is a share of the window's own level, so that nothing depends on the sensor's unit.
_AMPLITUDE_FLOOR = 0.01
_VARIANCE_FLOOR = 0.02
_MAX_POWER_MEDIANS = 9  # Clips Gaussian noise at two standard deviations.
_EPSILON = 1e-100


def compute_features(windows: Floats) -> Floats:
    """Hudgins' four time-domain features, then the log covariance; see `EmgWindow.features`."""
    slopes = windows[..., 1:] - windows[..., :-1]
    parts = [
        _compute_log_amplitude(windows),
        _compute_log_amplitude(slopes),
        _compute_zero_crossing_rate(windows),
        _compute_zero_crossing_rate(slopes),
        _compute_log_covariance(windows),
    ]
    return np.concatenate(parts, axis=1)


def compute_effort(windows: Floats) -> Floats:
    """Return the winsorized root mean square, which undetected stimulator pulses barely raise."""
    power = np.square(windows)
    limits = _MAX_POWER_MEDIANS * compute_median(power, axis=-1)[..., None]
    return np.asarray(np.sqrt(np.minimum(power, limits).mean(axis=(1, 2))))


def _compute_log_amplitude(windows: Floats) -> Floats:
    """The logarithm equalizes the variance of strong and weak gestures."""
    level = np.abs(windows).mean(axis=2)
    return np.asarray(
        np.log(level + _AMPLITUDE_FLOOR * level.mean(axis=1, keepdims=True) + _EPSILON)
    )


def _compute_zero_crossing_rate(windows: Floats) -> Floats:
    return np.asarray((windows[..., 1:] * windows[..., :-1] < 0).mean(axis=2))


def _compute_log_covariance(windows: Floats) -> Floats:
    """Vectorize the channel covariance's matrix logarithm, which suits Euclidean distance."""
    eigenvalues, eigenvectors = np.linalg.eigh(
        windows @ windows.transpose(0, 2, 1) / windows.shape[2]
    )
    logs = np.log(
        eigenvalues + _VARIANCE_FLOOR * eigenvalues.mean(axis=1, keepdims=True) + _EPSILON
    )
    matrices = (eigenvectors * logs[:, None, :]) @ eigenvectors.transpose(0, 2, 1)
    rows, columns, weights = _get_upper_triangle(windows.shape[1])
    return np.asarray(matrices[:, rows, columns] * weights)


@cache
def _get_upper_triangle(size: int) -> tuple[NDArray[np.intp], NDArray[np.intp], Floats]:
    """Return the row and column indices, and the weights that preserve the Frobenius norm."""
    rows, columns = np.triu_indices(size)
    return rows, columns, np.where(rows == columns, 1, np.sqrt(2))
