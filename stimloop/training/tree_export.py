"""Converts fitted XGBoost and scikit-learn trees to the nodes of a model file.

This is the only module that reads XGBoost's JSON model and scikit-learn's `tree_`. Neither layout
is a stable API, so pyproject.toml has an upper bound on both libraries, and `verify_export`
compares every export with the library's own predictions.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray

from stimloop_core.errors import StimloopError
from stimloop_core.models.trees import Split, Trees

Nodes = list[Split | float]

_MAX_THRESHOLD = float(np.finfo(np.float32).max)
_MAX_VERIFIED_ROWS = 100
_PROBABILITY_TOLERANCE = 1e-4
"""Leaves are rounded to 6 decimals, and a booster sums 80 of them."""


def export_booster(booster: xgboost.Booster) -> list[Nodes]:
    document = json.loads(booster.save_raw("json"))
    trees = document["learner"]["gradient_booster"]["model"]["trees"]
    return [_convert_booster_tree(tree) for tree in trees]


def export_forest(forest: Any, imputed_values: NDArray[np.float32] | None = None) -> list[Nodes]:
    """`imputed_values` has one value per column, if they replaced missing values in the fit."""
    return [_convert_forest_tree(member.tree_, imputed_values) for member in forest.estimators_]


def verify_export(
    trees: Trees,
    columns: Sequence[int],
    rows: NDArray[np.float32],
    predict: Callable[[NDArray[np.float32]], NDArray[np.float64]],
) -> None:
    """Raise unless `trees` reproduces `predict` on a sample of `rows` and on an all-missing row.

    `columns` holds the index in `rows` of each of `trees.features`.
    """
    stride = len(rows) // _MAX_VERIFIED_ROWS + 1
    sample = np.vstack([rows[::stride], np.full_like(rows[:1], np.nan)])
    actual = [
        trees.predict_probability(dict(zip(trees.features, row, strict=True)))
        for row in sample[:, columns].tolist()
    ]
    error = float(np.abs(predict(sample) - actual).max())
    if not error <= _PROBABILITY_TOLERANCE:
        library = "xgboost" if trees.kind == "xgboost" else "scikit-learn"
        raise StimloopError(
            f"The exported trees differ from {library}'s predictions by {error:.2g}; expected at "
            f"most {_PROBABILITY_TOLERANCE:g}. Install the {library} version in constraints.txt."
        )


def _convert_booster_tree(tree: dict[str, Any]) -> Nodes:
    keys = "split_indices", "split_conditions", "left_children", "right_children", "default_left"
    return [
        round(value, 6)
        if left < 0
        else (column, float(np.float32(value)), left, right, left if missing_left else right)
        for column, value, left, right, missing_left in zip(*map(tree.get, keys), strict=True)
    ]


def _convert_forest_tree(tree: Any, imputed_values: NDArray[np.float32] | None) -> Nodes:
    missing_left = (
        tree.missing_go_to_left
        if imputed_values is None
        else imputed_values[tree.feature.clip(0)] <= tree.threshold
    )
    # scikit-learn goes left at the threshold itself, and `Trees` only below it.
    thresholds = np.nextafter(tree.threshold, np.inf).clip(max=_MAX_THRESHOLD)
    missing = np.where(missing_left, tree.children_left, tree.children_right)
    columns = tree.feature, thresholds, tree.children_left, tree.children_right, missing
    splits = zip(*(column.tolist() for column in columns), strict=True)
    values = tree.value.ravel().clip(0, 1).round(6).tolist()
    return [value if split[2] < 0 else split for split, value in zip(splits, values, strict=True)]
