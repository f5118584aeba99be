"""Applies a trained model's probability to the rubric's verdict, subject to vetoes."""

from collections.abc import Collection, Mapping

from stimloop_classifier.rubric import PASS_MARK
from stimloop_core.exercises.exercise import DIRECTION_MEASURES, Rule
from stimloop_core.models.judge import DETECTED_BY_MODEL, JudgeModel
from stimloop_core.wire.messages import Criterion, Verdict

_LOW_PROBABILITY_REASON = "The {} was not sure enough that this was a good repetition."
_MAX_FAILING_SCORE = PASS_MARK - 1e-4


def is_veto(rule: Rule) -> bool:
    """Tracking and direction criteria are always vetoes, whatever the exercise file says."""
    return rule.veto or _is_absolute_veto(rule)


def _is_absolute_veto(rule: Rule) -> bool:
    """Return whether training can never overrule `rule`."""
    if rule.tracking or rule.measure.partition(".")[0] in DIRECTION_MEASURES:
        return True
    return rule.veto and not rule.disputable


def is_vetoed(
    rubric_verdict: Verdict, rules: Mapping[str, Rule], overrules: Collection[str] | None = None
) -> bool:
    """Return whether the repetition fails regardless of the model's probability.

    `overrules` names the criteria that the model may overrule. If it is None, the model may
    overrule any criterion except a veto. A disputable veto is overruled only if it is in
    `overrules`.
    """
    failed = [criterion.name for criterion in rubric_verdict.criteria if not criterion.passed]
    if not rubric_verdict.judged:
        return True
    if overrules is None:
        return any(is_veto(rules[name]) for name in failed)
    return any(_is_absolute_veto(rules[name]) or name not in overrules for name in failed)


def apply_model(
    rubric_verdict: Verdict,
    measures: Mapping[str, float],
    rules: Mapping[str, Rule],
    model: JudgeModel,
) -> Verdict:
    if not rubric_verdict.judged:
        return rubric_verdict
    is_detected = model.finder is None or DETECTED_BY_MODEL in measures
    probability = model.judge.predict_probability(measures) if is_detected else 0.0
    judge = "trained model"
    return apply_probability(
        rubric_verdict, rules, probability, model.threshold, judge, model.overrules
    )


def apply_probability(
    rubric_verdict: Verdict,
    rules: Mapping[str, Rule],
    probability: float,
    threshold: float,
    judge: str,
    overrules: Collection[str] | None = None,
) -> Verdict:
    model_criterion = Criterion(
        name="model",
        label=f"Good, by the {judge}",
        value=round(probability, 4),
        minimum=round(threshold, 4),
        unit="probability",
        passed=probability > threshold,
    )
    success = model_criterion.passed and not is_vetoed(rubric_verdict, rules, overrules)
    if success:
        score = PASS_MARK + (1 - PASS_MARK) * (probability - threshold) / (1 - threshold)
    else:
        score = min(PASS_MARK * probability / threshold, _MAX_FAILING_SCORE)
    # Omit the criteria that the model overruled: they would show as failures in a success.
    visible_criteria = [c for c in rubric_verdict.criteria if c.passed or not success]
    return rubric_verdict.model_copy(
        update={
            "success": success,
            "score": round(score, 4),
            "criteria": [*visible_criteria, model_criterion],
            "reasons": []
            if success
            else rubric_verdict.reasons or [_LOW_PROBABILITY_REASON.format(judge)],
        }
    )
