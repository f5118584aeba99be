"""A patient's own limits. Only a criterion with `easiest` can be eased, and at most to that."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import quantiles

from stimloop_core.errors import StimloopError
from stimloop_core.exercises.exercise import Exercise, Rule
from stimloop_core.exercises.kinds import get_measure_unit
from stimloop_core.wire.messages import Model, Verdict

MIN_ATTEMPTS, MAX_ATTEMPTS = 3, 10
"""How many of the latest repetitions make a baseline."""
MARGIN = 0.1
"""The fraction added beyond the weaker quartile, so that about 80% of attempts succeed."""


class Easing(Model):
    name: str
    label: str
    unit: str
    bound: str
    """`minimum` or `maximum`."""
    usual: float
    own: float


def get_bound_name(rule: Rule) -> str:
    return "minimum" if rule.maximum is None else "maximum"


def select_valid_attempts(exercise: Exercise, verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Return the last `MAX_ATTEMPTS` verdicts that were judged and passed every veto criterion."""
    vetoes = {name for name, rule in exercise.criteria.items() if rule.veto}
    attempts = (
        verdict
        for verdict in verdicts
        if verdict.judged and all(c.passed for c in verdict.criteria if c.name in vetoes)
    )
    return list(attempts)[-MAX_ATTEMPTS:]


def propose_limits(exercise: Exercise, attempts: Sequence[Verdict]) -> dict[str, float]:
    """Return limits derived from `attempts`, for each criterion where that is an easing."""
    proposed = {}
    for name, rule in exercise.criteria.items():
        # A criterion passes only allowing for its error, so take the less favourable value.
        sign = -1 if rule.maximum is None else 1
        measured = (c for verdict in attempts for c in verdict.criteria if c.name == name)
        values = [c.value + sign * c.error for c in measured if c.value is not None]
        if rule.easiest is None or len(values) < MIN_ATTEMPTS:
            continue
        low, _, high = quantiles(values, method="inclusive")
        if rule.maximum is None:
            limit = max(round(low - MARGIN * abs(low), 2), rule.easiest)
        else:
            limit = min(round(high + MARGIN * abs(high), 2), rule.easiest)
        if is_valid_easing(rule, limit):
            proposed[name] = limit
    return proposed


def is_valid_easing(rule: Rule | None, limit: float) -> bool:
    if rule is None or rule.easiest is None:
        return False
    if rule.maximum is not None:
        return rule.maximum < limit <= rule.easiest
    return rule.minimum is not None and rule.easiest <= limit < rule.minimum


def ease_exercise(exercise: Exercise, limits: Mapping[str, float]) -> Exercise:
    criteria = dict(exercise.criteria)
    for name, limit in limits.items():
        if not is_valid_easing(criteria.get(name), limit):
            raise StimloopError(
                f"{exercise.title} does not allow {limit:g} as a patient's own limit for {name}. "
                "Remove the patient's own limits, and take a new baseline."
            )
        rule, bound = criteria[name], get_bound_name(criteria[name])
        criteria[name] = rule.model_copy(update={bound: limit, "eased_from": getattr(rule, bound)})
    return exercise.model_copy(update={"criteria": criteria})


def iter_easings(exercise: Exercise, limits: Mapping[str, float]) -> Iterator[Easing]:
    for name, limit in limits.items():
        rule = exercise.criteria[name]
        bound, unit = get_bound_name(rule), get_measure_unit(rule.measure)
        default_limit = getattr(rule, bound)
        yield Easing(
            name=name, label=rule.label, unit=unit, bound=bound, usual=default_limit, own=limit
        )
