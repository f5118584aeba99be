"""Judges one repetition's measures against its exercise's criteria."""

import math
from collections.abc import Mapping
from statistics import fmean

from stimloop_core.exercises.exercise import Rule
from stimloop_core.exercises.kinds import get_measure_unit
from stimloop_core.wire.messages import Criterion, Verdict, Window

PASS_MARK = 0.5
"""Every success scores at least this, and every failure less."""


def judge_window(window: Window, rules: Mapping[str, Rule]) -> Verdict:
    criteria = [_evaluate_criterion(name, rule, window) for name, rule in rules.items()]
    failed = {
        criterion.name: rules[criterion.name] for criterion in criteria if not criterion.passed
    }
    tracking_errors = (
        [window.void] if window.void else [r.failure for r in failed.values() if r.tracking]
    )
    failure_reasons = [
        rule.failure for rule in failed.values() if failed.keys().isdisjoint(rule.after)
    ]
    return Verdict(
        **window.build_header(),
        start=window.start,
        end=window.end,
        decided=window.decided,
        side=window.side,
        person=window.person,
        judged=not tracking_errors,
        success=not tracking_errors and not failed,
        score=0.0 if tracking_errors else _compute_score(criteria, rules),
        criteria=criteria,
        reasons=[f"Not judged. {reason}" for reason in tracking_errors] or failure_reasons,
    )


def _evaluate_criterion(name: str, rule: Rule, window: Window) -> Criterion:
    value, error = window.measures.get(rule.measure), window.errors.get(rule.measure, 0.0)
    return Criterion(
        name=name,
        label=rule.label,
        value=value,
        error=error,
        minimum=rule.minimum,
        maximum=rule.maximum,
        unit=get_measure_unit(rule.measure),
        passed=value is not None and rule.compute_margin(value) >= error,
    )


def _compute_score(criteria: list[Criterion], rules: Mapping[str, Rule]) -> float:
    if not all(criterion.passed for criterion in criteria):
        return round(PASS_MARK * fmean(criterion.passed for criterion in criteria), 4)
    # tanh is strictly increasing, so good steps do not tie and a percentile can rank them.
    margin_scores = [
        math.tanh(rule.compute_margin(criterion.value) / rule.ample)
        for criterion, rule in zip(criteria, rules.values(), strict=True)
        if rule.ample and criterion.value is not None
    ]
    return round(PASS_MARK + (1 - PASS_MARK) * fmean(margin_scores or [1.0]), 4)
