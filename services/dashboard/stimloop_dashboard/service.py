"""The dashboard service: the runner, the recorder and the web server in one process."""

import logging
import os
import secrets
import shutil
import socket
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http import HTTPStatus
from pathlib import Path

import uvicorn
from prometheus_client import Gauge
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp

from stimloop_clinic.accounts import open_accounts
from stimloop_clinic.storage.record import Record
from stimloop_clinic.supervisor import Supervisor
from stimloop_core.errors import StimloopError
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.kit.installation import KIT_DIRECTORY
from stimloop_core.running.health_server import create_tls_context
from stimloop_core.running.runner import POLL_S, Runner
from stimloop_core.settings import Settings
from stimloop_core.state import Store, StoreUnavailable, open_store
from stimloop_core.state.setups import open_station
from stimloop_core.station.frame_channel import MAX_FRAME_BYTES
from stimloop_dashboard.app import build_app
from stimloop_dashboard.context import DashboardContext
from stimloop_dashboard.live.controls import Controls
from stimloop_dashboard.live.monitor import ClinicMonitor

log = logging.getLogger(__name__)

_KIT_RESPONSE = PlainTextResponse(
    "A home kit has none of the clinic's pages. Run `stimloop kit start`.", HTTPStatus.FORBIDDEN
)
"""The answer to every request in a kit's data directory, where the service only records."""
_DISK_FREE_BYTES = Gauge("stimloop_disk_free_bytes", "Room left on the disk that holds the record")


def serve(settings: Settings) -> None:
    """Serve until SIGINT or SIGTERM, then flush the recorder.

    The process keeps the default priority, since every Stop from a page passes through it (S7).
    """
    # FastAPI hides this warning about its own fields, but our models are built at their first use.
    warnings.filterwarnings("ignore", "The 'alias' attribute with value")
    token = settings.token or secrets.token_urlsafe(24)
    with ExitStack() as exit_stack:
        listener = exit_stack.enter_context(_create_listener(settings.host, settings.port))
        port = listener.getsockname()[1]
        record = exit_stack.enter_context(
            Record(settings.data_file("record.sqlite"), must_open=False)
        )
        store = exit_stack.enter_context(closing(open_store(settings)))
        _DISK_FREE_BYTES.set_function(lambda: shutil.disk_usage(settings.home).free)
        runner = Runner("dashboard", settings)
        monitor = ClinicMonitor(record, store, settings.stations, runner.get_problem)
        runner.set_read_delay(monitor.get_read_delay_s)
        accounts = open_accounts(settings)
        context = DashboardContext(settings, record, store, monitor, Controls(settings), accounts)
        stop_event = threading.Event()
        for job in (
            lambda: monitor.recorder.run(stop_event, monitor.is_idle),
            lambda: monitor.poll_store(stop_event),
            lambda: monitor.sync_cameras(context, stop_event),
            lambda: Supervisor(context, lambda: monitor.stations).run(stop_event),
            lambda: accounts.watch_changes(stop_event),
            lambda: _open_stations(settings, store, stop_event),
        ):
            exit_stack.enter_context(_run_in_background(runner, job, stop_event.set))
        is_kit = (settings.home / KIT_DIRECTORY).exists()
        app = _KIT_RESPONSE if is_kit else build_app(context, token, port)
        exit_stack.enter_context(_run_web_server(runner, app, listener, settings.certificate))
        host_name = next(iter(settings.host_names), "127.0.0.1")
        url = f"{'https' if settings.certificate else 'http'}://{host_name}:{port}/"
        if settings.token:
            log.info("The dashboard is at %s", url)
        else:
            log.warning("Open the dashboard at %s?token=%s", url, token)
        runner.run(monitor.build_stage)


def _open_stations(settings: Settings, store: Store, stop_event: threading.Event) -> None:
    """Open each configured station, retrying because the state store may start later."""
    pending_stations = list(settings.stations) if settings.open_stations else []
    while pending_stations and not stop_event.is_set():
        try:
            open_station(store, pending_stations[-1], load_exercise(settings.exercise))
            pending_stations.pop()
        except StoreUnavailable:
            stop_event.wait(POLL_S)
    stop_event.wait()


def _create_listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise StimloopError(
            f"Cannot serve the dashboard on port {port}: {reason}. Choose another with --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def _run_in_background(
    runner: Runner, job: Callable[[], None], request_stop: Callable[[], None]
) -> Iterator[Callable[[], bool]]:
    """Run `job` on its own thread. If it exits, stop `runner`, so that no failure is silent."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(job)
        future.add_done_callback(lambda _: runner.stop())
        try:
            yield future.done
        finally:
            request_stop()
    future.result()


@contextmanager
def _run_web_server(
    runner: Runner, app: ASGIApp, listener: socket.socket, certificate: Path | None
) -> Iterator[None]:
    if certificate:
        create_tls_context(certificate)  # uvicorn would refuse a bad one with a traceback.
    config = uvicorn.Config(
        app,
        ssl_certfile=certificate,
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,  # It would hold the token.
        proxy_headers=False,
        server_header=False,
        ws_max_size=MAX_FRAME_BYTES,
        ws_per_message_deflate=False,
        timeout_keep_alive=600,
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)

    def request_exit() -> None:
        server.should_exit = True

    with _run_in_background(runner, lambda: server.run([listener]), request_exit) as has_exited:
        while not (server.started or has_exited()):
            time.sleep(0.01)
        yield
