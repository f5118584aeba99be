"""The dashboard's application on a given record, in the caller's process."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import httpx
from fastapi.routing import iter_route_contexts

from harness.dashboard import factories
from stimloop_clinic.accounts import open_accounts
from stimloop_clinic.storage.record import Record
from stimloop_core.settings import Settings
from stimloop_core.state import open_store
from stimloop_core.state.setups import open_station
from stimloop_dashboard.app import build_app
from stimloop_dashboard.context import DashboardContext
from stimloop_dashboard.live.controls import Controls
from stimloop_dashboard.live.monitor import ClinicMonitor

TOKEN, PORT = "benchmark", 8000
SendRequest = Callable[..., httpx.Response]


class Dashboard(NamedTuple):
    context: DashboardContext
    send_request: SendRequest
    paths: list[str]
    """Of its GET routes."""


@contextmanager
def open_dashboard(home: Path) -> Iterator[Dashboard]:
    settings = Settings(home=home, stations=["main"])
    with ExitStack() as exit_stack:
        record = exit_stack.enter_context(Record(settings.data_file("record.sqlite")))
        store = exit_stack.enter_context(closing(open_store(settings)))
        open_station(store, "main", factories.make_setup().exercise)
        monitor = ClinicMonitor(record, store, settings.stations, lambda: "")
        context = DashboardContext(
            settings, record, store, monitor, Controls(settings), open_accounts(settings)
        )
        app: Any = build_app(context, TOKEN, PORT)
        client = httpx.AsyncClient(
            transport=httpx.ASGITransport(app),
            base_url=f"http://127.0.0.1:{PORT}",
            headers={"Authorization": f"Bearer {TOKEN}"},
        )
        loop = exit_stack.enter_context(asyncio.Runner())

        def send_request(method: str, url: str, **options: Any) -> httpx.Response:
            response = loop.run(client.request(method, url, **options))
            assert not response.is_error, f"{method} {url}: {response.text[:300]}"
            return response

        routes = iter_route_contexts(app._app.routes)
        yield Dashboard(
            context, send_request, [r.path for r in routes if "GET" in (r.methods or ())]
        )
