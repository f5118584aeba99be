"""Cancels periodic interference, and flags windows that interference dominates.

Surface EMG is dense noise with no correlation beyond about 20 ms. Mains hum and a stimulator's
train are periodic, and remain so after aliasing and clipping, so some lag in whole samples repeats
them at any frequency and sample rate. A train that is too slow to repeat within `MAX_LAG_S`, or
whose pulses the sampling mostly misses, is sparse instead.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.fft import next_fast_len

from stimloop_core.models.emg import STEP_S
from stimloop_features.emg.resampling import Floats
from stimloop_features.medians import compute_median

MIN_LAG_S, MAX_LAG_S = 0.02, 0.2
CORRELATION_SPAN_S = 0.3
# In standard errors of the correlation of aperiodic noise. The best of all lags is tested.
MIN_Z_SCORE = 4.5
MIN_CORRELATION, CERTAIN_CORRELATION = 0.15, 0.6
# Above this fraction of the power, incomplete cancellation could pass for muscle activity.
MAX_PERIODIC_FRACTION = 0.7
MIN_STEADY_S = 1.5  # A prescription's train lasts at most 1 s.
MAX_RESIDUAL_CORRELATION = 0.35
# An impulse exceeds this multiple of the median instantaneous power: 4.3 standard deviations of one
# Gaussian channel.
IMPULSE_POWER_RATIO = 40
MAX_IMPULSE_FRACTION = 0.4  # Of the window's energy.
_EPSILON = 1e-200


class InterferenceCanceller:
    def __init__(self, rate_hz: float, window_length: int) -> None:
        self._window_length = window_length
        self._span = round(CORRELATION_SPAN_S * rate_hz)
        self._min_lag = round(MIN_LAG_S * rate_hz)
        self._periodic_count = 0
        self.history_length = self._span + round(MAX_LAG_S * rate_hz) - window_length
        """The number of samples that `clean_windows` needs before each window."""

    def clean_windows(self, signals: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """Return the windows without periodic interference, and which ones interference dominates.

        `signals` has the axes (window, channel, sample), and holds consecutive windows with their
        history. A window without significant periodicity is returned unchanged.
        """
        windows = signals[..., -self._window_length :].copy()
        is_dominated = np.zeros(len(signals), dtype=bool)
        for index, correlations in enumerate(self._compute_correlations(signals, self._span)):
            residual = self._cancel_period(signals[index], correlations)
            self._periodic_count = 0 if residual is None else self._periodic_count + 1
            if residual is None:
                continue
            if correlations.max() > MAX_PERIODIC_FRACTION:
                is_dominated[index] = not self._is_cancellation_reliable(residual)
            cleaned = residual[:, -self._window_length :]
            if np.square(cleaned).sum() < np.square(windows[index]).sum():
                windows[index] = cleaned
        return windows, is_dominated | _detect_impulses(windows)

    def _cancel_period(self, signal: Floats, correlations: Floats) -> Floats | None:
        """Return the last span after a comb filter at the best lag, or None if it is aperiodic."""
        offset = int(correlations.argmax())
        if correlations[offset] <= MIN_CORRELATION:
            return None
        # This scale preserves the covariance of whatever is uncorrelated at the lag.
        delayed = signal[:, offset : offset + self._span]
        residual = (signal[:, -self._span :] - delayed) / math.sqrt(2)
        threshold = min(MIN_Z_SCORE * self._estimate_standard_error(residual), CERTAIN_CORRELATION)
        return residual if correlations[offset] > threshold else None

    def _is_cancellation_reliable(self, residual: Floats) -> bool:
        """Whether the interference has outlasted any train, and left no periodic residual."""
        if self._periodic_count * STEP_S < MIN_STEADY_S:
            return False
        correlations = self._compute_correlations(residual[None], self._window_length)
        return bool(correlations.max() < MAX_RESIDUAL_CORRELATION)

    def _compute_correlations(self, signals: Floats, span: int) -> Floats:
        """Correlate the last `span` samples with earlier ones, from the longest lag down."""
        lag_count = signals.shape[2] - span - self._min_lag + 1
        size = next_fast_len(signals.shape[2], real=True)
        padded = np.zeros((2, *signals.shape[:2], size))
        padded[0, ..., : signals.shape[2]], padded[1, ..., :span] = signals, signals[..., -span:]
        whole, latest = np.fft.rfft(padded)
        products = np.fft.irfft((whole * latest.conj()).sum(axis=1), size)[:, :lag_count]
        cumulative = np.zeros((len(signals), signals.shape[2] + 1))
        cumulative[:, 1:] = np.square(signals).sum(axis=1).cumsum(axis=1)
        energies = cumulative[:, span:] - cumulative[:, :-span]
        return np.asarray(2 * products / (energies[:, :lag_count] + energies[:, -1:] + _EPSILON))

    def _estimate_standard_error(self, noise: Floats) -> float:
        """Bartlett's formula, for correlated channels and samples whose amplitude varies."""
        noise = noise / math.sqrt(np.square(noise).sum() + _EPSILON)
        power_spectrum = np.square(np.abs(np.fft.rfft(noise))).sum(axis=0)
        autocorrelation = np.fft.irfft(power_spectrum, self._span)[1 : self._min_lag // 2]
        temporal_factor = 1 + 2 * np.square(autocorrelation).sum()
        spatial_factor = np.square(noise @ noise.T).sum()
        # At a contraction's onset, a few samples hold all of the energy.
        power = np.square(noise).sum(axis=0)
        envelope = np.convolve(power, np.ones(self._min_lag) / self._min_lag)
        return math.sqrt(temporal_factor * spatial_factor * np.square(envelope).sum())


def _detect_impulses(windows: Floats) -> NDArray[np.bool_]:
    power = np.square(windows).sum(axis=1)
    is_impulse = power > IMPULSE_POWER_RATIO * compute_median(power, axis=-1)[..., None]
    return np.asarray((power * is_impulse).sum(axis=1) > MAX_IMPULSE_FRACTION * power.sum(axis=1))
