"""The session report's chart."""

from collections.abc import Sequence

from stimloop_core.wire.messages import Verdict
from stimloop_dashboard.reports.charts import Chart, build_axis, build_time_axis, format_source_time


def build_score_chart(verdicts: Sequence[Verdict]) -> Chart:
    categories = (
        ("Good", "circle", "good", [v for v in verdicts if v.success]),
        ("Not good", "x", "poor", [v for v in verdicts if v.judged and not v.success]),
        ("Not judged", "square-open", "unsure", [v for v in verdicts if not v.judged]),
    )
    data = [
        {
            "type": "scatter",
            "mode": "markers",
            "name": name,
            "tone": tone,
            "marker": {"symbol": symbol, "size": 8 if len(verdicts) < 200 else 5},
            "x": [format_source_time(verdict.end) for verdict in members],
            "y": [round(100 * verdict.score) for verdict in members],
        }
        for name, symbol, tone, members in categories
        if members
    ]
    layout = {
        "xaxis": build_time_axis(verdicts[-1].end),
        "yaxis": build_axis("Score (%)", range=[-5, 105]),
        "showlegend": True,
    }
    return Chart("Each repetition's score", data, layout)
