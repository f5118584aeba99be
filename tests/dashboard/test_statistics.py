"""Labels, agreement, indicators and latency statistics, against explicitly calculated values."""

import dataclasses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score

from harness.dashboard.factories import (
    make_event,
    make_sample,
    make_setup,
    make_verdict,
    serialize_entries,
)
from stimloop_clinic.labels.agreement import (
    compute_consensus,
    compute_kappa,
    compute_session_agreement,
)
from stimloop_clinic.labels.store import (
    Judgement,
    count_labels,
    list_labels,
    put_label,
    remove_label,
)
from stimloop_clinic.reports.latency import compute_latency
from stimloop_clinic.storage.record import Record
from stimloop_clinic.storage.series import pack_series
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.exercises.kinds import KINDS
from stimloop_core.indicators.session import compute_session_indicators
from stimloop_core.wire.messages import Criterion, Timing


@pytest.fixture
def record(tmp_path):
    with Record(tmp_path / "record.sqlite") as opened_record:
        opened_record.add_entries(serialize_entries(make_setup()))
        yield opened_record


def add_label(record, rater, end, success, **overrides):
    fields = {"repetition": f"s1:{end}", "start": end - 1, "end": end, "success": success}
    put_label(record, "s1", rater, Judgement(**fields | overrides))


def index_indicator_values(computed_indicators):
    return {indicator.name: indicator.value for indicator in computed_indicators}


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1))
def test_kappa_is_scikit_learns(pairs):
    if len({answer for pair in pairs for answer in pair}) == 1:
        assert compute_kappa(pairs) is None
    else:
        assert compute_kappa(pairs) == pytest.approx(cohen_kappa_score(*zip(*pairs, strict=True)))


def test_consensus_takes_the_majority_and_leaves_out_a_tie(record):
    add_label(record, "ann", 1, True, start=0.1, scores={"amplitude": 3})
    add_label(record, "bo", 1, True, start=0.3, scores={"amplitude": 2})
    add_label(record, "cy", 1, False, start=0.9, scores={"amplitude": 0})
    add_label(record, "ann", 2, True)
    add_label(record, "bo", 2, False)
    [agreed] = compute_consensus(list_labels(record, "s1"))
    assert (agreed.success, agreed.start, agreed.scores) == (True, 0.2, {"amplitude": 2})


def test_a_rater_is_one_however_spelt_and_each_label_counts_once(record):
    add_label(record, "ann", 1, True)
    add_label(record, "Ann", 1, False)
    add_label(record, "ANN", 2, True)
    assert [(label.rater, label.success) for label in list_labels(record, "s1")] == [
        ("ann", False),
        ("ann", True),
    ]
    assert count_labels(record) == [("tango-backward-step", 1, 2)]
    for repetition in ("s1:1", "s1:2"):
        remove_label(record, "s1", "ann", repetition)
    assert count_labels(record) == []


def test_raters_are_compared_with_the_loop_where_it_judged(record):
    unjudged = make_verdict(3, judged=False, success=False)
    scored = [make_event(n, verdict=make_verdict(n, scores={"amplitude": 1.4 * n})) for n in (1, 2)]
    record.add_entries(
        serialize_entries(*scored, make_event(3, verdict=unjudged), make_event(4, verdict=None))
    )
    for end, points in ((1, 1), (2, 2), (3, 3)):
        add_label(record, "ann", end, True, scores={"amplitude": points})
    result = [
        (agreement.on, agreement.agreed, agreement.repetitions)
        for agreement in compute_session_agreement(record, "s1")
    ]
    assert result == [("verdict", 2, 2), ("amplitude", 1, 2)]


def test_indicators_leave_out_what_was_not_judged():
    def make_turn_verdict(degrees, total, **fields):
        criterion = Criterion(name="amplitude", label="", value=degrees, passed=degrees >= 22)
        return make_verdict(
            1, criteria=[criterion], success=criterion.passed, scores={"total": total}, **fields
        )

    verdicts = [
        make_turn_verdict(10, 1),
        make_turn_verdict(30, 2),
        make_turn_verdict(35, 3),
        make_turn_verdict(40, 3),
        make_turn_verdict(5, 0, judged=False),
    ]
    assert index_indicator_values(
        compute_session_indicators(load_exercise("sitting-head-turns"), verdicts)
    ) == {
        "good_percent": 75,
        "repetitions": 5,
        "judged": 4,
        "good": 3,
        "score_total": 2.25,
        "head_turn_amplitude": 32.5,
        "met_amplitude": 75,
    }
    assert "good_percent" not in index_indicator_values(
        compute_session_indicators(load_exercise("squat"), [])
    )


def test_a_summary_follows_a_verdict_that_comes_after_the_end(record):
    record.add_entries(serialize_entries(make_event(1)))
    assert record.cache_summaries() == 0
    record.add_entries(serialize_entries(make_setup(source=None, epoch=2)))
    assert (record.cache_summaries(), record.cache_summaries()) == (1, 0)
    record.add_entries(serialize_entries(make_event(2, "unconfirmed")))
    fresh = record.get_indicators("s1")
    assert (
        index_indicator_values(fresh).items()
        >= {"repetitions": 2, "delivered": 1, "unconfirmed": 1}.items()
    )
    assert (record.cache_summaries(), record.get_indicators("s1")) == (1, fresh)


def test_a_fault_in_an_indicator_does_not_stop_the_record(record, monkeypatch):
    monkeypatch.setitem(KINDS, "step", dataclasses.replace(KINDS["step"], indicators="math:sqrt"))
    record.add_entries(serialize_entries(make_event(1), make_setup(source=None, epoch=2)))
    assert (record.cache_summaries(), record.cache_summaries()) == (1, 0)


def test_a_slow_interval_shows_in_its_own_period(record):
    def make_frame(t, pose_ms, dropped):
        return make_sample(0, t=t, dropped=dropped, timing=Timing(stages_ms={"pose": pose_ms}))

    quick = [make_frame(n / 20, 10, 0) for n in range(100)]
    slow = [make_frame(5 + n / 4, 200, 4 * n) for n in range(20)]
    restarted = [make_frame(10, 10, 0), make_frame(10.1, 10, 3)]
    record.add_entries(series=[pack_series(run) for run in (quick, slow, restarted)])
    result = compute_latency(record, "s1")
    assert [period.stages_ms["pose"].p50 for period in result.periods] == [10, 200, 10]
    assert [period.dropped for period in result.periods] == [0, 76, 3]
    assert [round(period.frames_per_s) for period in result.periods[:2]] == [20, 4]
    assert (result.stages_ms["pose"].p50, result.stages_ms["pose"].p95) == (10, 200)
    assert compute_latency(record, "s1", last_s=0.2).dropped == 3


def test_a_pulses_stage_latencies_sum_to_its_total(record):
    timing = Timing(stages_ms={"pose": 10, "features": 2, "trigger": 8, "disk_sync": 6})
    pulses = [
        make_event(
            n, verdict=make_verdict(n, decided=n + 0.25), timing=timing, capture_to_relay_ms=ms
        )
        for n, ms in ((1, 30), (2, 90), (3, 25))
    ]
    record.add_entries(
        serialize_entries(
            *pulses, make_event(4, "withheld", refusal="too_late"), make_event(5, verdict=None)
        )
    )
    result = compute_latency(record, "s1")
    assert (result.median_pulse_ms["transit"], result.slowest_pulse_ms["transit"]) == (10, 70)
    assert result.slowest_pulse_ms["movement_to_current"] == 250 + 90 + 740
    assert result.withheld == {"The pulse would have come too long after the movement.": 1}
