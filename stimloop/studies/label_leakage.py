"""Detects label leakage: columns that reveal a person's group and inflate a model's accuracy."""

import numpy as np

from stimloop.studies.examples import Floats, Ints

_MAX_MISSING_FRACTION = 0.5


def get_leakage_reason(values: Floats, groups: Ints) -> str | None:
    """Return the reason why `values` must not be used as a measure, or None."""
    samples = [values[groups == i] for i in np.unique(groups)]
    missing_fractions = [np.isnan(sample).mean() for sample in samples]
    if np.isnan(values).mean() > _MAX_MISSING_FRACTION:
        return "It is mostly empty."
    if (
        max(missing_fractions) - min(missing_fractions) > _MAX_MISSING_FRACTION
        and max(missing_fractions) > 0.75
    ):
        return "It is nearly empty in one group, which gives the group away."
    value_sets = [set(sample[~np.isnan(sample)]) for sample in samples]
    for i, value_set in enumerate(value_sets):
        if len(value_set) == 1 and not any(
            value_set & other for other in value_sets[:i] + value_sets[i + 1 :]
        ):
            return "One of its values marks a group exactly, so it restates the label."
    if all(len(value_set) == 1 for value_set in value_sets):
        return "It has one value in each group, so it restates the label."
    return None


def has_disjoint_ranges(values: Floats, groups: Ints) -> bool:
    """Return whether no two groups' ranges of `values` overlap."""
    is_present = ~np.isnan(values)
    samples = [values[is_present & (groups == i)] for i in np.unique(groups[is_present])]
    ranges = np.array(sorted((sample.min(), sample.max()) for sample in samples))
    return len(ranges) > 1 and bool((ranges[1:, 0] > ranges[:-1, 1]).all())
