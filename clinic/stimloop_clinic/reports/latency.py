"""A session's latency by pipeline stage, from the timings in its messages."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

from stimloop_clinic.reports.percentiles import get_percentile
from stimloop_clinic.reports.session import count_withheld
from stimloop_clinic.storage.record import Record
from stimloop_core.station.prescription import PAIRING_WINDOW_S
from stimloop_core.wire.events import Refusal, Stimulation
from stimloop_core.wire.messages import Model

SERVICES = ("pose", "features", "classifier", "trigger")
STAGES = {
    "noticing": "Noticing the end",
    "pose": "Pose",
    "features": "Features",
    "classifier": "Classifier",
    "trigger": "Trigger",
    "disk_sync": "Disk sync, within the trigger",
    "transit": "Queues, broker and relay",
    "capture_to_relay": "Capture to relay",
    "stimulator": "Stimulator",
    "movement_to_current": "Movement's end to current",
}
SEQUENTIAL_STAGES = ("noticing", *SERVICES, "transit", "stimulator")
"""These follow one another, and add up to `movement_to_current`."""
_PERIODS_S = (5, 10, 30, 60, 120, 300, 600, 3600)
_MAX_PERIODS = 60


class Spread(Model):
    """Milliseconds, by nearest rank."""

    p50: float
    p95: float
    p99: float
    longest: float
    count: int


class Period(Model):
    start: float
    """Source time."""
    frames_per_s: float | None
    dropped: int
    stages_ms: dict[str, Spread]


class Account(Model):
    window_ms: float = 1000 * PAIRING_WINDOW_S
    stimulator_ms: float
    """The longest of `stimulator_delays_ms`."""
    stimulator_delays_ms: list[float]
    """The delay in each pulse's own prescription, distinct and ascending. It is not measured."""
    stages_ms: dict[str, Spread]
    median_pulse_ms: dict[str, float] | None
    slowest_pulse_ms: dict[str, float] | None
    late_pulse_ms: dict[str, float] | None
    """The median of those withheld as late, as far as the trigger."""
    late_stimulator_ms: float | None
    """The delay in that late pulse's own prescription."""
    frames: int
    frames_per_s: float | None
    dropped: int
    period_s: int
    periods: list[Period]
    withheld: dict[str, int]


