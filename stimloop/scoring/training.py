"""Runs the model search per score component, and compares it with the rule and the raters."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from statistics import median_low

import numpy as np

from stimloop.scoring.concordance import Concordance, compute_concordance
from stimloop.scoring.ratings import RatedRepetition
from stimloop.studies.classifiers import BALANCE_SCORES, Candidate
from stimloop.studies.examples import Examples
from stimloop.studies.fitting import TrainingConfig
from stimloop.studies.search import MIN_PEOPLE, ProgressCallback, scale_progress, search
from stimloop_core.exercises.measures import COMPONENTS, SCORES

MIN_REPETITIONS = 20
MAX_REPETITIONS = 600
"""Per component. A Gaussian process's training time is cubic in the row count."""


@dataclass
class ComponentResult:
    name: str
    people: int
    repetitions: int
    rule: Concordance | None
    """The rounded rule-based score against each rater."""
    raters: Concordance | None
    """Each rater against each other, where two scored the same repetition."""
    model: Concordance | None = None
    """The whole search, on people held out, against each rater."""
    commonest_share: float = math.nan
    """The accuracy of always predicting the most frequent score."""
    best: str | None = None
    candidates: dict[str, float] = field(default_factory=dict)
    """The mean of F1 and ROC area, best first."""
    note: str = ""


@dataclass
class ScoreStudy:
    exercise: str
    people: int
    repetitions: int
    raters: int
    components: list[ComponentResult]


def train_score_models(
    rated: Iterable[RatedRepetition],
    exercise: str,
    *,
    candidates: Sequence[Candidate] = BALANCE_SCORES,
    seed: int = 0,
    progress: ProgressCallback | None = None,
) -> ScoreStudy | None:
    """Evaluate `candidates` on each rated component. Return None if there are no scores."""
    rows = list(rated)
    names = [name for name in COMPONENTS if any(row.get_component_scores(name) for row in rows)]
    if not names:
        return None
    return ScoreStudy(
        exercise,
        people=len({row.person for row in rows}),
        repetitions=len(rows),
        raters=len({rater for row in rows for rater in row.ratings}),
        components=[
            _evaluate_component(
                name, rows, candidates, seed, scale_progress(progress, n, 1, len(names))
            )
            for n, name in enumerate(names)
        ],
    )


def _evaluate_component(
    name: str,
    rated: list[RatedRepetition],
    candidates: Sequence[Candidate],
    seed: int,
    progress: ProgressCallback | None,
) -> ComponentResult:
    scored = [row for row in rated if row.get_component_scores(name)]
    # Where there is a rule, it and the model are compared on the same repetitions.
    complete = [row for row in scored if name in row.verdict.scores]
    rows = _subsample_by_person(complete or scored, seed)

    def compare_with_raters(points: Iterable[int]) -> Concordance | None:
        paired = zip(rows, points, strict=True)
        pairs = [
            (row.person, rater_score, n)
            for row, n in paired
            for rater_score in row.get_component_scores(name).values()
        ]
        return compute_concordance(pairs, seed)

    rater_pairs = [
        (row.person, first, second)
        for row in rows
        for (_, first), (_, second) in combinations(
            sorted(row.get_component_scores(name).items()), 2
        )
    ]
    rule_scores = (math.floor(row.verdict.scores[name] + 0.5) for row in rows)
    component = ComponentResult(
        name,
        people=len({row.person for row in rows}),
        repetitions=len(rows),
        rule=compare_with_raters(rule_scores) if complete else None,
        raters=compute_concordance(rater_pairs, seed),
    )
    score_counts = Counter(
        points for row in rows for points in row.get_component_scores(name).values()
    )
    component.commonest_share = max(score_counts.values()) / score_counts.total()
    consensus_scores = [median_low(row.get_component_scores(name).values()) for row in rows]
    if component.people < MIN_PEOPLE or len(rows) < MIN_REPETITIONS:
        component.note = (
            f"No model: it needs {MIN_REPETITIONS} scored repetitions from {MIN_PEOPLE} "
            f"patients, and has {len(rows)} from {component.people}."
        )
    elif len(set(consensus_scores)) < 2:
        component.note = f"No model: every repetition scored {consensus_scores[0]}."
    else:
        examples = Examples.of(
            _build_feature_matrix(rows), consensus_scores, [row.person for row in rows]
        )
        result = search(
            examples, candidates, TrainingConfig("min-max", seed=seed), progress=progress
        )
        component.model = compare_with_raters(examples.classes[i] for i in result.nested.predicted)
        component.best = result.best.candidate.name
        ranked = sorted(result.candidate_results, key=lambda trial: -trial.score.selection_score)
        component.candidates = {
            trial.candidate.name: trial.score.selection_score for trial in ranked
        }
        if len(rows) < len(scored):
            component.note = f"{len(rows)} of {len(scored)} scored repetitions are used."
    return component


def _build_feature_matrix(rows: Sequence[RatedRepetition]) -> list[list[float]]:
    """Return a row per repetition, with every measure and every rule-based score."""
    measures = sorted({name for row in rows for name in row.verdict.measures})
    return [
        [row.verdict.measures.get(name, math.nan) for name in measures]
        + [row.verdict.scores.get(name, math.nan) for name in SCORES]
        for row in rows
    ]


def _subsample_by_person(rows: list[RatedRepetition], seed: int) -> list[RatedRepetition]:
    """Return at most `MAX_REPETITIONS` rows, sampled round-robin so that no patient is lost."""
    if len(rows) <= MAX_REPETITIONS:
        return rows
    person_counts: Counter[str] = Counter()
    ranked_indexes = []
    for i in np.random.default_rng(seed).permutation(len(rows)).tolist():
        person_counts[rows[i].person] += 1
        ranked_indexes.append((person_counts[rows[i].person], i))
    return [rows[i] for _, i in sorted(ranked_indexes)[:MAX_REPETITIONS]]
