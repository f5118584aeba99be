"""Every rating here is simulated."""

import json
import math

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score
from typer.testing import CliRunner

from harness.dashboard import factories, stored_sessions
from stimloop.cli import app
from stimloop.reports.html_report import Report
from stimloop.scoring import training
from stimloop.scoring.concordance import compute_concordance
from stimloop.scoring.rater_agreement_report import add_scores_section
from stimloop.scoring.ratings import RatedRepetition
from stimloop.scoring.training import train_score_models
from stimloop.studies.classifiers import build_grid
from stimloop_clinic.labels.store import Judgement, put_label
from stimloop_clinic.storage.record import Record

FAST_CANDIDATES = (*build_grid("naive Bayes"), *build_grid("kNN", k=[5]))


def generate_ratings(person_count=8, repetition_count=15, rate=None):
    """Simulate two raters who are much stricter than the rule, with occasional errors."""
    rng = np.random.default_rng(0)
    rate = rate or (lambda degrees, _: int(np.clip(degrees / 15 + rng.normal(0, 0.1), 0, 3)))
    rows = []
    for person in range(person_count):
        for degrees in rng.uniform(0, 60, repetition_count):
            measures = {"head_turn.amplitude": degrees, "duration": rng.uniform(1, 2)}
            verdict = factories.make_verdict(
                1, measures=measures, scores={"amplitude": min(degrees / 10, 3)}
            )
            ratings = {rater: {"amplitude": rate(degrees, person)} for rater in ("a", "b")}
            rows.append(RatedRepetition(f"p{person}", verdict, ratings))
    return rows


def train_amplitude_model(rows):
    [component] = train_score_models(
        rows, "sitting-head-turns", candidates=FAST_CANDIDATES
    ).components
    return component


def test_model_agrees_with_raters_where_the_rule_does_not():
    result = train_amplitude_model(generate_ratings())
    assert result.rule.kappa < 0.4
    assert result.model.kappa == pytest.approx(result.raters.kappa, abs=0.15)
    assert result.model.kappa_interval[0] < result.model.kappa < result.model.kappa_interval[1]


def test_scores_that_depend_only_on_the_person_cannot_be_learnt():
    rows = generate_ratings(12, rate=lambda _, person: person % 4)
    for row in rows:  # A measure that identifies the person would leak in a split by row.
        row.verdict.measures["duration"] = int(row.person[1:])
    assert train_amplitude_model(rows).model.kappa < 0.1


def test_kappa_matches_scikit_learn():
    first, second = np.random.default_rng(0).integers(4, size=(2, 60))
    second[:30] = first[:30]
    result = compute_concordance([(str(n % 5), first[n], second[n]) for n in range(60)])
    assert result.kappa == pytest.approx(cohen_kappa_score(first, second))
    assert math.isnan(compute_concordance([("a", 3, 3), ("b", 3, 3)]).kappa)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (generate_ratings(person_count=2), "has 30 from 2"),
        (generate_ratings(rate=lambda *_: 3), "every repetition scored 3"),
    ],
)
def test_insufficient_data_reports_the_reason_and_the_rule_agreement(rows, message):
    study = train_score_models(rows, "sitting-head-turns", candidates=FAST_CANDIDATES)
    add_scores_section(report := Report("Scores"), study)
    assert study.components[0].model is None
    assert study.components[0].rule.pairs == 2 * len(rows)
    assert message in report.render_html()


def test_subsampling_retains_every_patient(monkeypatch):
    monkeypatch.setattr(training, "MAX_REPETITIONS", 30)
    result = train_amplitude_model(generate_ratings(3, 60) + generate_ratings(5, 1))
    assert (result.repetitions, result.people) == (30, 5)


@pytest.mark.slow
def test_train_reports_the_scores_entered_in_review(home):
    with Record(home / "record.sqlite") as record:
        for person, impairment in enumerate((0, 0.5, 0.9)):
            performance = stored_sessions.simulate_recording(
                stored_sessions.HEAD_TURNS, person, impairment=impairment, fault_rate=0
            )
            for event in stored_sessions.store_session(
                record, performance, f"s{person}", f"P{person}", stored_s=1
            ):
                span = event.verdict.model_dump(include={"start", "end"})
                points = {"amplitude": 3 if event.verdict.measures["duration"] < 1.5 else 2}
                for rater in ("a", "b"):
                    judgement = Judgement(repetition=event.id, success=True, scores=points, **span)
                    put_label(record, event.session, rater, judgement)
    arguments = [
        "train",
        "--stored",
        "--scores",
        "--exercise",
        stored_sessions.HEAD_TURNS,
        "--json",
    ]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0, result.output
    [component] = json.loads(result.stdout)["scores"]["components"]
    assert (component["people"], component["raters"]["kappa"], len(component["candidates"])) == (
        3,
        1,
        18,
    )
    assert component["model"]["pairs"] == component["rule"]["pairs"] == 2 * component["repetitions"]
