import numpy as np
import pytest

from harness.needs import require_recording
from stimloop.studies.classifiers import Candidate
from stimloop.studies.cohort import StudyOptions
from stimloop.studies.groups import compare_groups
from stimloop_core.errors import StimloopError
from stimloop_core.tables import Table, read_table

FAST_CANDIDATES = (Candidate("naive Bayes"),)


def generate_rows(sizes):
    rng = np.random.default_rng(0)
    groups = [(g, name) for g, (name, size) in enumerate(sizes.items()) for _ in range(size)]
    return [
        {
            "Subject ID": 100 + i,
            "group": name,
            "Age (years)": rng.normal(50 + 15 * g, 5),
            "sex": "mf"[i % 2],
            "speed": rng.normal(-3 * g) if i != 3 else None,
            "counter": i,
            "coded": g,
            "UPDRS_III": rng.normal(20 * g),
            "dose": rng.normal() if g else None,
            "remarks": "fine",
        }
        for i, (g, name) in enumerate(groups)
    ]


def run_study(rows, options=None):
    return compare_groups(Table.from_records(rows), "group", options, candidates=FAST_CANDIDATES)


def test_non_measure_columns_are_excluded_and_reported():
    study = run_study(generate_rows({"a": 15, "b": 15}))
    assert study.metadata.measures == ["speed"]
    assert {*study.metadata.left_out} == {"sex", "counter", "coded", "UPDRS_III", "dose", "remarks"}
    assert study.metadata.person_column == "Subject ID"
    assert study.age_confounded
    assert [d.test for d in study.demographics] == ["Welch's t-test", "chi-square"]


def test_numeric_date_column_is_excluded():
    rows = generate_rows({"a": 6, "b": 6})
    study = run_study([row | {"Visit date": 46095 + i * 37 % 90} for i, row in enumerate(rows)])
    assert "dates" in study.metadata.left_out["Visit date"]


def test_requested_measure_that_duplicates_the_label_warns():
    study = run_study(generate_rows({"a": 6, "b": 6}), StudyOptions(measures=["coded"]))
    assert any("restates the label" in warning for warning in study.metadata.warnings)


def test_group_below_the_minimum_size_is_excluded():
    study = run_study(generate_rows({"a": 8, "b": 8, "c": 3, "d": 1}))
    assert study.groups == {"a": 8, "b": 8, "c": 3}
    assert any("d (1)" in warning for warning in study.metadata.warnings)


def test_duplicated_rows_do_not_change_results():
    rows = [
        {k: row[k] for k in ("Subject ID", "group", "speed")}
        for row in generate_rows({"a": 8, "b": 8})
    ]
    once, twice = run_study(rows), run_study(rows * 2)
    assert twice.prediction.models == once.prediction.models
    assert twice.differences[0].p == once.differences[0].p


def test_one_group_is_refused():
    with pytest.raises(StimloopError, match=r"two groups of 3 .* a \(9\), b \(2\)"):
        run_study(generate_rows({"a": 9, "b": 2}))


@pytest.mark.system
def test_the_forest_and_age_match_the_baselines_of_gaitndd():
    table = read_table(require_recording("gait_gaitndd/features.csv"))
    two_groups = StudyOptions(where={"group": ["park", "control"]})
    study = compare_groups(table, "group", two_groups, candidates=(Candidate("random forest"),))
    assert study.prediction.models[0].accuracy >= 27 / 31
    assert study.prediction.age_alone.accuracy == pytest.approx(0.806, abs=0.001)
    assert study.age_confounded


@pytest.mark.system
def test_shuffled_labels_of_gaitpdb_score_at_chance():
    table = read_table(require_recording("gait_gaitpdb/features.csv"))
    cells = {name: table.get_cells(name) for name in table.columns}
    cells["group"] = np.random.default_rng(0).permutation(cells["group"]).tolist()
    study = compare_groups(
        Table("shuffled", cells, table.lines), "group", candidates=FAST_CANDIDATES
    )
    assert study.prediction.nested.five_fold.balanced_accuracy == pytest.approx(0.5, abs=0.1)
    assert any("not shown to beat" in warning for warning in study.metadata.warnings)
