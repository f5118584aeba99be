"""Finds the intervals of a recording or session in which no repetition could be judged."""

from dataclasses import dataclass

from stimloop_core.exercises.exercise import Exercise
from stimloop_core.wire.messages import PoseSample, Sample, Tracking
from stimloop_features.continuity import LONGEST_GAP_S

MERGE_GAP_S = 0.5
"""Intervals with the same reason are merged across a gap up to this long."""
MIN_DURATION_S = 0.2
NO_FRAMES = "There are no frames: none was captured, or none with a person was stored."


@dataclass
class Notice:
    start: float
    end: float
    """Source times in seconds."""
    reason: str


class NoticeCollector:
    """Every tracking state gives a notice with its advice, unless the exercise can be judged."""

    def __init__(self) -> None:
        self._notices: list[Notice] = []
        self._latest_by_reason: dict[str, Notice] = {}
        self._previous_t: float | None = None
        self._previous_reason: str | None = None

    @property
    def notices(self) -> list[Notice]:
        return [notice for notice in self._notices if notice.end - notice.start >= MIN_DURATION_S]

    def add_sample(self, sample: Sample, exercise: Exercise) -> None:
        """A sample's tracking state lasts until the next sample."""
        start, reason = self._previous_t, self._previous_reason
        self._previous_t, self._previous_reason = sample.t, _get_reason(sample.tracking, exercise)
        if start is None:
            return
        if not reason and isinstance(sample, PoseSample) and sample.t - start > LONGEST_GAP_S:
            reason = self._previous_reason or NO_FRAMES
        if not reason:
            return
        latest = self._latest_by_reason.get(reason)
        if latest and start - latest.end <= MERGE_GAP_S:
            latest.end = sample.t
        else:
            self._latest_by_reason[reason] = Notice(start, sample.t, reason)
            self._notices.append(self._latest_by_reason[reason])


def _get_reason(tracking: Tracking, exercise: Exercise) -> str | None:
    if tracking is Tracking.FEET_OUT_OF_VIEW and not exercise.needs_feet:
        return None
    return None if tracking in (Tracking.OK, Tracking.ENDED) else tracking.advice
