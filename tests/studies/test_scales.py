import math

import numpy as np
import pytest
from scipy import stats

from harness.needs import require_recording
from stimloop.studies.cohort import StudyOptions, join_by_person
from stimloop.studies.correlation import compute_spearman, correlate_with_scales
from stimloop.studies.impairment_levels import analyze_impairment_levels
from stimloop.studies.paired_change import compare_visits
from stimloop.studies.significance import apply_holm_correction
from stimloop_core.errors import StimloopError
from stimloop_core.tables import Table, read_table

BEFORE, AFTER = [30, 41, 25, 50, 38, 44, 29, 33], [35, 44, 25, 47, 45, 49, 39, 34]


def test_holm_correction_matches_expected_values():
    expected = [0.06, 0.03, math.nan, 0.06]
    assert apply_holm_correction([0.04, 0.01, math.nan, 0.03]) == pytest.approx(
        expected, nan_ok=True
    )


def test_visits_in_rows_or_in_columns_give_the_exact_signed_rank_test():
    pairs = list(enumerate(zip(BEFORE, AFTER, strict=True)))
    wide = [{"id": i, "FMA pre": a, "FMA post": b} for i, (a, b) in pairs]
    long = [{"id": i, "visit": "Post", "fma": b} for i, (_, b) in reversed(pairs)]
    long += [{"id": i, "visit": "Pre", "fma": a} for i, (a, _) in [*pairs, (99, (1, 1))]]
    exact = stats.wilcoxon(AFTER, BEFORE, method=stats.PermutationMethod())
    for rows in (wide, long):
        [change] = compare_visits(Table.from_records(rows)).changes
        assert (change.measure, change.n, change.median_change) == ("fma", 8, 4)
        assert (change.statistic, change.p) == pytest.approx((exact.statistic, exact.pvalue))


@pytest.mark.parametrize("visits", [("1", "2", "3"), ("pre", "post", "followup")])
def test_three_visits_require_before_and_after(visits):
    rows = [{"id": i, "visit": v, "x": i * n} for i in range(5) for n, v in enumerate(visits)]
    with pytest.raises(StimloopError, match="--before and --after"):
        compare_visits(Table.from_records(rows))
    result = compare_visits(Table.from_records(rows), before=visits[0], after=visits[2])
    assert result.changes[0].median_change == 4


def test_a_perfect_correlation_among_four_people_is_not_significant():
    assert compute_spearman(np.arange(4.0), np.arange(4.0)) == pytest.approx((4, 1, 2 / 24))


@pytest.mark.system
def test_reach_stroke_gives_its_known_correlations():
    tables = [
        read_table(require_recording(f"reach_stroke/{name}.csv")) for name in ("trials", "index")
    ]
    result = correlate_with_scales(
        join_by_person(*tables), options=StudyOptions(where={"side": ["right"]})
    ).correlations
    rho = {c.scale: (round(c.rho, 2), c.n) for c in result if c.measure == "move_time"}
    assert (rho["fma_total"], rho["arat_total_affected"]) == ((-0.27, 13), (-0.29, 13))


@pytest.mark.slow
def test_three_synthetic_levels_are_clustered_in_order_and_predicted():
    noise = np.random.default_rng(0).normal
    rows = [
        {"id": i, "FMA": noise(60 - 20 * g), "WMFT": noise(70 - 25 * g), "reach": noise(-9 * g)}
        for i, g in enumerate([0, 1, 2] * 6)
    ]
    result = analyze_impairment_levels(Table.from_records(rows))
    assert [round(level.means["FMA"], -1) for level in result.levels] == [60, 40, 20]
    assert result.metadata.measures == ["reach"]
    assert result.prediction.models[0].mape == 0
    assert result.majority_mape == pytest.approx(100 * (0 + 1 / 2 + 2 / 3) / 3)


def test_zero_correlation_with_ties_has_an_exact_p_of_one():
    x, y = np.array([1.0, 2, 3, 4, 5, 6, 7]), np.array([1.0, 2, 3, 7, 3, 2, 1])
    assert compute_spearman(x, y) == pytest.approx((7, 0, 1))
