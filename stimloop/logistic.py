"""Weakly regularized logistic regression, with one call for every scikit-learn release."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.linear_model import LogisticRegression

INVERSE_L2_STRENGTH = 100.0


def fit_logistic_regression(
    features: NDArray[Any], labels: NDArray[Any], sample_weight: ArrayLike = 1.0, **options: Any
) -> Any:
    """Return a fitted `LogisticRegression(**options)` with an L2 strength of 0.01.

    The strength's parameter is `C` before scikit-learn 1.10 and `alpha` from then on. Scaling the
    sample weights gives the same objective with neither.
    """
    weights = np.full(len(labels), INVERSE_L2_STRENGTH) * np.asarray(sample_weight)
    return LogisticRegression(**options).fit(features, labels, sample_weight=weights)
