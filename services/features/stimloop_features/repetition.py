"""What a detector finds, and the measures that any repetition has."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Protocol

from stimloop_core.wire.messages import Side
from stimloop_features.body import Body
from stimloop_features.signals import SIGNALS, get_unit_scale

AT_REST = ("waiting", "ready")
"""The phases in which no repetition is in progress."""


@dataclass(frozen=True, slots=True)
class Repetition:
    start: float
    end: float
    side: Side | None
    bodies: Sequence[Body]
    completed: bool
    measures: dict[str, float] = field(default_factory=dict)
    """Those that only its kind of detector can make."""
    errors: dict[str, float] = field(default_factory=dict)
    """The expected absolute errors of `measures`, where known."""
    lead_in: Sequence[Body] = ()
    """The frames of up to a few seconds before `start`."""
    resting: Sequence[Body] = ()
    """Those in which the repetition signal was at its resting value."""
    departure_t: float | None = None
    """When the hand was well away from rest, in an arm exercise."""


class Detector(Protocol):
    """Follows one unbroken run of frames. After a break, a new one takes over."""

    @property
    def phase(self) -> str: ...

    def advance(self, body: Body) -> Repetition | None:
        """The repetition that this frame ends, if any."""

    def unfinished(self) -> Repetition | None:
        """The repetition in progress, if any."""


def _farthest(values: Sequence[float]) -> float:
    return max(values, key=lambda value: abs(value - values[0]))


def _way(values: Sequence[float]) -> float:
    """Out and back, without the jitter that a sum over frames would count."""
    farthest = _farthest(values)
    return abs(farthest - values[0]) + abs(farthest - values[-1])


STATISTICS: dict[str, Callable[[Sequence[float]], float]] = {
    "min": min,
    "max": max,
    "mean": fmean,
    "median": median,
    "range": lambda values: max(values) - min(values),
    "start": lambda values: values[0],
    "end": lambda values: values[-1],
    "change": lambda values: values[-1] - values[0],
    "peak": lambda values: max(map(abs, values)),
    "amplitude": lambda values: abs(_farthest(values) - values[0]),
    "speed": _way,  # Divided by the duration in `measure`.
}


def despiked(values: Sequence[float]) -> list[float]:
    """The median of each three, so that one stray frame sets no maximum."""
    if len(values) < 3:
        return list(values)
    inner = [
        b if (a < b) == (b < c) else a if (a < b) != (a < c) else c
        for a, b, c in zip(values, values[1:], values[2:], strict=False)
    ]
    return [inner[0], *inner, inner[-1]]


def estimate_errors(repetition: Repetition, names: Iterable[str]) -> dict[str, float]:
    """Return the expected error of each `SIGNAL.STATISTIC` in `names` whose signal has one.

    A signal's error changes slowly, so a statistic is given the mean over the frames.
    """
    errors = dict(repetition.errors)
    for name in names:
        signal, _, statistic = name.partition(".")
        if signal in repetition.bodies[0].state.errors:
            errors[name] = fmean([body.state.errors[signal] for body in repetition.bodies])
            errors[name] *= get_unit_scale(signal, repetition.bodies[0])
            if statistic == "speed":
                errors[name] /= repetition.end - repetition.start
    return {name: round(error, 4) for name, error in errors.items()}


def measure(repetition: Repetition, wanted: Iterable[str]) -> dict[str, float]:
    """The repetition's own measures, and each `SIGNAL.STATISTIC` among those wanted."""
    bodies = repetition.bodies
    measures = {
        "duration": repetition.end - repetition.start,
        "tracked": fmean([not body.repaired for body in bodies]),
        "completed": float(repetition.completed),
        **repetition.measures,
    }
    for name in wanted:
        signal, _, statistic = name.partition(".")
        if statistic and name not in measures:
            measures[name] = STATISTICS[statistic](despiked(list(map(SIGNALS[signal], bodies))))
            if statistic == "speed":
                measures[name] /= measures["duration"]
    return {name: round(value, 4) for name, value in measures.items()}
