"""A hidden Markov model whose states are gestures, by forward filtering."""

import math

import numpy as np
from numpy.typing import NDArray

from stimloop_core.models.emg import STEP_S

Floats = NDArray[np.float64]

MAX_DELAY_S = 0.15
# Tuned on the development set. Transitions are uniform and not learned, so the order of the prompts
# has no effect.
TRANSITION_PROBABILITY = math.exp(-7)
MAX_LOG_LIKELIHOOD_RATIO = 4.0  # In nats. Prevents one outlier window from changing the gesture.


class ForwardFilter:
    def __init__(self, gesture_count: int) -> None:
        self._belief = np.full(gesture_count, 1 / gesture_count)
        self._best_index, self._best_streak = -1, 0

    def update(self, log_likelihoods: Floats) -> Floats:
        """Each gesture's probability, given this window and those before it."""
        evidence = np.exp(
            np.maximum(log_likelihoods - log_likelihoods.max(), -MAX_LOG_LIKELIHOOD_RATIO)
        )
        prior = self._belief * (1 - len(evidence) * TRANSITION_PROBABILITY) + TRANSITION_PROBABILITY
        best_index = int(evidence.argmax())
        self._best_index, self._best_streak = (
            best_index,
            self._best_streak + 1 if best_index == self._best_index else 1,
        )
        belief = prior * evidence
        if self._best_streak > round(MAX_DELAY_S / STEP_S) and belief.argmax() != best_index:
            # Resets the prior, which could otherwise outweigh weak evidence for longer than
            # MAX_DELAY_S.
            belief = evidence
        self._belief = belief / belief.sum()
        return np.asarray(self._belief)
