"""Matches a judge's detections to labels, and computes metrics with 95% confidence intervals."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from scipy.stats import binomtest

from stimloop.training.corpus import Label
from stimloop_core.wire.messages import Side, Verdict

FALSE_PULSE_COST = 5
"""The cost of one false pulse, in missed pulses, when judges are compared."""
BOOTSTRAP_RESAMPLES = 1000
RATIO_METRICS = {
    "precision": ("matched", "detections"),
    "recall": ("matched", "labelled"),
    "ssr": ("earned", "good"),
    "false_pulse_rate": ("poor_passed", "poor"),
    "pulse_precision": ("earned", "pulses"),
    "accuracy": ("right", "labelled"),
}
"""The numerator and denominator count of each metric."""


class Interval(Protocol):
    @property
    def start(self) -> float: ...
    @property
    def end(self) -> float: ...


DetectionT = TypeVar("DetectionT", bound=Interval)
ReferenceT = TypeVar("ReferenceT", bound=Interval)


@dataclass(frozen=True)
class Detection:
    start: float
    end: float
    decided: float
    success: bool
    side: Side | None = None
    probability: float | None = None
    """A model's probability that it was good, before any threshold or veto."""
    failed: tuple[str, ...] = ()

    @classmethod
    def from_verdicts(cls, verdicts: Iterable[Verdict]) -> list[Self]:
        """Convert the judged verdicts. An unjudged repetition counts as not detected."""
        detections = []
        for verdict in verdicts:
            probability = next(
                (criterion.value for criterion in verdict.criteria if criterion.name == "model"),
                None,
            )
            failed = tuple(criterion.name for criterion in verdict.criteria if not criterion.passed)
            if verdict.judged:
                detections.append(
                    cls(
                        verdict.start,
                        verdict.end,
                        verdict.decided,
                        verdict.success,
                        verdict.side,
                        probability,
                        failed,
                    )
                )
        return detections


def match_intervals(
    detections: Sequence[DetectionT], references: Sequence[ReferenceT]
) -> list[tuple[DetectionT | None, ReferenceT | None]]:
    """Pair intervals one to one, greatest overlap first. An unmatched one is paired with None."""
    starts, ends = np.array([t.start for t in references]), np.array([t.end for t in references])
    overlaps = []
    for i, detection in enumerate(detections):
        overlap_s = np.minimum(ends, detection.end) - np.maximum(starts, detection.start)
        overlaps += [(float(overlap_s[j]), i, int(j)) for j in np.flatnonzero(overlap_s > 0)]
    detection_by_reference: dict[int, int] = {}
    matched_indices: set[int] = set()
    for _, i, j in sorted(overlaps, reverse=True):
        if j not in detection_by_reference and i not in matched_indices:
            detection_by_reference[j] = i
            matched_indices.add(i)
    pairs: list[tuple[DetectionT | None, ReferenceT | None]] = [
        (detections[detection_by_reference[j]] if j in detection_by_reference else None, reference)
        for j, reference in enumerate(references)
    ]
    return pairs + [
        (detection, None) for i, detection in enumerate(detections) if i not in matched_indices
    ]


def match_definite_labels(
    detections: Sequence[DetectionT], labels: Sequence[Label]
) -> list[tuple[DetectionT | None, Label | None]]:
    """Like `match_intervals`, without unsure labels and the detections matched to them."""
    return [
        pair
        for pair in match_intervals(detections, labels)
        if not pair[1] or pair[1].good is not None
    ]


def is_pulse_correct(side: Side | None, label: Label | None) -> bool:
    """Return whether `label` is good and does not contradict `side`."""
    return bool(label and label.good and (None in (side, label.side) or side == label.side))


@dataclass
class OutcomeCounts:
    """One judge's counts, grouped by person because a person's repetitions are correlated."""

    counts: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    delays_s: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def add(self, person: str, detections: Sequence[Detection], labels: Sequence[Label]) -> None:
        counts = self.counts[person]
        for detection, label in match_definite_labels(detections, labels):
            pulse = bool(detection and detection.success)
            earned = bool(detection and pulse and is_pulse_correct(detection.side, label))
            poor = bool(label and not label.good)
            outcomes = {
                "detections": detection,
                "labelled": label,
                "matched": detection and label,
                "good": label and label.good,
                "poor": poor,
                "pulses": pulse,
                "earned": earned,
                "poor_passed": poor and pulse,
                "right": earned or (poor and not pulse),
            }
            counts.update(name for name, applies in outcomes.items() if applies)
            if earned and detection and label:
                self.delays_s[person].append(detection.decided - label.end)

    def get_total(self, name: str) -> int:
        return sum(counts[name] for counts in self.counts.values())

    @property
    def missed(self) -> int:
        return self.get_total("good") - self.get_total("earned")

    @property
    def false_pulses(self) -> int:
        """On poor repetitions, with the wrong leg, or where there was no repetition."""
        return self.get_total("pulses") - self.get_total("earned")

    @property
    def cost(self) -> int:
        return self.missed + FALSE_PULSE_COST * self.false_pulses

    def compute_metrics(self) -> dict[str, Any]:
        people = sorted(self.counts)
        resample_indices = np.random.default_rng(0).integers(
            len(people) or 1, size=(BOOTSTRAP_RESAMPLES, len(people))
        )
        ratios = {
            name: self._estimate_ratio(people, resample_indices, *counts)
            for name, counts in RATIO_METRICS.items()
        }
        return ratios | {
            "delay_s": self._estimate_delay(people, resample_indices),
            "good": self.get_total("good"),
            "poor": self.get_total("poor"),
            "missed": self.missed,
            "false_pulses": self.false_pulses,
        }

    def _estimate_ratio(
        self, people: list[str], resample_indices: np.ndarray, numerator: str, denominator: str
    ) -> dict[str, float] | None:
        """Span Wilson's interval and a bootstrap of people, which has zero width at 0 of n.

        `scipy.stats.bootstrap` rejects a single person, and gives NaN if a resample's denominator
        is 0.
        """
        k, n = (
            np.array([self.counts[p][name] for p in people], int)
            for name in (numerator, denominator)
        )
        if not n.sum():
            return None
        wilson = binomtest(int(k.sum()), int(n.sum())).proportion_ci(method="wilson")
        resampled_k, resampled_n = k[resample_indices].sum(axis=1), n[resample_indices].sum(axis=1)
        low, high = np.quantile(
            resampled_k[resampled_n > 0] / resampled_n[resampled_n > 0], (0.025, 0.975)
        )
        return _round_estimate(k.sum() / n.sum(), min(low, wilson.low), max(high, wilson.high))

    def _estimate_delay(
        self, people: list[str], resample_indices: np.ndarray
    ) -> dict[str, float] | None:
        person_delays = [np.array(self.delays_s[person]) for person in people]
        if not any(map(len, person_delays)):
            return None
        resamples = (np.concatenate([person_delays[n] for n in draw]) for draw in resample_indices)
        medians = [np.median(delays) for delays in resamples if len(delays)]
        return _round_estimate(
            np.median(np.concatenate(person_delays)), *np.quantile(medians, (0.025, 0.975))
        )


def _round_estimate(*numbers: float) -> dict[str, float]:
    return dict(zip(("value", "low", "high"), (round(float(n), 4) for n in numbers), strict=True))
