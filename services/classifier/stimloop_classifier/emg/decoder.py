"""Classifies EMG windows as gestures, rejecting uncertain and out-of-distribution ones."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from stimloop_classifier.emg.continuity import is_consecutive
from stimloop_classifier.emg.smoothing import Floats, ForwardFilter
from stimloop_core.errors import StimloopError
from stimloop_core.models.emg import STEP_S, EmgModel, EmgWindow

# All three constants were tuned on the development set.
DEFAULT_MIN_CONFIDENCE = 0.7
MAX_DISTANCE = {
    "covariance": 2.5,
    "hmm": 4.0,
    "bayes": 4.0,
}  # Root mean square standard deviations.
# Windows overlap, and a later recording differs from the calibration, so likelihoods overstate.
EVIDENCE_WEIGHT = 0.3
# Averaging removes the noise of single windows, which hides the offset of an untrained gesture.
PATTERN_SPAN_S = 1.0
# Root mean square feature offset. Tuned on the development set, for under 1% of false holds.
MAX_PATTERN_DISTANCE = {"covariance": 0.22, "hmm": 0.13, "bayes": 0.13}
# An adaptive model follows drift: each accepted window with a mismatch under the maximum moves
# its gesture's mean, by at most this fraction of the way from the calibration. Strangeness and
# mismatch, which decide a pulse, always refer to the calibration. Tuned on the development set.
MAX_ADAPTATION_MISMATCH, ADAPTATION_FRACTION, ADAPTATION_TIME_S = 2.0, 0.5, 2.5
INTERFERENCE = "interference"


class Decision(NamedTuple):
    t: float
    gesture: str | None
    """None if the window is rejected."""
    rejected: str | None
    """The rejection reason: unsure, unfamiliar, interference, or the window's fault."""
    likeliest: str | None = None
    """The gesture before rejection; None if the signal is faulty."""
    confidence: float = 0.0
    strangeness: float = 0.0
    """The distance to the nearest trained gesture, where past 1 is unfamiliar."""
    mismatch: float = 0.0
    """The distance from `gesture`'s calibration to its mean over the last `PATTERN_SPAN_S`, at any
    force. Past 1 it cannot earn a pulse. 0 if the window is rejected."""
    interference: bool = False
    """See `EmgWindow.interference`."""


class GestureDecoder:
    """Causal: one window in, one decision out."""

    def __init__(
        self,
        model: EmgModel,
        min_confidence: float = DEFAULT_MIN_CONFIDENCE,
        *,
        smooth: bool = True,
    ) -> None:
        if not 0 <= min_confidence <= 1:
            raise StimloopError(f"The minimum confidence is {min_confidence:g}; expected 0 to 1.")
        self._model = model
        self._min_confidence = min_confidence
        self._smooth = smooth and model.decoding != "bayes"
        self._feature_indices = np.array(model.montage.get_feature_indices(model.decoding))
        self._means, self._whitening = np.array(model.means), np.array(model.whitening)
        self._drifts = np.zeros_like(self._means)
        self._filter = ForwardFilter(len(model.gestures))
        self._previous_t: float | None = None
        gain_direction = np.array(model.montage.get_gain_direction(model.decoding))
        self._gain_axis = gain_direction / np.linalg.norm(gain_direction)
        self._weakest_gesture = model.gestures[(self._means @ self._gain_axis).argmin()]
        self._run_gesture: str | None = None
        self._run_features: deque[Floats] = deque(maxlen=round(PATTERN_SPAN_S / STEP_S) + 1)

    def decide(self, window: EmgWindow) -> Decision:
        if window.fault:
            self._previous_t = None
            return Decision(window.t, None, window.fault.value)
        if len(window.features) != self._model.montage.feature_count:
            raise StimloopError("The EMG has other channels than the model. Train a model on them.")
        if not is_consecutive(window.t, self._previous_t):
            self._filter = ForwardFilter(len(self._model.gestures))
            self._run_features.clear()
        self._previous_t = window.t

        features = np.array(window.features)[self._feature_indices]
        log_likelihoods, distance = self._compute_log_likelihoods(features)
        evidence = EVIDENCE_WEIGHT * (log_likelihoods - log_likelihoods.max())
        probabilities = self._filter.update(evidence) if self._smooth else np.exp(evidence)
        likeliest = self._model.gestures[probabilities.argmax()]
        confidence = round(float(probabilities.max() / probabilities.sum()), 4)
        strangeness = round(distance / MAX_DISTANCE[self._model.decoding], 3)
        unsure = "unsure" if confidence < self._min_confidence else None
        rejected = unsure if strangeness <= 1 else "unfamiliar"
        # Interference only adds power, so it cannot make another gesture look like the weakest.
        if window.interference and (rejected or likeliest != self._weakest_gesture):
            rejected = INTERFERENCE
        gesture = None if rejected else likeliest
        mismatch = self._update_mismatch(gesture, features)
        if gesture is not None and not window.interference and mismatch < MAX_ADAPTATION_MISMATCH:
            self._update_drift(self._model.gestures.index(gesture), features)
        return Decision(
            window.t,
            gesture,
            rejected,
            likeliest,
            confidence,
            strangeness,
            mismatch,
            window.interference,
        )

    def _update_mismatch(self, gesture: str | None, features: Floats) -> float:
        if gesture != self._run_gesture:
            self._run_gesture = gesture
            self._run_features.clear()
        if gesture is None:
            return 0.0
        self._run_features.append(features)
        run_mean = np.array(self._run_features).sum(axis=0) / len(self._run_features)
        offset = run_mean - self._means[self._model.gestures.index(gesture)]
        offset -= (offset @ self._gain_axis) * self._gain_axis
        distance = math.sqrt(offset @ offset / len(offset))
        return round(distance / MAX_PATTERN_DISTANCE[self._model.decoding], 3)

    def _update_drift(self, index: int, features: Floats) -> None:
        target = ADAPTATION_FRACTION * (features - self._means[index])
        self._drifts[index] += STEP_S / ADAPTATION_TIME_S * (target - self._drifts[index])

    def _compute_log_likelihoods(self, features: Floats) -> tuple[Floats, float]:
        """Each gesture's log likelihood, and the distance to the nearest calibrated gesture."""
        offsets = features - self._means
        if self._model.decoding == "covariance":
            squares, log_normalizers = np.square(offsets @ self._whitening), 0.0
        else:
            squares = np.square(offsets * self._whitening)
            log_normalizers = np.log(self._whitening).sum(axis=1)
        square_sums = squares.sum(axis=1)
        log_likelihoods = log_normalizers - square_sums / 2
        if self._model.adaptive:
            # Laplace densities of unit variance, so that one deviant channel cannot dominate.
            deviations = np.abs((offsets - self._drifts) @ self._whitening)
            log_likelihoods = -math.sqrt(2) * deviations.sum(axis=1)
        return log_likelihoods, math.sqrt(square_sums.min() / squares.shape[1])
