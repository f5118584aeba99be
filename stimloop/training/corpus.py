"""Labelled recordings from any source, their validation, and the split of people into folds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from stimloop_core.errors import StimloopError
from stimloop_core.wire.messages import PoseSample, Side

ProgressCallback = Callable[[float, str], None]
"""Receives the completed fraction and a description of the current step."""

FOLD_COUNT = 5
MIN_PEOPLE_PER_CLASS = 3
"""With fewer people, some training split would have no example of that class."""
OVERLAP_TOLERANCE_S = 0.05
"""Adjacent labels that include their first and last frames may share one frame."""
BOUNDS_TOLERANCE_S = 0.5


@dataclass(frozen=True)
class Label:
    start: float
    end: float
    good: bool | None
    """None if unlabelled or unsure. Such a span is excluded from training and metrics."""
    side: Side | None = None
    scores: Mapping[str, int] = field(default_factory=dict)
    location: str = ""
    """The source file and row, for error messages."""


@dataclass(frozen=True)
class LabelledRecording:
    """A recording and its labels. Time that no label covers contains no repetition."""

    name: str
    person: str
    samples: Callable[[], Iterable[PoseSample]]
    """Reads the samples on each call, so that only one recording is in memory at a time."""
    labels: Sequence[Label]


@dataclass(frozen=True)
class Corpus:
    source: str
    recordings: Sequence[LabelledRecording]
    warnings: Sequence[str] = ()

    def __post_init__(self) -> None:
        for recording in self.recordings:
            _require_no_overlap(recording)

    @property
    def people(self) -> list[str]:
        return sorted({recording.person for recording in self.recordings})

    def count_labels(self, good: bool) -> dict[str, int]:
        """Return each person's number of repetitions whose label equals `good`."""
        label_counts = dict.fromkeys(self.people, 0)
        for recording in self.recordings:
            label_counts[recording.person] += sum(label.good is good for label in recording.labels)
        return label_counts

    def require_trainable(self) -> None:
        classes = {"good": self.count_labels(True), "poor": self.count_labels(False)}
        for class_name, counts in classes.items():
            if not any(counts.values()):
                raise StimloopError(
                    f"{self.source}: no repetition is labelled "
                    f"{class_name}{self._format_row_range()}. A model needs both good and poor "
                    "ones."
                )
        if len(self.people) < FOLD_COUNT:
            raise StimloopError(
                f"{self.source}: the labels{self._format_row_range()} cover only "
                f"{', '.join(self.people)}. Testing on people held out needs at least {FOLD_COUNT} "
                "people."
            )
        for class_name, counts in classes.items():
            class_people = [person for person, count in counts.items() if count]
            if len(class_people) < MIN_PEOPLE_PER_CLASS:
                raise StimloopError(
                    f"{self.source}: the {class_name} repetitions{self._format_row_range()} are "
                    f"all by {' and '.join(class_people)}. Label some by at least "
                    f"{MIN_PEOPLE_PER_CLASS} people."
                )

    def split_folds(self) -> list[frozenset[str]]:
        """Assign people to folds round-robin, by descending count of the rarer class.

        Unlike with `StratifiedGroupKFold`, `MIN_PEOPLE_PER_CLASS` people with that class are always
        in different folds.
        """
        minority_counts = min(
            self.count_labels(False),
            self.count_labels(True),
            key=lambda n: sum(map(bool, n.values())),
        )
        sorted_people = sorted(minority_counts, key=lambda person: -minority_counts[person])
        return [frozenset(sorted_people[n::FOLD_COUNT]) for n in range(FOLD_COUNT)]

    def _format_row_range(self) -> str:
        locations = [
            label.location.removeprefix(f"{self.source}, ")
            for recording in self.recordings
            for label in recording.labels
            if label.location
        ]
        return f" (from {locations[0]} to {locations[-1]})" if locations else ""


def _require_no_overlap(recording: LabelledRecording) -> None:
    definite_labels = (label for label in recording.labels if label.good is not None)
    for earlier, later in pairwise(sorted(definite_labels, key=lambda label: label.start)):
        if later.start < earlier.end - OVERLAP_TOLERANCE_S:
            raise StimloopError(
                f"{later.location}: {_format_span(later)} overlaps {_format_span(earlier)} "
                f"({earlier.location}). Give each repetition one label."
            )


def require_labels_in_bounds(recording: LabelledRecording, first_t: float, last_t: float) -> None:
    for label in recording.labels:
        outside = (
            label.start < first_t - BOUNDS_TOLERANCE_S or label.end > last_t + BOUNDS_TOLERANCE_S
        )
        if outside and label.good is not None:
            raise StimloopError(
                f"{label.location}: {_format_span(label)} is outside {recording.name}, which runs "
                f"from {first_t:.1f} to {last_t:.1f} s. Give times in seconds, not frames."
            )


def _format_span(label: Label) -> str:
    return f"{label.start:g} to {label.end:g} s"
