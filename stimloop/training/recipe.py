"""The interface that both training recipes implement."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from stimloop.training.corpus import LabelledRecording
from stimloop.training.metrics import Detection
from stimloop_core.models.judge import JudgeModel
from stimloop_core.wire.messages import PoseSample

Folds = Sequence[frozenset[str]]


@dataclass(frozen=True)
class FitResult:
    model: JudgeModel
    ranking: Callable[[], dict[str, float]]
    """Permutation importance, on validation people."""
    choice: str
    """A description of the configuration that validation selected."""
    ssr: float | None = None
    """The fraction of good validation repetitions that pass, if the recipe selects a threshold."""


class Recipe(Protocol):
    def add_recording(self, recording: LabelledRecording, samples: Sequence[PoseSample]) -> None:
        """Extract and store the training examples of `recording`."""

    def fit(self, folds: Folds) -> FitResult:
        """Train and validate on the people in `folds` only."""

    def run_baselines(
        self, recording: LabelledRecording, model: JudgeModel
    ) -> dict[str, list[Detection]]:
        """Return each baseline judge's detections in a recording that was added."""
