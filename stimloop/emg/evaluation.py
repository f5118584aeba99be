"""Measures a model's decoding accuracy on a labelled recording."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from stimloop.emg.labelled_windows import LabelledWindows
from stimloop_classifier.emg.decoder import DEFAULT_MIN_CONFIDENCE, Decision, GestureDecoder
from stimloop_core.errors import StimloopError
from stimloop_core.models.emg import EmgModel
from stimloop_core.tables import normalize_label

_REJECTION_WARNING_FRACTION = 0.2
_REJECTION_ADVICE = {
    "gap": "samples are missing. Check the sensor's link.",
    "flat": "a channel is flat. Check the electrodes and their leads.",
    "saturated": "a channel is saturated. Lower the amplifier's gain.",
    "interference": "mains hum or impulses mask the muscle. Check the electrodes and their leads.",
    "unfamiliar": "the signal is like no trained gesture. Check its unit, or train again.",
    "unsure": "the gestures cannot be told apart. Train again, or with fewer gestures.",
}


class Evaluation(NamedTuple):
    model: EmgModel
    examples: LabelledWindows
    decisions: list[Decision]
    """One for every window, labelled or not."""
    true_gestures: list[str | None]
    """Each window's label, in the model's spelling."""
    confusion: dict[str, Counter[str | None]]
    """For each true gesture, how often each was decoded. None stands for a rejection."""

    @property
    def window_count(self) -> int:
        return sum(row.total() for row in self.confusion.values())

    @property
    def accuracy(self) -> float:
        """A rejected window counts as an error."""
        return sum(row[gesture] for gesture, row in self.confusion.items()) / self.window_count

    @property
    def rejection_rate(self) -> float:
        return sum(row[None] for row in self.confusion.values()) / self.window_count

    @property
    def misclassification_rate(self) -> float:
        """The fraction of windows that were decoded as a different gesture."""
        return max(0.0, 1 - self.accuracy - self.rejection_rate)

    def collect_warnings(self) -> list[str]:
        warnings = [
            f'The model does not know "{gesture}", so its windows count as errors. Leave them '
            "out with --ignore."
            for gesture in self.confusion
            if gesture not in self.model.gestures
        ]
        if any(data.sha256 == self.examples.compute_sha256() for data in self.model.data):
            warnings.append(
                "The model was trained on this recording, so these figures are optimistic."
            )
        return warnings + get_rejection_advice(self.decisions)

    def as_json(self) -> dict[str, Any]:
        return {
            "windows": self.window_count,
            "accuracy": round(self.accuracy, 4),
            "rejected": round(self.rejection_rate, 4),
            "wrong": round(self.misclassification_rate, 4),
            "warnings": self.collect_warnings(),
            "gestures": [
                {
                    "gesture": gesture,
                    "windows": row.total(),
                    "accuracy": round(row[gesture] / row.total(), 4),
                    "rejected": round(row[None] / row.total(), 4),
                    "decoded_as": {name: row[name] for name in self.model.gestures},
                }
                for gesture, row in self.confusion.items()
            ],
        }


def evaluate_model(
    model: EmgModel, examples: LabelledWindows, min_confidence: float = DEFAULT_MIN_CONFIDENCE
) -> Evaluation:
    """Decodes the whole recording without its labels, then scores the labelled windows."""
    model.montage.require_compatible(
        examples.montage.channels, examples.montage.rate_hz, examples.name
    )
    decoder = GestureDecoder(model, min_confidence)
    decisions = [decoder.decide(window) for window in examples.windows]
    spellings = {normalize_label(gesture): gesture for gesture in model.gestures}
    true_gestures = [g and spellings.setdefault(normalize_label(g), g) for g in examples.gestures]
    confusion: dict[str, Counter[str | None]] = {}
    for gesture, decision in zip(true_gestures, decisions, strict=True):
        if gesture:
            confusion.setdefault(gesture, Counter())[decision.gesture] += 1
    if not confusion.keys() & set(model.gestures):
        raise StimloopError(
            f"{examples.name} has no window labelled with one of the model's gestures "
            f"({', '.join(model.gestures)}). Check its labels."
        )
    return Evaluation(model, examples, decisions, true_gestures, dict(sorted(confusion.items())))


def get_rejection_advice(decisions: Sequence[Decision]) -> list[str]:
    """Return advice for each cause that rejected over `_REJECTION_WARNING_FRACTION` of windows."""
    causes = Counter(decision.rejected for decision in decisions)
    return [
        f"In {causes[cause] / len(decisions):.0%} of the windows, {advice}"
        for cause, advice in _REJECTION_ADVICE.items()
        if causes[cause] > _REJECTION_WARNING_FRACTION * len(decisions)
    ]
