"""Hypothesis tests for group differences, and Holm's multiple-comparison correction."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from stimloop.studies.examples import Floats, Ints
from stimloop_core.tables import normalize_label

ALPHA = 0.05
_MIN_EXPECTED_COUNT = 5  # Cochran's rule for the chi-square test.


@dataclass
class Difference:
    column: str
    by_group: list[str]
    test: str = "too few values"
    p: float = math.nan
    p_adjusted: float = math.nan
    shapiro_p: float = math.nan
    """The minimum over the groups."""


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return adjusted `p_values`. NaN stays NaN and is not counted as a test."""
    values = np.array(p_values, float)
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    values[order] = np.maximum.accumulate(values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return [float(value) for value in values]


def compare_numbers(name: str, values: Floats, groups: Ints) -> Difference:
    samples = [values[(groups == i) & ~np.isnan(values)] for i in range(groups.max() + 1)]
    summaries = [f"{s.mean():.4g} ± {s.std(ddof=1):.3g}" if len(s) > 1 else "–" for s in samples]
    samples = [sample for sample in samples if len(sample) >= 3]
    if len(samples) < 2 or not np.ptp(np.concatenate(samples)):
        return Difference(name, summaries)
    with warnings.catch_warnings(action="ignore"):
        shapiro_p = min(stats.shapiro(s).pvalue if np.ptp(s) else 0.0 for s in samples)
        result: Any
        if len(samples) > 2 and shapiro_p > ALPHA:
            test, result = "ANOVA", stats.f_oneway(*samples)
        elif len(samples) > 2:
            test, result = "Kruskal-Wallis", stats.kruskal(*samples)
        elif shapiro_p > ALPHA:
            test, result = "Welch's t-test", stats.ttest_ind(*samples, equal_var=False)
        else:
            test, result = "Mann-Whitney", stats.mannwhitneyu(*samples)
    return Difference(name, summaries, test, float(result.pvalue), shapiro_p=float(shapiro_p))


def compare_categories(name: str, labels: Sequence[str], groups: Ints) -> Difference:
    categories = sorted(set(labels) - {""}, key=normalize_label)
    group_count = groups.max() + 1
    counts = np.array(
        [np.bincount(groups[np.array(labels) == k], minlength=group_count) for k in categories]
    ).T
    summaries = [
        ", ".join(f"{k}: {n}" for k, n in zip(categories, row, strict=True)) for row in counts
    ]
    counts = counts[counts.any(axis=1)]
    if min(counts.shape) < 2:
        return Difference(name, summaries)
    result, test = stats.chi2_contingency(counts), "chi-square"
    if result.expected_freq.min() < _MIN_EXPECTED_COUNT:
        test = "chi-square, on small counts"
        if counts.shape == (2, 2):
            return Difference(
                name, summaries, "Fisher's exact", float(stats.fisher_exact(counts)[1])
            )
    return Difference(name, summaries, test, float(result.pvalue))
