"""Classification metrics of held-out predictions, pooled over folds."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import binomtest
from sklearn import metrics

from stimloop.studies.examples import Examples, Floats


@dataclass(frozen=True)
class Metrics:
    """Precision, recall, F1 and AUC are means over the classes, each against the rest."""

    accuracy: float
    accuracy_interval: tuple[float, float]
    """Wilson's 95% interval, for as many trials as there are people."""
    balanced_accuracy: float
    precision: float
    recall: float
    f1: float
    auc: float
    mse: float
    """Of the class indexes. Meaningful only for binary or ordinal classes."""
    confusion: list[list[int]]
    """A row for each true class, and a column for each predicted one."""

    @property
    def selection_score(self) -> float:
        """The mean of F1 and AUC, which the model search maximises."""
        return round((self.f1 + self.auc) / 2, 9)


def compute_metrics(examples: Examples, class_scores: Floats) -> Metrics:
    y, predicted = examples.y, class_scores.argmax(axis=1)
    present_classes = np.unique(y)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        y, predicted, labels=present_classes, average="macro", zero_division=0
    )
    aucs = [
        metrics.roc_auc_score(y == i, class_scores[:, i])
        for i in present_classes
        if len(present_classes) > 1
    ]
    accuracy, person_count = float(np.mean(y == predicted)), examples.person_count
    interval = binomtest(round(accuracy * person_count), person_count).proportion_ci(
        method="wilson"
    )
    return Metrics(
        accuracy=accuracy,
        accuracy_interval=(float(interval.low), float(interval.high)),
        balanced_accuracy=float(recall),
        precision=float(precision),
        recall=float(recall),
        f1=float(f1),
        auc=float(np.mean(aucs or 0.5)),
        mse=float(np.mean((y - predicted) ** 2)),
        confusion=metrics.confusion_matrix(
            y, predicted, labels=np.arange(len(examples.classes))
        ).tolist(),
    )


def predict_majority_class(examples: Examples) -> Floats:
    """Return the class scores of a baseline that always predicts the most frequent class."""
    return np.eye(len(examples.classes))[np.full(len(examples.y), np.bincount(examples.y).argmax())]


def compute_mcnemar_p(examples: Examples, first_scores: Floats, second_scores: Floats) -> float:
    """Return the exact McNemar p-value of two models, or NaN if a person has several rows."""
    if examples.person_count < len(examples.y):
        return math.nan
    first_correct, second_correct = (
        first_scores.argmax(axis=1) == examples.y,
        second_scores.argmax(axis=1) == examples.y,
    )
    discordant_count = int((first_correct != second_correct).sum())
    return (
        float(binomtest(int((first_correct & ~second_correct).sum()), discordant_count).pvalue)
        if discordant_count
        else 1.0
    )
