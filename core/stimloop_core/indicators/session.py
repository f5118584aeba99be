"""Computes a session's indicators. Reports, exports and studies treat them generically."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pkgutil import resolve_name
from statistics import fmean, median

from stimloop_core.exercises.exercise import Exercise
from stimloop_core.exercises.kinds import get_measure_unit
from stimloop_core.exercises.measures import COMPONENTS, FULL_MARKS, TOTAL
from stimloop_core.wire.events import Stimulation
from stimloop_core.wire.messages import Model, Verdict

POINTS = f"of {FULL_MARKS}"
SESSION, SCORES, TYPICAL, MET = "Session", "Scores", "Median repetition", "Criteria met"
_STATISTICS = {
    "": "{}",
    "median": "{}",
    "mean": "{}",
    "min": "least {}",
    "max": "greatest {}",
    "peak": "peak {}",
    "start": "{} at the start",
    "end": "{} at the end",
    "change": "change in {}",
}


class Indicator(Model):
    name: str
    """Unique in its session, and the same in every session of the exercise."""
    label: str
    unit: str = ""
    value: float
    group: str = "Measures"
    """The heading that it stands under."""


def compute_session_indicators(exercise: Exercise, verdicts: Sequence[Verdict]) -> list[Indicator]:
    """Return the indicators of `verdicts`, omitting any that could not be measured."""
    return pool_indicators(exercise, [(exercise, verdict) for verdict in verdicts])


def pool_indicators(
    exercise: Exercise, verdicts: Sequence[tuple[Exercise, Verdict]]
) -> list[Indicator]:
    """As `compute_session_indicators`, for verdicts paired with the exercises that judged them.

    The counts cover all verdicts. Scores and measures cover those of an exercise with the name of
    `exercise`, since another exercise's are not comparable.
    """
    custom_function = exercise.kind.indicators
    comparable = [pair for pair in verdicts if pair[0].name == exercise.name]
    judged = [pair for pair in comparable if pair[1].judged]
    return [
        *_count_verdicts([verdict for _, verdict in verdicts]),
        *compute_score_indicators([verdict.scores for _, verdict in judged]),
        *(
            resolve_name(custom_function)(exercise, [verdict for _, verdict in comparable])
            if custom_function
            else _compute_criteria_indicators(judged)
        ),
    ]


def compute_pulse_indicators(events: Sequence[Stimulation]) -> list[Indicator]:
    counts = Counter(event.stimulation for event in events)
    return [
        Indicator(name=name, label=f"Pulses {name}", value=counts[name], group=SESSION)
        for name in ("delivered", "unconfirmed")
    ]


def compute_score_indicators(
    scores: Sequence[dict[str, float]], prefix: str = "score", group: str = SCORES
) -> Iterator[Indicator]:
    """Yield the mean of each score, over the repetitions that have that score."""
    names = {name for repetition_scores in scores for name in repetition_scores}
    for name in sorted(names, key=lambda name: (name != TOTAL, name not in COMPONENTS, name)):
        mean = fmean(
            repetition_scores[name] for repetition_scores in scores if name in repetition_scores
        )
        yield Indicator(
            name=f"{prefix}_{name}", label=format_label(name), unit=POINTS, value=mean, group=group
        )


def format_label(name: str) -> str:
    return name.translate(str.maketrans("_-.", "   ")).capitalize()


def _count_verdicts(verdicts: Sequence[Verdict]) -> Iterator[Indicator]:
    judged = [verdict for verdict in verdicts if verdict.judged]
    good = sum(verdict.success for verdict in judged)
    if judged:
        share = 100 * good / len(judged)
        yield Indicator(
            name="good_percent", label="Success rate", unit="%", value=share, group=SESSION
        )
    for name, label, count in (
        ("repetitions", "Repetitions", len(verdicts)),
        ("judged", "Judged repetitions", len(judged)),
        ("good", "Good repetitions", good),
    ):
        yield Indicator(name=name, label=label, value=count, group=SESSION)


def _compute_criteria_indicators(judged: Sequence[tuple[Exercise, Verdict]]) -> Iterator[Indicator]:
    """Yield each measure's median and each criterion's pass rate."""
    values: dict[str, list[float]] = {}
    pass_flags: dict[str, list[bool]] = {}
    labels: dict[str, str] = {}
    for exercise, run in groupby(judged, key=lambda pair: pair[0]):
        # `tracking` and `defines` criteria test visibility and movement type, not performance.
        effort_rules = {n: r for n, r in exercise.criteria.items() if not (r.tracking or r.defines)}
        measures = [rule.measure for rule in effort_rules.values()]
        measures += [target.measure for target in exercise.scores.values()]
        values |= {measure: values.get(measure, []) for measure in measures}
        pass_flags |= {name: pass_flags.get(name, []) for name in effort_rules}
        labels |= {name: rule.label for name, rule in effort_rules.items()}
        for _, verdict in run:
            measured = dict(verdict.measures)
            for criterion in verdict.criteria:
                if criterion.name in effort_rules and criterion.value is not None:
                    measured[effort_rules[criterion.name].measure] = criterion.value
                    pass_flags[criterion.name].append(criterion.passed)
            for measure in measured.keys() & measures:
                values[measure].append(measured[measure])
    for measure, samples in values.items():
        if samples and (
            unit := get_measure_unit(measure)
        ):  # A measure without a unit is a boolean or a count.
            signal, _, statistic = measure.partition(".")
            label = format_label(_STATISTICS.get(statistic, f"{{}} {statistic}").format(signal))
            name = measure.replace(".", "_")
            yield Indicator(name=name, label=label, unit=unit, value=median(samples), group=TYPICAL)
    for name, met in pass_flags.items():
        if met:
            label, share = labels[name], 100 * fmean(met)
            yield Indicator(name=f"met_{name}", label=label, unit="%", value=share, group=MET)
