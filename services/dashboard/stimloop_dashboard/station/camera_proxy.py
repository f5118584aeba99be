"""Proxies a page's camera frames to capture, without decoding, storing or publishing them."""

import asyncio
from contextlib import suppress

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from stimloop_core.errors import StimloopError
from stimloop_core.state import keys
from stimloop_core.station.frame_channel import LENGTH, TICKET, FrameChannelAddress
from stimloop_core.wire.messages import Name
from stimloop_dashboard.accounts.dependencies import Operator
from stimloop_dashboard.context import DashboardContext

CAMERA_IN_USE_CODE = 4409
"""The WebSocket close code sent when another page already streams to the station."""
_CONNECT_TIMEOUT_S = 2.0


def build_router(context: DashboardContext) -> APIRouter:
    router = APIRouter()
    streaming_stations: set[str] = set()

    @router.websocket("/api/stations/{station}/camera")
    async def proxy_camera(websocket: WebSocket, station: Name, session: Name, _: Operator) -> None:
        """Any failure closes the socket, and the page tries again."""
        await websocket.accept()
        if station in streaming_stations:
            await websocket.close(CAMERA_IN_USE_CODE)
            return
        streaming_stations.add(station)
        try:
            with suppress(OSError, StimloopError):
                [endpoint_json] = await asyncio.to_thread(
                    context.store.get, keys.frame_channel(station)
                )
                if (
                    endpoint_json
                    and (endpoint := FrameChannelAddress.model_validate_json(endpoint_json)).session
                    == session
                ):
                    await _proxy_frames(websocket, endpoint)
        finally:
            streaming_stations.discard(station)
        with suppress(RuntimeError, WebSocketDisconnect):  # The page may have left first.
            await websocket.close()

    return router


async def _proxy_frames(websocket: WebSocket, endpoint: FrameChannelAddress) -> None:
    async with asyncio.timeout(_CONNECT_TIMEOUT_S):
        reader, writer = await asyncio.open_connection(endpoint.host, endpoint.port)

    async def forward_tickets() -> None:
        while True:
            await websocket.send_bytes(await reader.readexactly(TICKET.size))

    async def forward_frames() -> None:
        writer.write(endpoint.secret.encode())
        while frame := (await websocket.receive()).get("bytes"):
            writer.write(LENGTH.pack(len(frame)) + frame)
            await writer.drain()

    tasks = [asyncio.create_task(forward_tickets()), asyncio.create_task(forward_frames())]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        writer.transport.abort()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