def compute_latency(record: Record, session: str, last_s: float = math.inf) -> Account:
    """Return the latency statistics of the last `last_s` seconds of `session`."""
    first, last = record.get_time_range(session) or (0.0, 0.0)
    since = last - last_s
    series = record.get_series(session, since)
    stored = record.list_stimulations(session, criteria=False)
    history = record.get_setup_history(session)

    def get_delay_ms(epoch: int) -> float:
        return 1000 * history.get_setup(epoch).prescription.stimulator.delay_s

    events = [e for e in stored if not e.verdict or e.verdict.end >= since]
    verdicts = [
        (e.verdict.end, _get_stage_times_ms(e, get_delay_ms(e.epoch))) for e in events if e.verdict
    ]
    pulses = [stages_ms for _, stages_ms in verdicts if "movement_to_current" in stages_ms]
    pulses.sort(key=lambda stages_ms: stages_ms["movement_to_current"])
    late = [
        (_get_stage_times_ms(event, delay_ms := get_delay_ms(event.epoch)), delay_ms)
        for event in events
        if event.verdict and event.refusal is Refusal.TOO_LATE
    ]
    late.sort(key=lambda pair: sum(pair[0].values()))
    late_pulse_ms, late_stimulator_ms = late[(len(late) - 1) // 2] if late else (None, None)
    delays_ms = {get_delay_ms(setup.epoch) for setup in history.select_pulse_setups(events)}
    delays_ms |= {delay_ms for _, delay_ms in late}

    timings_by_stage: dict[str, list[tuple[float, float]]] = defaultdict(list)
    timings_by_stage["pose"] = [(t, ms) for t, _, ms in series.frames if ms is not None]
    timings_by_stage["features"] = [(t, ms) for t, _, ms in series.progress if ms is not None]
    per_frame_stages = {stage for stage, times in timings_by_stage.items() if times}
    for t, stages_ms in verdicts:
        for stage in stages_ms.keys() - per_frame_stages - {"stimulator"}:
            timings_by_stage[stage].append((t, stages_ms[stage]))

    span_s = last - max(first, since)
    period_s = next((s for s in _PERIODS_S if span_s / s <= _MAX_PERIODS), _PERIODS_S[-1])
    frame_times = [t for t, _ in timings_by_stage["pose"]] if "pose" in per_frame_stages else []
    drops = _list_frame_drops(series.frames, includes_start=since <= first)
    return Account(
        stimulator_ms=max(delays_ms),
        stimulator_delays_ms=sorted(delays_ms),
        stages_ms={
            s: _compute_spread(ms for _, ms in timings_by_stage[s])
            for s in STAGES
            if timings_by_stage[s]
        },
        median_pulse_ms=pulses[(len(pulses) - 1) // 2] if pulses else None,
        slowest_pulse_ms=pulses[-1] if pulses else None,
        late_pulse_ms=late_pulse_ms,
        late_stimulator_ms=late_stimulator_ms,
        frames=len(frame_times),
        frames_per_s=_compute_rate(frame_times),
        dropped=sum(count for _, count in drops),
        period_s=period_s,
        periods=_compute_periods(timings_by_stage, frame_times, drops, period_s),
        withheld=dict(count_withheld(events)),
    )


def _get_stage_times_ms(event: Stimulation, delay_ms: float) -> dict[str, float]:
    assert event.verdict
    stages_ms = {stage: ms for stage, ms in event.timing.stages_ms.items() if stage in STAGES}
    # Only a verdict that can trigger a pulse has a deadline.
    if event.verdict.success or event.capture_to_relay_ms is not None:
        stages_ms["noticing"] = 1000 * (event.verdict.decided - event.verdict.end)
    if (total_ms := event.capture_to_relay_ms) is not None:
        stages_ms["transit"] = max(
            0.0, total_ms - sum(stages_ms.get(stage, 0) for stage in SERVICES)
        )
        stages_ms |= {"capture_to_relay": total_ms, "stimulator": delay_ms}
        stages_ms["movement_to_current"] = stages_ms["noticing"] + total_ms + delay_ms
    return stages_ms


def _list_frame_drops(
    frames: Sequence[tuple[float, int, float | None]], includes_start: bool
) -> list[tuple[float, int]]:
    """Return the source time and count of each drop. A capture restart resets the counter."""
    counts = [(0.0, 0)] * includes_start + [(t, total_dropped) for t, total_dropped, _ in frames]
    return [
        (t, count - previous_count if count > previous_count else count)
        for (_, previous_count), (t, count) in pairwise(counts)
        if count != previous_count
    ]


def _compute_periods(
    timings_by_stage: dict[str, list[tuple[float, float]]],
    frame_times: Sequence[float],
    drops: Sequence[tuple[float, int]],
    period_s: int,
) -> list[Period]:
    def group_by_period(timings: Iterable[tuple[float, float]]) -> dict[int, list[float]]:
        bins = defaultdict(list)
        for t, value in timings:
            bins[int(t // period_s)].append(value)
        return bins

    stages = {stage: group_by_period(timings_by_stage[stage]) for stage in STAGES}
    frames, dropped = group_by_period((t, t) for t in frame_times), group_by_period(drops)
    period_indexes = sorted({index for bins in (*stages.values(), dropped) for index in bins})
    # A period's rate includes the gap before its first frame, so a stall lowers the rate of the
    # period in which it ends.
    periods, previous_frame = [], list[float]()
    for index in period_indexes:
        periods.append(
            Period(
                start=index * period_s,
                frames_per_s=_compute_rate(previous_frame + frames[index]),
                dropped=int(sum(dropped[index])),
                stages_ms={
                    stage: _compute_spread(bins[index])
                    for stage, bins in stages.items()
                    if index in bins
                },
            )
        )
        previous_frame = frames[index][-1:] or previous_frame
    return periods


def _compute_rate(times: Sequence[float]) -> float | None:
    return (len(times) - 1) / (times[-1] - times[0]) if times and times[-1] > times[0] else None


def _compute_spread(times_ms: Iterable[float]) -> Spread:
    ordered = sorted(times_ms)
    ranks = {f"p{percent}": get_percentile(ordered, percent) for percent in (50, 95, 99)}
    return Spread(**ranks, longest=ordered[-1], count=len(ordered))
