"""Candidate classifiers for the model search, and the candidate sets of the published studies."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ParameterGrid
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from stimloop.logistic import fit_logistic_regression
from stimloop.studies.examples import Floats, Ints

Selection = Literal["all measures", "PCA", "genetic selection"]
SELECTIONS: tuple[Selection, ...] = ("all measures", "PCA", "genetic selection")


class RbfNetwork:
    """Gaussian units at K-means centres, under a linear output layer (Moody and Darken, 1989)."""

    def __init__(self, units: int, seed: int) -> None:
        self._units, self._seed = units, seed

    def fit(self, x: Floats, y: Ints) -> Self:
        units = min(self._units, len(np.unique(x, axis=0)))
        self._centres = KMeans(units, n_init=1, random_state=self._seed).fit(x).cluster_centers_
        self._width = float(np.mean(cdist(x, self._centres, "sqeuclidean"))) or 1.0
        self._output_layer = fit_logistic_regression(self._compute_activations(x), y, max_iter=300)
        return self

    def predict_proba(self, x: Floats) -> Any:
        return self._output_layer.predict_proba(self._compute_activations(x))

    def _compute_activations(self, x: Floats) -> Any:
        return np.exp(-cdist(x, self._centres, "sqeuclidean") / self._width)


# Each builder takes a seed, the number of training rows and the classifier's settings.
_BUILDERS: dict[str, Callable[..., Any]] = {
    "logistic regression": lambda seed, row_count, **settings: LogisticRegression(
        max_iter=300, **settings
    ),
    "linear SVM": lambda seed, row_count, **settings: SVC(
        kernel="linear", max_iter=200_000, **settings
    ),
    "RBF SVM": lambda seed, row_count, **settings: SVC(**settings),
    "naive Bayes": lambda seed, row_count, **settings: GaussianNB(
        **{"var_smoothing": 1e-3} | settings
    ),
    "random forest": lambda seed, row_count, **settings: RandomForestClassifier(
        100, random_state=seed, **settings
    ),
    "neural network": lambda seed, row_count, layers=(16,), alpha=1.0: MLPClassifier(
        layers, alpha=alpha, solver="lbfgs", max_iter=60, random_state=seed
    ),
    "kNN": lambda seed, row_count, k=5: KNeighborsClassifier(min(k, row_count)),
    "Gaussian process": lambda seed, row_count, length=1.0: GaussianProcessClassifier(
        10.0 * RBF(length), optimizer=None
    ),
    "AdaBoost": lambda seed, row_count, **settings: AdaBoostClassifier(
        random_state=seed, **settings
    ),
    "RBF network": lambda seed, row_count, units=8: RbfNetwork(units, seed),
}


@dataclass(frozen=True)
class Candidate:
    classifier: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    selection: Selection = "all measures"

    @property
    def name(self) -> str:
        formatted = {
            key: "+".join(map(str, value)) if isinstance(value, tuple | list) else value
            for key, value in self.settings.items()
        }
        settings = ", ".join(f"{key}={value}" for key, value in formatted.items())
        name = f"{self.classifier} ({settings})" if settings else self.classifier
        return name if self.selection == "all measures" else f"{self.selection} + {name}"

    def build_estimator(self, seed: int, row_count: int) -> Any:
        return _BUILDERS[self.classifier](seed, row_count, **self.settings)


def build_grid(classifier: str, **parameter_values: list[Any]) -> list[Candidate]:
    """Return a candidate for each combination of the values in `parameter_values`."""
    return [Candidate(classifier, settings) for settings in ParameterGrid(parameter_values)]


# The classifier families come from the papers; the parameter values do not. Ties go to the earlier
# candidate.
BALANCE_SCORES = (
    *build_grid("naive Bayes"),
    *build_grid("linear SVM", C=[0.1, 1, 10]),
    *build_grid("RBF SVM", C=[1, 10], gamma=["scale", 0.1]),
    *build_grid("kNN", k=[3, 5, 9]),
    *build_grid("Gaussian process", length=[0.5, 2.0]),
    *build_grid("random forest", max_depth=[4, None]),
    *build_grid("neural network", layers=[(16,), (32, 16)], alpha=[0.1]),
    *build_grid("AdaBoost"),
)
IMPAIRMENT_LEVELS = (
    *build_grid("linear SVM", C=[0.1, 1]),
    *build_grid("RBF SVM", C=[1, 10]),
    *build_grid("RBF network", units=[4, 8]),
    *build_grid("neural network", layers=[(8,), (16,)]),
)
GROUPS = tuple(
    Candidate(classifier, selection=selection)
    for selection in SELECTIONS
    for classifier in (
        "logistic regression",
        "linear SVM",
        "naive Bayes",
        "random forest",
        "neural network",
    )
)
