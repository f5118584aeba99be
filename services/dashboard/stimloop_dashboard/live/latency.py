"""Recent percentiles of the time that each stage takes."""

from collections import deque

from stimloop_clinic.reports.percentiles import get_percentile
from stimloop_core.wire.messages import Model

STAGES = ("pose", "features", "classifier", "trigger", "capture_to_relay")
MAX_SAMPLE_COUNT = 900
"""Half a minute of frames, or a whole session of verdicts."""


class Percentiles(Model):
    p50: float
    p99: float
    count: int


class LatencyTracker:
    def __init__(self) -> None:
        self._times_ms = {stage: deque[float](maxlen=MAX_SAMPLE_COUNT) for stage in STAGES}

    def record_latency(self, stage: str, latency_ms: float | None) -> None:
        if latency_ms is not None:
            self._times_ms[stage].append(latency_ms)

    def compute_percentiles(self) -> dict[str, Percentiles]:
        """Uses the nearest-rank method, so each percentile is a measured value."""
        sorted_times_ms = {stage: sorted(times) for stage, times in self._times_ms.items() if times}
        return {
            stage: Percentiles(
                p50=get_percentile(times, 50), p99=get_percentile(times, 99), count=len(times)
            )
            for stage, times in sorted_times_ms.items()
        }
