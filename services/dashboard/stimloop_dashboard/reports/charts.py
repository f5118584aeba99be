"""Charts as Plotly's own JSON, drawn in the browser by the script in Plotly's package.

Plotly reads markup in a figure's text, so what users typed goes only in `Chart.title`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse, Response

from stimloop_dashboard.auth_middleware import CONTENT_SECURITY_POLICY
from stimloop_dashboard.rendering import render_page

_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "x")
_CHART_PAGE_POLICY = CONTENT_SECURITY_POLICY.replace(
    "style-src 'self'", "style-src 'self' 'unsafe-inline'"
)
"""Plotly writes its own styles. Scripts stay as strict as on every other page."""


@dataclass
class Chart:
    title: str
    data: list[dict[str, Any]]
    layout: dict[str, Any] = field(default_factory=dict)


def build_line_trace(
    name: str, x: Sequence[object], y: Sequence[object], series_index: int = 0, **options: Any
) -> dict[str, Any]:
    """Each `series_index` has its own colour and marker symbol."""
    marker = {"symbol": _SYMBOLS[series_index % len(_SYMBOLS)], "size": 7 if len(x) < 40 else 4}
    trace = {"type": "scatter", "mode": "lines+markers", "marker": marker, "tone": series_index}
    return trace | {"name": name, "x": x, "y": y} | options


def build_axis(title: str, **options: Any) -> dict[str, Any]:
    return {"title": {"text": title}} | options


def format_source_time(source_s: float) -> str:
    """Format `source_s` as a date: Plotly shows minutes and seconds only on a date axis."""
    return (datetime(2000, 1, 1) + timedelta(seconds=source_s)).isoformat(" ", "milliseconds")


def build_time_axis(last_s: float) -> dict[str, Any]:
    time_format = "%-M:%S" if last_s < 3000 else "%-H:%M:%S"
    return build_axis(
        "Time in the session",
        type="date",
        tickformat=time_format,
        hoverformat=time_format,
        nticks=7,
    )


def render_chart_page(request: Request, template: str, **context: object) -> HTMLResponse:
    response = render_page(request, template, **context)
    response.headers["Content-Security-Policy"] = _CHART_PAGE_POLICY
    return response


def serve_plotly_script() -> Response:
    from plotly.offline import get_plotlyjs

    headers = {"Cache-Control": "max-age=86400"}
    return Response(get_plotlyjs(), headers=headers, media_type="text/javascript")
