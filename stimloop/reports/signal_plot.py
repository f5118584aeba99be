"""A recording's signal with its repetitions marked, as one self-contained HTML file."""

from html import escape
from pathlib import Path

import plotly.graph_objects as go

from stimloop.offline.analysis import Analysis
from stimloop_core.exercises.measures import get_signal_unit


def write_signal_plot(analysis: Analysis, title: str, path: Path) -> None:
    signal = analysis.exercise.repetition.signal
    times, values = [t for t, _ in analysis.trace], [value for _, value in analysis.trace]
    figure = go.Figure(go.Scatter(x=times, y=values, name=signal, line={"color": "#1d3f5e"}))
    shapes, labels = [], []
    for verdict in analysis.repetitions:
        caption, colour = ("✓ good", "#1a7f4b") if verdict.success else ("✗ poor", "#c2571a")
        if not verdict.judged:
            caption, colour = "? not judged", "#6b7280"
        span = {"x0": verdict.start, "x1": verdict.end, "y0": 0, "y1": 1, "yref": "paper"}
        shapes.append(span | {"fillcolor": colour, "opacity": 0.14, "line_width": 0})
        labels.append(
            {
                "x": (verdict.start + verdict.end) / 2,
                "y": 1,
                "yref": "paper",
                "showarrow": False,
                "text": f"{caption}<br>{verdict.side or ''}",
                "hovertext": "<br>".join(escape(r, quote=False) for r in verdict.reasons)
                or caption,
            }
        )
    figure.update_layout(
        template="plotly_white",
        title=escape(f"{analysis.exercise.title}: {title}", quote=False),
        xaxis_title="Time (s)",
        yaxis_title=f"{signal.replace('_', ' ')} ({get_signal_unit(signal)})",
        shapes=shapes,
        annotations=labels,
    )
    # By default plotly.js 4 shows a button that uploads the figure's data to Plotly's cloud.
    config = {"displaylogo": False, "showSendToCloud": False}
    figure.write_html(path, include_plotlyjs=True, config=config)
