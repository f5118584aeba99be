import numpy as np
import pytest
from scipy.special import expit

from stimloop.training.corpus import Label
from stimloop.training.default_recipe import (
    compute_between_person_threshold,
    compute_conformal_threshold,
)
from stimloop.training.metrics import Detection, OutcomeCounts


def test_metrics_match_precomputed_values():
    qualities = [True, True, True, True, False, False, None]
    labels = [Label(2 * n, 2 * n + 1, good, "left") for n, good in enumerate(qualities)]
    detections = [
        Detection(0, 1, 1.25, True, "left"),
        Detection(2, 3, 3.1, True, "right"),  # the wrong leg
        Detection(4, 5, 5.1, False, "left"),  # refused; the fourth is not found
        Detection(8, 9, 9.1, True, "left"),  # a poor one
        Detection(10, 11, 11.1, False, "left"),
        Detection(12, 13, 13.1, True, "left"),  # unsure, so not counted
        Detection(20, 21, 21.1, True, "left"),  # no repetition
    ]
    outcome_counts = OutcomeCounts()
    outcome_counts.add("A", detections, labels)
    metrics = {
        k: v["value"] if isinstance(v, dict) else v
        for k, v in outcome_counts.compute_metrics().items()
    }
    ratios = {"precision": 5 / 6, "recall": 5 / 6, "ssr": 1 / 4, "false_pulse_rate": 1 / 2}
    others = {"pulse_precision": 1 / 4, "accuracy": 2 / 6, "delay_s": 0.25}
    counts = {"good": 4, "poor": 2, "missed": 3, "false_pulses": 3}
    assert metrics == pytest.approx(ratios | others | counts, abs=1e-4)


def estimate_false_pulse_rate(*passed_of_ten):
    outcome_counts = OutcomeCounts()
    for person, passed in enumerate(passed_of_ten):
        detections = [Detection(n, n + 1, n + 1, n < passed) for n in range(10)]
        outcome_counts.add(str(person), detections, [Label(n, n + 1, False) for n in range(10)])
    return outcome_counts.compute_metrics()["false_pulse_rate"]


def test_no_error_in_a_hundred_does_not_prove_a_rate_of_zero():
    assert estimate_false_pulse_rate(*[0] * 10) == {
        "value": 0,
        "low": 0,
        "high": pytest.approx(0.037, abs=1e-3),
    }


def test_errors_that_cluster_in_one_person_widen_the_interval():
    assert (
        estimate_false_pulse_rate(10, *[0] * 9)["high"]
        > estimate_false_pulse_rate(*[1] * 10)["high"] + 0.1
    )


@pytest.mark.parametrize("rate", [0.02, 0.1])
def test_the_threshold_holds_its_rate_on_new_repetitions(rate):
    rng = np.random.default_rng(0)
    thresholds = [compute_conformal_threshold(rng.uniform(size=199), 199, rate) for _ in range(400)]
    assert 1 - np.mean(thresholds) == pytest.approx(rate, rel=0.1)


def test_the_threshold_allows_for_within_person_correlation():
    rng, people, passed = np.random.default_rng(0), np.repeat(np.arange(6), 10), []
    for _ in range(300):
        negative_probabilities = expit(3 + rng.normal(size=6)[people] + rng.normal(0, 0.3, 60))
        unseen_probabilities = expit(3 + rng.normal(0, np.hypot(1, 0.3), 200))
        conformal = compute_conformal_threshold(negative_probabilities, 60, 0.02)
        combined = max(
            conformal, compute_between_person_threshold(negative_probabilities, people, 60, 0.02)
        )
        passed.append(
            [(unseen_probabilities > threshold).mean() for threshold in (conformal, combined)]
        )
    conformal, combined = np.mean(passed, axis=0)
    assert combined < 0.05 < 0.07 < conformal


def test_no_rate_lets_a_repetition_pass_that_is_more_likely_poor():
    assert compute_conformal_threshold(np.array([0.1, 0.2]), 10, 0.2) == 0.5
