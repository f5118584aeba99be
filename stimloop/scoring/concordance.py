"""Agreement between two sets of scores, with a bootstrap interval clustered by person."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stimloop.studies.examples import Floats
from stimloop_clinic.labels.agreement import compute_kappa
from stimloop_core.exercises.measures import FULL_MARKS

ScorePair = tuple[str, int, int]
"""The person, and two scores of one of their repetitions."""
_RESAMPLE_COUNT = 1000


@dataclass(frozen=True)
class Concordance:
    pairs: int
    accuracy: float
    within_one: float
    kappa: float
    """Cohen's, unweighted. NaN if both sets hold the same constant score."""
    kappa_interval: tuple[float, float]
    """95%, by resampling people."""
    confusion: list[list[int]]


def compute_concordance(pairs: Sequence[ScorePair], seed: int = 0) -> Concordance | None:
    if not pairs:
        return None
    names, first, second = map(np.array, zip(*pairs, strict=True))
    people, person_indexes = np.unique(names, return_inverse=True)
    confusion_matrices = np.zeros((len(people), FULL_MARKS + 1, FULL_MARKS + 1))
    np.add.at(confusion_matrices, (person_indexes, first, second), 1)
    probabilities = np.full(len(people), 1 / len(people))
    draws = np.random.default_rng(seed).multinomial(len(people), probabilities, _RESAMPLE_COUNT)
    resampled = np.array(
        [_compute_table_kappa(table) for table in np.tensordot(draws, confusion_matrices, 1)]
    )
    resampled = resampled[~np.isnan(resampled)]
    has_interval = len(people) > 1 and len(resampled)
    low, high = np.quantile(resampled, (0.025, 0.975)) if has_interval else (np.nan, np.nan)
    return Concordance(
        pairs=len(pairs),
        accuracy=float(np.mean(first == second)),
        within_one=float(np.mean(np.abs(first - second) <= 1)),
        kappa=_compute_table_kappa(confusion_matrices.sum(axis=0)),
        kappa_interval=(float(low), float(high)),
        confusion=confusion_matrices.sum(axis=0).astype(int).tolist(),
    )


def _compute_table_kappa(confusion: Floats) -> float:
    value = compute_kappa({(i, j): int(count) for (i, j), count in np.ndenumerate(confusion)})
    return np.nan if value is None else value
