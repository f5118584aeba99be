"""Spearman's correlation of each measure with each clinical scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from stimloop.studies.cohort import Cohort, StudyMetadata, StudyOptions
from stimloop.studies.examples import Floats
from stimloop.studies.significance import apply_holm_correction
from stimloop_core.errors import StimloopError
from stimloop_core.tables import Table

MIN_PAIRS = 4
MAX_SCALES = 50
_MAX_EXACT_TEST_SIZE = 8  # Up to this size, the t approximation underestimates p.


@dataclass
class Correlation:
    measure: str
    scale: str
    n: int
    rho: float
    p: float
    rho_given_age: float
    p_adjusted: float = math.nan


@dataclass
class CorrelationStudy:
    metadata: StudyMetadata
    correlations: list[Correlation]
    age_alone: dict[str, float]
    """Each scale's correlation with age."""
    _values: dict[str, Floats]


def correlate_with_scales(
    table: Table, scales: Sequence[str] = (), options: StudyOptions | None = None
) -> CorrelationStudy:
    cohort = Cohort(table, options or StudyOptions())
    scores, ages = cohort.select_scales(scales), cohort.ages
    if len(scores) > MAX_SCALES:
        raise StimloopError(f"The limit is {MAX_SCALES} scales. Name fewer with --scale.")
    measures = cohort.select_measures(scores)
    correlations = [
        Correlation(measure, scale, *compute_spearman(x, y), _compute_partial_rho(x, y, ages))
        for scale, y in scores.items()
        for measure, x in measures.items()
    ]
    correlations = sorted((c for c in correlations if not math.isnan(c.rho)), key=lambda c: c.p)
    if not correlations:
        raise StimloopError(
            f"A correlation needs {MIN_PAIRS} people who have both a measure and a score, and "
            f"differ in each. {table.source} has no such pair of columns."
        )
    for correlation, p in zip(
        correlations, apply_holm_correction([c.p for c in correlations]), strict=True
    ):
        correlation.p_adjusted = p
    for scale in scores.keys() - {c.scale for c in correlations}:
        cohort.metadata.left_out[scale] = "Too few people differ in it."
    age_correlations = (
        {} if ages is None else {name: compute_spearman(ages, y)[1] for name, y in scores.items()}
    )
    return CorrelationStudy(cohort.metadata, correlations, age_correlations, measures | scores)


def compute_spearman(x: Floats, y: Floats) -> tuple[int, float, float]:
    """Return the number of complete pairs, rho and its two-sided p-value."""
    is_complete = ~np.isnan(x + y)
    x, y, n = x[is_complete], y[is_complete], int(is_complete.sum())
    if n < MIN_PAIRS or not np.ptp(x) or not np.ptp(y):
        return n, math.nan, math.nan
    result = stats.spearmanr(x, y)
    rho, p = float(result.statistic), float(result.pvalue)
    if n <= _MAX_EXACT_TEST_SIZE:
        a, b = stats.zscore(stats.rankdata([x, y], axis=1), axis=1)
        # SciPy's tolerance for ties is relative, so the statistic is 1 + |rho|, which is never 0.
        p = float(
            stats.permutation_test(
                (a,),
                lambda ranks, axis: 1 + np.abs(ranks @ b) / n,
                permutation_type="pairings",
                n_resamples=math.inf,
                alternative="greater",
            ).pvalue
        )
    return n, rho, p


def _compute_partial_rho(x: Floats, y: Floats, ages: Floats | None) -> float:
    """Return Spearman's partial correlation of `x` and `y`, controlling for `ages`."""
    if ages is None:
        return math.nan
    values = np.array([x, y, ages])[:, ~np.isnan(x + y + ages)]
    if values.shape[1] <= MIN_PAIRS or not np.ptp(values, axis=1).all():
        return math.nan
    r = np.asarray(np.corrcoef(stats.rankdata(values, axis=1)))
    residual_variance = (1 - r[0, 2] ** 2) * (1 - r[1, 2] ** 2)
    return (
        float((r[0, 1] - r[0, 2] * r[1, 2]) / math.sqrt(residual_variance))
        if residual_variance > 1e-12
        else math.nan
    )
