"""Stored sample streams give the stored verdicts. `cases.py` regenerates the expected outputs."""

import pytest

from tests.released.archive import extract_archive, read_json
from tests.released.comparison import assert_contains
from tests.replay.cases import CASES, EXPECTED_DIRECTORY, replay_case

# The stages round measures to four decimals, so another BLAS or processor can change the last
# digit. Both tolerances are far below one frame interval (67 ms in these streams).
TOLERANCES = {"absolute_tolerance": 2e-3, "relative_tolerance": 1e-3}
SCORE_TOLERANCE = 0.011
"""One unit in the last digit of the 0 to 3 scores, which are rounded to two decimals."""


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return extract_archive(tmp_path_factory.mktemp("released")) / "home" / "models"


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_stream_gives_expected_verdicts(name, model_directory):
    expected = read_json(EXPECTED_DIRECTORY / f"{name}.json")
    actual = replay_case(CASES[name], model_directory)
    expected_scores = [{"scores": verdict.pop("scores")} for verdict in expected["repetitions"]]
    assert_contains(actual, expected, **TOLERANCES)
    assert_contains(actual["repetitions"], expected_scores, absolute_tolerance=SCORE_TOLERANCE)


@pytest.mark.parametrize("name", CASES)
def test_expected_output_has_good_and_poor_repetitions(name):
    verdicts = read_json(EXPECTED_DIRECTORY / f"{name}.json")["repetitions"]
    assert {verdict["success"] for verdict in verdicts if verdict["judged"]} == {True, False}
