"""Evaluates classifiers on a cohort against the majority-class and age-only baselines."""

import math
from dataclasses import dataclass, field

from stimloop.studies.classifiers import Candidate
from stimloop.studies.cohort import Cohort
from stimloop.studies.examples import Examples, Floats
from stimloop.studies.fitting import TrainingConfig
from stimloop.studies.metrics import Metrics, compute_mcnemar_p
from stimloop.studies.search import (
    FOLD_COUNT,
    INNER_FOLD_COUNT,
    CandidateResult,
    ProgressCallback,
    cross_validate,
    cross_validate_age_baseline,
    scale_progress,
    search,
    select_best_result,
)
from stimloop.studies.significance import ALPHA

# Beyond this, leave-one-out costs minutes and adds nothing to five-fold.
MAX_LEAVE_ONE_OUT_PEOPLE = 200


@dataclass
class ModelResult:
    name: str
    accuracy: float
    """By leave-one-out where that was run, and otherwise by five-fold."""
    five_fold: Metrics
    leave_one_out: Metrics | None = None
    mape: float | None = None


@dataclass
class ModelEvaluation:
    validation: str
    models: list[ModelResult]
    """Sorted by selection score, highest first."""
    majority: Metrics
    age_alone: ModelResult | None
    nested: ModelResult
    p_against_age: float = math.nan
    selected: dict[str, float] = field(default_factory=dict)
    """The fraction of folds in which the genetic algorithm selected each measure."""


def evaluate_models(
    cohort: Cohort,
    examples: Examples,
    candidates: tuple[Candidate, ...],
    *,
    ages: Floats | None,
    progress: ProgressCallback | None,
) -> tuple[ModelEvaluation, CandidateResult]:
    """Return the evaluation of `candidates`, and the best one's cross-validation result."""
    seed = cohort.options.seed
    config = TrainingConfig(seed=seed)
    use_leave_one_out = examples.person_count <= MAX_LEAVE_ONE_OUT_PEOPLE
    search_steps = FOLD_COUNT * (1 + INNER_FOLD_COUNT)
    total_steps = search_steps + use_leave_one_out * examples.person_count
    search_result = search(
        examples,
        candidates,
        config,
        progress=scale_progress(progress, 0, search_steps, total_steps),
    )
    candidate_results = search_result.candidate_results
    if use_leave_one_out:
        remaining_progress = scale_progress(
            progress, search_steps, total_steps - search_steps, total_steps
        )
        candidate_results = cross_validate(
            examples, candidates, config, fold_count=None, progress=remaining_progress
        )
    else:
        cohort.metadata.notes.append(
            f"Leave-one-out is not run above {MAX_LEAVE_ONE_OUT_PEOPLE} people."
        )

    def build_result(name: str, five_fold: CandidateResult, final: CandidateResult) -> ModelResult:
        return ModelResult(
            name, final.score.accuracy, five_fold.score, final.score if use_leave_one_out else None
        )

    pairs = sorted(
        zip(search_result.candidate_results, candidate_results, strict=True),
        key=lambda pair: -pair[1].score.selection_score,
    )
    prediction = ModelEvaluation(
        validation="leave-one-out" if use_leave_one_out else "five-fold",
        models=[
            build_result(five_fold.candidate.name, five_fold, final) for five_fold, final in pairs
        ],
        majority=search_result.majority,
        age_alone=None,
        nested=ModelResult(
            "whole search, nested", search_result.nested.score.accuracy, search_result.nested.score
        ),
    )
    if ages is not None:
        five_fold = cross_validate_age_baseline(examples, ages, FOLD_COUNT, seed)
        final = (
            cross_validate_age_baseline(examples, ages, None, seed)
            if use_leave_one_out
            else five_fold
        )
        prediction.age_alone = build_result("age alone", five_fold, final)
        prediction.p_against_age = compute_mcnemar_p(
            examples, search_result.nested.class_scores, five_fold.class_scores
        )
    for candidate_result in candidate_results:
        if candidate_result.candidate.selection == "genetic selection":
            frequencies = zip(
                cohort.metadata.measures, candidate_result.selection_frequency.tolist(), strict=True
            )
            prediction.selected = dict(sorted(frequencies, key=lambda pair: -pair[1]))
    nested = search_result.nested.score
    if nested.accuracy_interval[0] <= search_result.majority.accuracy:
        cohort.metadata.warnings.append(
            f"The measures are not shown to beat always answering with the largest class: the "
            f"{1 - ALPHA:.0%} interval of the nested accuracy reaches down to "
            f"{nested.accuracy_interval[0]:.0%}, and that answer scores "
            f"{search_result.majority.accuracy:.0%}."
        )
    return prediction, select_best_result(candidate_results)
