"""Model search: cross-validates every candidate on the same folds, and ranks by F1 and AUC."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from stimloop.studies.classifiers import Candidate
from stimloop.studies.examples import Examples, Floats, Ints
from stimloop.studies.fitting import Model, TrainingConfig, fit_candidates
from stimloop.studies.metrics import Metrics, compute_metrics, predict_majority_class
from stimloop_core.errors import StimloopError

ProgressCallback = Callable[[float, float], None]
FOLD_COUNT = 5
INNER_FOLD_COUNT = 3
MIN_PEOPLE = 3  # One for the test fold and two for the inner folds.
_DEFAULT_CONFIG = TrainingConfig()


@dataclass(frozen=True)
class HeldOutPredictions:
    """Each row's class scores, from a model trained without that row's person."""

    class_scores: Floats
    score: Metrics

    @property
    def predicted(self) -> Ints:
        """Indexes into the examples' `classes`."""
        return np.asarray(self.class_scores.argmax(axis=1))


@dataclass(frozen=True)
class CandidateResult(HeldOutPredictions):
    candidate: Candidate
    selection_frequency: Floats
    """The fraction of folds that selected each measure."""


@dataclass(frozen=True)
class SearchResult:
    candidate_results: list[CandidateResult]
    best: CandidateResult
    """Its score is optimistically biased, because it was selected on the same folds."""
    nested: HeldOutPredictions
    """Nested cross-validation of the whole search: the estimate to report."""
    majority: Metrics
    model: Model
    """The best candidate, fitted on every example."""


def search(
    examples: Examples,
    candidates: Sequence[Candidate],
    config: TrainingConfig = _DEFAULT_CONFIG,
    *,
    progress: ProgressCallback | None = None,
) -> SearchResult:
    """Cross-validate `candidates`, estimate the search by nested folds, and refit the best."""
    if examples.person_count < MIN_PEOPLE:
        raise StimloopError(
            f"A model needs examples from {MIN_PEOPLE} people or more, so that it can be "
            f"tested on someone it has not seen. These come from {examples.person_count}."
        )
    folds = examples.split_folds(FOLD_COUNT, config.seed)
    step_count = len(folds) * (1 + INNER_FOLD_COUNT)
    candidate_results = cross_validate(
        examples, candidates, config, progress=scale_progress(progress, 0, len(folds), step_count)
    )
    class_scores = np.zeros((len(examples.y), len(examples.classes)))
    with threadpool_limits(1):
        for i, test_mask in enumerate(folds):
            training = examples.select_rows(~test_mask)
            inner_progress = scale_progress(
                progress, len(folds) + i * INNER_FOLD_COUNT, INNER_FOLD_COUNT, step_count
            )
            inner_results = cross_validate(
                training, candidates, config, fold_count=INNER_FOLD_COUNT, progress=inner_progress
            )
            [selected_model] = fit_candidates(
                training, [select_best_result(inner_results).candidate], config
            )
            class_scores[test_mask] = selected_model.predict_scores(examples.x[test_mask])
        best = select_best_result(candidate_results)
        [model] = fit_candidates(examples, [best.candidate], config)
    nested = HeldOutPredictions(class_scores, compute_metrics(examples, class_scores))
    return SearchResult(
        candidate_results,
        best,
        nested,
        compute_metrics(examples, predict_majority_class(examples)),
        model,
    )


def cross_validate(
    examples: Examples,
    candidates: Sequence[Candidate],
    config: TrainingConfig = _DEFAULT_CONFIG,
    *,
    fold_count: int | None = FOLD_COUNT,
    progress: ProgressCallback | None = None,
) -> list[CandidateResult]:
    """Return results in the order of `candidates`. `fold_count=None` leaves one person out."""
    test_masks = examples.split_folds(fold_count, config.seed)
    class_scores = np.zeros((len(candidates), len(examples.y), len(examples.classes)))
    selection_counts = np.zeros((len(candidates), examples.x.shape[1]))
    with threadpool_limits(1):  # Extra threads only add overhead on tables this small.
        for completed_count, test_mask in enumerate(test_masks, 1):
            models = fit_candidates(examples.select_rows(~test_mask), candidates, config)
            # Models with the same selection share a preprocessor, which is slow to call.
            by_selection = {model.candidate.selection: model for model in models}
            rows = {key: m.transform_rows(examples.x[test_mask]) for key, m in by_selection.items()}
            for i, model in enumerate(models):
                class_scores[i, test_mask] = model.score_rows(rows[model.candidate.selection])
                selection_counts[i, model.measure_indexes] += 1
            if progress:
                progress(completed_count, len(test_masks))
    return [
        CandidateResult(
            class_scores[i],
            compute_metrics(examples, class_scores[i]),
            candidate,
            selection_counts[i] / len(test_masks),
        )
        for i, candidate in enumerate(candidates)
    ]


def select_best_result(results: Sequence[CandidateResult]) -> CandidateResult:
    return max(results, key=lambda result: result.score.selection_score)


def cross_validate_age_baseline(
    examples: Examples, ages: Floats, fold_count: int | None, seed: int
) -> CandidateResult:
    """Cross-validate a logistic regression on `ages` alone, on the same folds."""
    age_examples = Examples(ages[:, None], examples.y, examples.people, examples.classes)
    regression = Candidate("logistic regression", {"class_weight": "balanced"})
    return cross_validate(
        age_examples, [regression], TrainingConfig(smote=False, seed=seed), fold_count=fold_count
    )[0]


def scale_progress(
    progress: ProgressCallback | None, start: float, size: float, job_size: float
) -> ProgressCallback | None:
    """Return a callback that maps a subtask's progress to `start`..`start + size` of a job."""
    return (
        (lambda completed, total: progress(start + size * completed / total, job_size))
        if progress
        else None
    )
