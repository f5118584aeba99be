"""Gait indicators, computed from a session's stride verdicts."""

from collections.abc import Iterator, Sequence
from statistics import fmean, median, stdev

from stimloop_core.exercises.exercise import Exercise
from stimloop_core.exercises.measures import STRIDE_MEASURES
from stimloop_core.indicators.session import Indicator, format_label
from stimloop_core.wire.messages import Verdict


def compute_gait_indicators(_: Exercise, verdicts: Sequence[Verdict]) -> Iterator[Indicator]:
    """Yield each measure's median over the judged strides, and the stride time variability."""
    strides = [verdict.measures for verdict in verdicts if verdict.measures]
    for name, quantity in STRIDE_MEASURES.items() if strides else ():
        value = median(stride[name] for stride in strides)
        yield Indicator(name=name, label=format_label(name), unit=quantity.unit, value=value)
    if len(times := [stride["stride_time"] for stride in strides]) >= 3:
        name, value = "stride_time_variability", 100 * stdev(times) / fmean(times)
        yield Indicator(name=name, label=format_label(name), unit="%", value=value)
