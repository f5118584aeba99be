"""Library defaults that would send data off the machine are turned off."""

import asyncio
import re

import httpx
import plotly.graph_objects as go
import pytest
from fastapi import FastAPI
from opentelemetry import trace

from harness.browser import launch_chromium
from harness.dashboard.in_process import open_dashboard
from harness.needs import ROOT
from stimloop.offline.analysis import Analysis
from stimloop.reports.html_report import Report
from stimloop.reports.signal_plot import write_signal_plot
from stimloop_core.exercises.exercise import load_exercise


def test_every_file_that_draws_a_chart_disables_the_share_button():
    drawing_call = re.compile(r"Plotly\.(newPlot|react)\(|\.(write|to)_html\(")
    sources = {
        path: path.read_text("utf-8")
        for package in ("clinic", "services", "stimloop")
        for path in (ROOT / package).rglob("*")
        if path.suffix in (".py", ".js", ".html")
    }
    drawing_paths = [path for path, text in sources.items() if drawing_call.search(text)]
    option = re.compile(r'showSendToCloud"?: [Ff]alse')
    assert len(drawing_paths) >= 3
    assert [path for path in drawing_paths if not option.search(sources[path])] == []


@pytest.mark.system
def test_written_charts_have_no_share_button(tmp_path):
    figure = go.Figure(go.Scatter(y=[1, 2]))
    figure.write_html(tmp_path / "control.html", config={"showSendToCloud": True})
    write_signal_plot(Analysis(load_exercise("squat")), "title", tmp_path / "plot.html")
    report = Report("title", "subtitle")
    report.add_figure(figure, "caption")
    report.write(tmp_path / "report.html")
    with launch_chromium() as browser:
        page = browser.new_page()
        for name, expected_count in (("control", 1), ("plot", 0), ("report", 0)):
            page.goto((tmp_path / f"{name}.html").as_uri(), timeout=120_000)
            page.locator(".modebar-btn").first.wait_for(state="attached")
            share_buttons = page.locator(".modebar-btn[data-title*='Share' i]")
            assert share_buttons.count() == expected_count, name


@pytest.fixture
def span_names(monkeypatch):
    """Installs a tracer provider, as a host's monitoring agent does, and lists its spans."""
    names = []

    class RecordingTracer(trace.NoOpTracer):
        def start_span(self, name, *arguments, **options):
            names.append(name)
            return super().start_span(name, *arguments, **options)

    class RecordingProvider(trace.TracerProvider):
        def get_tracer(self, *arguments, **options):
            return RecordingTracer()

    monkeypatch.setattr(trace, "get_tracer_provider", RecordingProvider)
    return names


def test_dashboard_creates_no_telemetry_spans(span_names, home):
    with open_dashboard(home) as client:
        client.send_request("GET", "/api/patients")
    assert span_names == []
    asyncio.run(httpx.AsyncClient(transport=httpx.ASGITransport(FastAPI())).get("http://localhost"))
    assert span_names, "FastAPI's default no longer creates spans, so this test detects nothing."
