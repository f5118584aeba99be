"""The API routes for Arm, Stop, the manual pulse and station status, and the live WebSocket."""

import asyncio
from contextlib import suppress
from http import HTTPStatus
from typing import Annotated

from fastapi import (
    APIRouter,
    BackgroundTasks,
    Header,
    HTTPException,
    WebSocket,
    WebSocketDisconnect,
)
from pydantic_core import to_json

from stimloop_clinic.audit import write_audit_entry
from stimloop_clinic.storage.record import RecordUnavailable
from stimloop_core.errors import StimloopError
from stimloop_core.settings import DEFAULT_STATION
from stimloop_core.station.commands import STOP_REASON
from stimloop_core.wire.messages import Model, Name
from stimloop_dashboard.accounts.dependencies import Operator, SignedIn
from stimloop_dashboard.context import DashboardContext
from stimloop_dashboard.live.station_view import Cursor
from stimloop_dashboard.live.status import StationStatus

BATCH_INTERVAL_S = 0.05

RequestId = Annotated[str, Header(description="Any unique value, by which a Stop can cancel this.")]
CancelledIds = Annotated[
    str, Header(description="The Request-Id of each unanswered Arm, separated by spaces.")
]


class ArmRequest(Model):
    epoch: int
    """That of the setup which the operator saw."""


class Pressed(Model):
    event: str
    """The id of the event that tells what became of the press."""


def require_station(context: DashboardContext, station: str) -> str:
    """Return `station` or raise 404, so that a misspelt station's Stop cannot seem to succeed."""
    if station not in context.monitor.stations:
        raise HTTPException(HTTPStatus.NOT_FOUND, f"There is no station {station} here.")
    return station


async def disarm_stations(
    context: DashboardContext,
    stations: list[str],
    actor: str,
    reason: str = STOP_REASON,
    *,
    stop_all: bool = False,
) -> None:
    try:
        await context.controls.send_stop(stations, actor, reason, stop_all=stop_all)
    except StimloopError as error:
        raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, str(error)) from error


def build_control_router(context: DashboardContext) -> APIRouter:
    """Every route is a coroutine: a synchronous one would queue in the shared thread pool."""
    router, monitor, controls = APIRouter(), context.monitor, context.controls

    @router.post("/stop", status_code=HTTPStatus.NO_CONTENT)
    async def stop_all(actor: SignedIn, cancel_requests: CancelledIds = "") -> None:
        """Disarm every station, other launchers' too. Viewers and API keys may."""
        controls.cancel_requests(cancel_requests.split())
        await disarm_stations(context, monitor.stations or [DEFAULT_STATION], actor, stop_all=True)

    @router.post("/stations/{station}/stop", status_code=HTTPStatus.NO_CONTENT)
    async def stop_station(
        station: Name, actor: SignedIn, cancel_requests: CancelledIds = ""
    ) -> None:
        """Disarm one station. Viewers and API keys may."""
        controls.cancel_requests(cancel_requests.split())
        await disarm_stations(context, [require_station(context, station)], actor)

    @router.post("/stations/{station}/arm", name="arm", status_code=HTTPStatus.NO_CONTENT)
    async def arm_station(
        station: Name, body: ArmRequest, actor: Operator, request_id: RequestId = ""
    ) -> None:
        """Allow pulses for the person in view, unless the setup has changed since it was seen."""
        await controls.send_arm(require_station(context, station), actor, body.epoch, request_id)

    @router.post("/stations/{station}/pulse", name="pulse")
    async def request_manual_pulse(
        station: Name, actor: Operator, background_tasks: BackgroundTasks
    ) -> Pressed:
        """The therapist's button, in manual mode. It passes the same gate as a verdict."""
        status = monitor.get_statuses().get(require_station(context, station))
        response = Pressed(event=await controls.send_manual_pulse(station, actor))
        background_tasks.add_task(audit_manual_pulse, actor, station, status)
        return response

    @router.get("/stations", name="stations")
    async def list_stations() -> list[StationStatus]:
        """Each station's setup, arming, tracking, dose, health and latency."""
        return list(monitor.get_statuses().values())

    @router.websocket("/live")
    async def stream_updates(websocket: WebSocket, station: Name | None = None) -> None:
        """A page asks for each batch, so nothing is made or queued for one that has stalled."""
        await websocket.accept()
        cursors: dict[str, Cursor] = {}
        with suppress(WebSocketDisconnect):
            while (await websocket.receive())["type"] == "websocket.receive":
                await websocket.send_text(to_json(monitor.get_updates(cursors, station)).decode())
                await asyncio.sleep(BATCH_INTERVAL_S)

    def audit_manual_pulse(actor: str, station: str, status: StationStatus | None) -> None:
        patient = status.setup.patient if status and status.setup else None
        with suppress(RecordUnavailable):  # The pulse's own event is still in the journal.
            write_audit_entry(
                context.record, actor, f"pressed the pulse button at {station}", patient
            )

    return router
