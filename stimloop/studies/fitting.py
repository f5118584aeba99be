"""Fits candidates on training rows alone: imputation, scaling, selection, SMOTE, classifier."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn import config_context
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler

from stimloop.studies import genetic_selection
from stimloop.studies.classifiers import Candidate, Selection
from stimloop.studies.examples import Examples, Floats, Ints

PCA_VARIANCE = 0.95
MINORITY_CLASS_RATIO = 2 / 3  # SMOTE oversamples classes below this fraction of the largest.
_MAX_SCALED_VALUE = 1e6  # Trees use float32, which an extreme outlier would overflow.
_SMOTE_NEIGHBOUR_COUNT = 5  # As in Chawla et al., 2002.


@dataclass(frozen=True)
class TrainingConfig:
    scaling: Literal["standard", "min-max"] = "standard"
    smote: bool = True
    seed: int = 0


@dataclass(frozen=True)
class Model:
    candidate: Candidate
    classes: tuple[Any, ...]
    measure_indexes: Ints
    trained_classes: Ints
    preprocessor: Any = None
    estimator: Any = None
    """None if the training rows had one class or no varying measure."""

    def predict_scores(self, x: ArrayLike) -> Floats:
        """Return uncalibrated scores from 0 to 1, by row and class."""
        return self.score_rows(self.transform_rows(x))

    def transform_rows(self, x: ArrayLike) -> Floats:
        """Return `x` as the estimator's input: selected, imputed and scaled."""
        rows = np.atleast_2d(np.asarray(x, float))[:, self.measure_indexes]
        return rows if self.preprocessor is None else np.asarray(self.preprocessor.transform(rows))

    def score_rows(self, rows: Floats) -> Floats:
        """Return the class scores of `rows`, which come from `transform_rows`."""
        class_scores = np.zeros((len(rows), len(self.classes)))
        if self.estimator is None:
            class_scores[:, self.trained_classes] = 1.0
        elif hasattr(self.estimator, "predict_proba"):
            class_scores[:, self.trained_classes] = self.estimator.predict_proba(rows)
        else:
            margins = self.estimator.decision_function(rows)
            class_margins = np.column_stack([-margins, margins]) if margins.ndim == 1 else margins
            class_scores[:, self.trained_classes] = softmax(class_margins, axis=1)
        return class_scores

    def predict(self, x: ArrayLike) -> list[Any]:
        return [self.classes[i] for i in self.predict_scores(x).argmax(axis=1)]


def fit_candidates(
    examples: Examples, candidates: Sequence[Candidate], config: TrainingConfig
) -> list[Model]:
    """Fit each candidate on `examples`. The result is deterministic for a given `config`."""
    trained_classes = np.unique(examples.y)
    models = []
    cache: dict[Selection, tuple[Ints, Any, Floats, Ints]] = {}
    # The optimisers' iterations are capped on purpose; suppress their convergence warnings.
    with warnings.catch_warnings(action="ignore"), config_context(skip_parameter_validation=True):
        varying_indexes = np.flatnonzero(
            np.nanmax(examples.x, axis=0) > np.nanmin(examples.x, axis=0)
        )
        if len(trained_classes) < 2 or not len(varying_indexes):
            majority_class = np.array([np.bincount(examples.y).argmax()])
            return [Model(c, examples.classes, varying_indexes, majority_class) for c in candidates]
        for candidate in candidates:
            if candidate.selection not in cache:
                cache[candidate.selection] = _fit_preprocessor(
                    examples, varying_indexes, candidate.selection, config
                )
            indexes, preprocessor, x, y = cache[candidate.selection]
            estimator = candidate.build_estimator(config.seed, len(y)).fit(x, y)
            models.append(
                Model(
                    candidate, examples.classes, indexes, trained_classes, preprocessor, estimator
                )
            )
    return models


def oversample_with_smote(x: Floats, y: Ints, seed: int) -> tuple[Floats, Ints]:
    """Oversample minority classes by interpolating between same-class nearest neighbours."""
    # imbalanced-learn's SMOTE would cap scikit-learn below 1.10, through sklearn-compat.
    rng = np.random.default_rng(seed)
    counts = np.bincount(y)
    for label in np.flatnonzero((counts > 1) & (counts < MINORITY_CLASS_RATIO * counts.max())):
        class_rows, synthetic_count = x[y == label], counts.max() - counts[label]
        k = min(_SMOTE_NEIGHBOUR_COUNT, len(class_rows) - 1)
        neighbours = (
            NearestNeighbors(n_neighbors=k).fit(class_rows).kneighbors(return_distance=False)
        )
        starts = rng.integers(len(class_rows), size=synthetic_count)
        ends = neighbours[starts, rng.integers(k, size=synthetic_count)]
        synthetic_rows = class_rows[starts] + rng.random((synthetic_count, 1)) * (
            class_rows[ends] - class_rows[starts]
        )
        x, y = np.vstack([x, synthetic_rows]), np.append(y, np.full(synthetic_count, label))
    return x, y


def _fit_preprocessor(
    examples: Examples, indexes: Ints, selection: Selection, config: TrainingConfig
) -> tuple[Ints, Any, Floats, Ints]:
    """Return the selected `indexes`, the pipeline fitted on them, and the training x and y."""
    pipeline = make_pipeline(
        SimpleImputer(strategy="median"),
        MinMaxScaler() if config.scaling == "min-max" else StandardScaler(),
        FunctionTransformer(
            np.clip, kw_args={"a_min": -_MAX_SCALED_VALUE, "a_max": _MAX_SCALED_VALUE}
        ),
        PCA(PCA_VARIANCE, svd_solver="full") if selection == "PCA" else "passthrough",
    )
    if selection == "genetic selection":
        scaled = replace(examples, x=pipeline.fit_transform(examples.x[:, indexes]))
        indexes = indexes[genetic_selection.select_measures(scaled, config.seed)]
    x, y = pipeline.fit_transform(examples.x[:, indexes]), examples.y
    x, y = oversample_with_smote(x, y, config.seed) if config.smote else (x, y)
    return indexes, pipeline, x, y
