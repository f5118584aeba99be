"""Decision trees as plain numbers, so that loading a model runs no code and needs no library."""

import math
from array import array
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stimloop_core.wire.messages import Model

MAX_FEATURES = 400
"""Keeps a window's message well inside the broker's limit."""
MAX_TREES = 1000
MAX_NODES = 2000

Split = tuple[int, float, int, int, int]
"""A feature index, a threshold, and the child indices for below, not below, and missing."""
Tree = Annotated[list[Split | float], Field(min_length=1, max_length=MAX_NODES)]
"""The root comes first. A bare number is a leaf."""


class Trees(Model):
    """Boosted trees add up log odds; a random forest averages probabilities."""

    kind: Literal["xgboost", "forest"]
    features: Annotated[list[str], Field(max_length=MAX_FEATURES)]
    trees: Annotated[list[Tree], Field(min_length=1, max_length=MAX_TREES)]
    slope: Annotated[float, Field(ge=0)] = 1.0
    intercept: float = 0.0
    """With `slope`, the calibration of the log odds."""

    @model_validator(mode="after")
    def _validate_nodes(self) -> Self:
        for tree in self.trees:
            for index, node in enumerate(tree):
                if isinstance(node, tuple):
                    children_are_valid = all(index < child < len(tree) for child in node[2:])
                    if not children_are_valid or not 0 <= node[0] < len(self.features):
                        raise ValueError("a tree points to a node or feature that is not there")
                elif not (0 <= node <= 1 if self.kind == "forest" else abs(node) < 1e3):
                    raise ValueError("a leaf's value is out of range")
        return self

    def predict_probability(self, measures: Mapping[str, float]) -> float:
        # Single precision, as both libraries compare in it.
        row = array("f", [measures.get(name, math.nan) for name in self.features])
        total = 0.0
        for tree in self.trees:
            node = tree[0]
            while isinstance(node, tuple):
                feature, threshold, below, above, missing = node
                value = row[feature]
                node = tree[below if value < threshold else above if value == value else missing]
            total += node
        if self.kind == "forest":
            mean_probability = total / len(self.trees)
            if not 0 < mean_probability < 1 or (self.slope, self.intercept) == (1, 0):
                return mean_probability
            total = math.log(mean_probability / (1 - mean_probability))
        return (1 + math.tanh((self.slope * total + self.intercept) / 2)) / 2
