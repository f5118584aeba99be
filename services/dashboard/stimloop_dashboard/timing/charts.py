"""The latency page's charts."""

from collections.abc import Sequence

from stimloop_clinic.reports.latency import SEQUENTIAL_STAGES, STAGES, Account, Period
from stimloop_dashboard.reports.charts import (
    Chart,
    build_axis,
    build_line_trace,
    build_time_axis,
    format_source_time,
)

_TIME_SERIES_STAGES = ("capture_to_relay", "pose", "features", "classifier", "trigger", "transit")
_PATTERNS = ("", "/", "", "\\", "", "x", "")


def build_pairing_window_chart(report: Account) -> Chart | None:
    """Plot individual pulses, since the percentiles of the stages do not sum to a total."""
    late_delay = {"stimulator": report.late_stimulator_ms or 0}
    late = report.late_pulse_ms and report.late_pulse_ms | late_delay
    rows = {"Slowest": report.slowest_pulse_ms, "Median": report.median_pulse_ms, "Late": late}
    pulses = {name: durations_ms for name, durations_ms in rows.items() if durations_ms}
    if not pulses:
        return None
    data = [
        {
            "type": "bar",
            "orientation": "h",
            "name": STAGES[stage],
            "tone": "rule" if stage == "stimulator" else index,
            "marker": {"pattern": {"shape": _PATTERNS[index], "solidity": 0.75}},
            "y": list(pulses),
            "x": [round(durations_ms.get(stage, 0), 1) for durations_ms in pulses.values()],
            "hovertemplate": f"{STAGES[stage]}: %{{x}} ms<extra></extra>",
        }
        for index, stage in enumerate(SEQUENTIAL_STAGES)
        if any(stage in durations_ms for durations_ms in pulses.values())
    ]
    window_ms = report.window_ms
    x_max_ms = max(
        window_ms,
        *(
            sum(durations_ms.get(s, 0) for s in SEQUENTIAL_STAGES)
            for durations_ms in pulses.values()
        ),
    )
    vertical_line = {
        "type": "line",
        "x0": window_ms,
        "x1": window_ms,
        "yref": "paper",
        "y0": 0,
        "y1": 1,
    }
    annotation = {"text": f"{window_ms / 1000:g} s window", "xanchor": "right", "showarrow": False}
    layout = {
        "barmode": "stack",
        "showlegend": True,
        "xaxis": build_axis("ms after the movement", range=[0, 1.02 * x_max_ms]),
        "shapes": [vertical_line | {"line": {"dash": "dash"}}],
        "annotations": [annotation | {"x": window_ms, "yref": "paper", "y": 0.5}],
    }
    return Chart("Pulses against the pairing window", data, layout)


def build_time_series_charts(report: Account) -> list[Chart]:
    periods = report.periods
    charts = [
        _build_stage_chart(stage, periods)
        for stage in _TIME_SERIES_STAGES
        if stage in report.stages_ms
    ]
    if not report.frames:
        return charts
    period_starts = _format_period_starts(periods)
    rate = build_line_trace(
        "Frames", period_starts, [p.frames_per_s and round(p.frames_per_s, 1) for p in periods]
    )
    dropped = {"type": "bar", "tone": "poor", "x": period_starts, "y": [p.dropped for p in periods]}
    max_dropped = max(4, *(p.dropped for p in periods))
    dropped_axis = build_axis(f"frames in {report.period_s} s", range=[0, 1.1 * max_dropped])
    return [
        *charts,
        Chart(
            "Frame rate",
            [rate],
            {
                "xaxis": build_time_axis(periods[-1].start),
                "yaxis": build_axis("a second", rangemode="tozero"),
            },
        ),
        Chart(
            "Dropped frames",
            [dropped],
            {"xaxis": build_time_axis(periods[-1].start), "yaxis": dropped_axis},
        ),
    ]


def _build_stage_chart(stage: str, periods: Sequence[Period]) -> Chart:
    measured_periods = [period for period in periods if stage in period.stages_ms]
    data = [
        build_line_trace(
            percentile,
            _format_period_starts(measured_periods),
            [getattr(p.stages_ms[stage], percentile) for p in measured_periods],
            index,
        )
        for index, percentile in enumerate(("p50", "p99"))
    ]
    layout = {
        "xaxis": build_time_axis(periods[-1].start),
        "yaxis": build_axis("ms", rangemode="tozero"),
        "showlegend": True,
    }
    return Chart(STAGES[stage], data, layout)


def _format_period_starts(periods: Sequence[Period]) -> list[str]:
    return [format_source_time(period.start) for period in periods]
