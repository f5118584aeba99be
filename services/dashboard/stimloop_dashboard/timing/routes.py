"""The latency page, and its statistics as JSON."""

import math
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from stimloop_clinic.lookup import require_session
from stimloop_clinic.reports.latency import STAGES, Account, compute_latency
from stimloop_clinic.reports.session_rows import read_session_row
from stimloop_core.wire.events import Refusal
from stimloop_core.wire.messages import Name
from stimloop_dashboard.context import DashboardContext
from stimloop_dashboard.rendering import render_page
from stimloop_dashboard.reports.charts import render_chart_page
from stimloop_dashboard.timing.charts import build_pairing_window_chart, build_time_series_charts

LIVE_WINDOW_S = 600
"""The page polls while a session runs, so it gets only this many of the latest seconds."""
RECENT_SESSION_COUNT = 8


def build_router(context: DashboardContext) -> APIRouter:
    router, record = APIRouter(), context.record

    @router.get("/latency", include_in_schema=False)
    def render_latest_latency_page(request: Request) -> HTMLResponse:
        recent = record.list_sessions(RECENT_SESSION_COUNT)
        if not recent:
            return render_page(request, "timing/no_sessions.html")
        running = [session for session in recent if session.state == "running"]
        return render_latency_page(request, (running or recent)[0].id)

    @router.get("/sessions/{id}/latency", include_in_schema=False)
    def render_latency_page(request: Request, id: str) -> HTMLResponse:
        session = require_session(record, id)
        report = compute_latency(
            record, id, LIVE_WINDOW_S if session.state == "running" else math.inf
        )
        return render_chart_page(
            request,
            "timing/latency.html",
            row=read_session_row(record, session),
            recent=record.list_sessions(RECENT_SESSION_COUNT),
            report=report,
            stages=STAGES,
            late=report.withheld.get(Refusal.TOO_LATE.message, 0),
            window=build_pairing_window_chart(report),
            charts=build_time_series_charts(report),
            live_window_s=LIVE_WINDOW_S,
        )

    @router.get("/api/sessions/{id}/latency", name="figures", tags=["Review"])
    def get_latency_statistics(
        id: Name, last_s: Annotated[float | None, Query(gt=0, le=1e6)] = None
    ) -> Account:
        """Each stage's percentiles, in all and over time; frames; withheld pulses by reason."""
        return compute_latency(record, require_session(record, id).id, last_s or math.inf)

    return router
