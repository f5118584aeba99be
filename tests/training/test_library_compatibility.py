"""Behaviour that must hold on every supported release of scikit-learn and xgboost."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize

from stimloop.logistic import fit_logistic_regression
from stimloop.training.learners import fit_random_forest, fit_xgboost
from stimloop_core.errors import StimloopError


def make_examples():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(60, 2)).astype(np.float32)
    return rows, rows[:, 0] + rng.normal(0, 0.2, len(rows)) > 0


@pytest.mark.filterwarnings("error")
def test_logistic_regression_minimizes_log_loss_with_l2_strength_of_one_hundredth():
    rows, labels = make_examples()
    rows, weights = rows.astype(float), np.linspace(0.1, 1, len(rows))

    def compute_objective(parameters):
        margins = np.where(labels, 1, -1) * (rows @ parameters[:2] + parameters[2])
        return weights @ np.logaddexp(0, -margins) + 0.01 / 2 * parameters[:2] @ parameters[:2]

    model = fit_logistic_regression(rows, labels, weights, tol=1e-9)
    expected = minimize(compute_objective, np.zeros(3)).x
    assert [*model.coef_[0], *model.intercept_] == pytest.approx(expected, abs=1e-2)


@pytest.mark.parametrize(
    ("fit", "library"), [(fit_xgboost, "xgboost"), (fit_random_forest, "scikit-learn")]
)
def test_export_that_differs_from_the_library_is_refused(fit, library):
    ensemble = fit(*make_examples(), ["a", "b"])
    swapped_children = [
        [(*n[:2], n[3], n[2], n[4]) if isinstance(n, tuple) else n for n in tree]
        for tree in ensemble.export_nodes()
    ]
    assert "a" in ensemble.export_trees().features
    with pytest.raises(StimloopError, match=f"differ from {library}'s predictions"):
        replace(ensemble, export_nodes=lambda: swapped_children).export_trees()
