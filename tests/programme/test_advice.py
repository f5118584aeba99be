import datetime

import pytest

from stimloop_clinic.programme.progression_rules import (
    DAY_S,
    Result,
    Schedule,
    describe_absence,
    is_declining,
    suggest_level,
)
from stimloop_core.exercises.exercise import load_exercise

NOW = datetime.datetime(2026, 6, 15, 12).timestamp()


def build_results(*scores, level="half", apart_days=2, **fields):
    """Newest first."""
    return [
        Result(
            session=f"s{n}",
            started=NOW - n * apart_days * DAY_S,
            level=level,
            good_percent=percent,
            total=total,
            **fields,
        )
        for n, (percent, total) in enumerate(scores)
    ]


GOOD, FAIR, POOR = (80, 2.5), (79, 2.9), (49, 2.0)


@pytest.mark.parametrize(
    ("history", "level", "expected_text"),
    [
        (build_results(GOOD, GOOD, GOOD, POOR), "deep", "at least 80%"),
        (build_results(*[(80, None)] * 3), "deep", "good."),
        (build_results(POOR, POOR, (100, 1.4)), "shallow", "under 50%"),
        (build_results(GOOD, GOOD), "half", "So far: 2"),
        (build_results(GOOD, GOOD, FAIR), "half", "The next step"),
        (build_results(GOOD, GOOD, (100, 2.4)), "half", "The next step"),
        (build_results(GOOD, GOOD, GOOD, apart_days=15), "half", "So far: 2"),
        (build_results(GOOD, GOOD, GOOD, apart_days=0.01), "half", "one day"),
        (build_results(GOOD, GOOD, GOOD, level="shallow"), "half", "So far: 0"),
    ],
)
def test_a_level_is_suggested_with_its_reason(history, level, expected_text):
    suggestion = suggest_level(load_exercise("squat", "half"), history, NOW)
    assert suggestion.level == level
    assert expected_text in suggestion.why


@pytest.mark.parametrize(("level", "score"), [("deep", GOOD), ("shallow", POOR)])
def test_nothing_is_suggested_beyond_the_last_level(level, score):
    suggestion = suggest_level(
        load_exercise("squat", level), build_results(*[score] * 3, level=level), NOW
    )
    assert (suggestion.step, suggestion.level) == ("stay", level)


@pytest.mark.parametrize(("age_days", "step"), [(0, "stay"), (27.9, "stay"), (28.1, "harder")])
def test_a_recent_adverse_event_blocks_a_harder_level(age_days, step):
    adverse_times = [NOW - age_days * DAY_S]
    suggestion = suggest_level(
        load_exercise("squat"), build_results(*[GOOD] * 3), NOW, False, adverse_times
    )
    assert suggestion.step == step


def test_success_within_a_patients_own_limits_suggests_no_harder_level():
    assert (
        suggest_level(
            load_exercise("squat"), build_results(*[GOOD] * 3), NOW, has_own_limits=True
        ).step
        == "stay"
    )


@pytest.mark.parametrize(
    ("totals", "falling"),
    [
        ([2.0, 2.1, 2.5, 2.5], True),
        ([1.0, 2.5, 2.5, 2.5], False),
        ([2.2, 2.2, 2.5, 2.5], False),
        ([1.0, 1.0, 2.5], False),
        ([2.5, 2.5, 1.0, 1.0], False),
    ],
)
def test_two_poor_sessions_in_a_row_are_a_decline(totals, falling):
    assert is_declining(build_results(*[(90, total) for total in totals]), "half") is falling


def test_lower_scores_at_a_harder_level_are_no_decline():
    history = build_results(POOR, POOR, level="deep") + build_results(GOOD, GOOD, GOOD)
    assert not is_declining(history, "deep")
    assert is_declining(build_results(*[(50, None)] * 2, *[(70, None)] * 2), "half")


@pytest.mark.parametrize(
    ("days_ago", "since_days", "expected_text"),
    [
        ([1, 3, 7], 30, None),
        ([0, 1, 3], 30, None),
        ([1, 1, 3, 8], 30, "Missed 1 of 3 days in the last week"),
        ([], 7, "Missed 3 of 3 days in the last week"),
        ([], 6, None),
        ([14], None, "No session for 14 days"),
        ([13], None, None),
        ([], None, None),
    ],
)
def test_missed_days_are_counted_against_the_schedule(days_ago, since_days, expected_text):
    schedule = since_days and Schedule(3, NOW - since_days * DAY_S)
    assert (
        describe_absence([NOW - days * DAY_S for days in days_ago], schedule, NOW) == expected_text
    )
