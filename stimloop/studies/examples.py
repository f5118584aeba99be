"""Labelled training data, and stratified cross-validation folds grouped by person."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Examples:
    x: Floats
    """A row for each example and a column for each measure. NaN is a missing value."""
    y: Ints
    """Indexes into `classes`."""
    people: Ints
    classes: tuple[Any, ...]

    @classmethod
    def of(cls, x: ArrayLike, labels: Sequence[Any], people: Sequence[Any]) -> Self:
        classes, y = np.unique(labels, return_inverse=True)
        person_indexes = np.unique(people, return_inverse=True)[1]
        return cls(
            np.asarray(x, float).reshape(len(y), -1), y, person_indexes, tuple(classes.tolist())
        )

    @property
    def person_count(self) -> int:
        return len(np.unique(self.people))

    def select_rows(self, mask: Mask) -> "Examples":
        return Examples(self.x[mask], self.y[mask], self.people[mask], self.classes)

    def split_folds(self, fold_count: int | None, seed: int = 0) -> list[Mask]:
        """Return each stratified fold's test mask. `fold_count=None` leaves one person out."""
        # StratifiedGroupKFold fails if every class is smaller than `fold_count`, as with 3 + 3.
        people, person_indexes = np.unique(self.people, return_inverse=True)
        fold_count = min(fold_count or len(people), len(people))
        class_counts = np.zeros((len(people), len(self.classes)))
        np.add.at(class_counts, (person_indexes, self.y), 1)
        order = np.lexsort(
            (np.random.default_rng(seed).random(len(people)), class_counts.argmax(axis=1))
        )
        fold_indexes = np.empty(len(people), int)
        fold_indexes[order] = np.arange(len(people)) % fold_count
        return [fold_indexes[person_indexes] == i for i in range(fold_count)]
