"""Sends Arm, pulse and Stop, each on its own thread and store connection so that none queues."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import TypeVar

from stimloop_core.errors import StimloopError
from stimloop_core.settings import Settings
from stimloop_core.state import Store, open_store
from stimloop_core.station import control
from stimloop_core.station.commands import ARM_CANCELLED_REASON, STOP_REASON, Hands, HostTime
from stimloop_core.station.fast_stop import send_fast_stop
from stimloop_core.station.stopping import create_stop, stop_stations

_MAX_CANCELLED_ID_COUNT = 256
_FAST_STOP_TIMEOUT_S = 0.01
"""It blocks the event loop. A slower connection is left to `stop_stations`."""

Result = TypeVar("Result")


class Controls:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._busy_stations: set[str] = set()
        self._cancelled_ids: deque[str] = deque(maxlen=_MAX_CANCELLED_ID_COUNT)

    def cancel_requests(self, request_ids: Sequence[str]) -> None:
        """Refuse these Arms if they arrive after the Stop that names them."""
        self._cancelled_ids.extend(request_ids)

    async def send_arm(self, station: str, actor: str, epoch: int, request_id: str = "") -> None:
        if request_id in self._cancelled_ids:
            raise StimloopError(ARM_CANCELLED_REASON)
        with self._lock_station(station):
            issued_at = HostTime.read_clock()
            await self._run_with_new_connection(
                lambda store: control.arm_station(store, station, actor, epoch, issued_at)
            )

    async def send_manual_pulse(self, station: str, actor: str) -> str:
        with self._lock_station(station):
            return await self._run_with_new_connection(
                lambda store: control.request_manual_pulse(store, station, actor)
            )

    async def check_hands(self, station: str, actor: str, hands: Hands) -> None:
        with self._lock_station(station):
            await self._run_with_new_connection(
                lambda store: control.start_hand_check(store, station, actor, hands)
            )

    async def send_stop(
        self,
        stations: Sequence[str],
        actor: str,
        reason: str = STOP_REASON,
        *,
        stop_all: bool = False,
    ) -> None:
        """Stop `stations`, and with `stop_all` the installation's others. Raises on a failure."""
        stop, selected = create_stop(actor, reason), [] if stop_all else list(stations)
        send_fast_stop(self._settings.home, selected, stop.model_dump_json(), _FAST_STOP_TIMEOUT_S)
        settings = self._settings.model_copy(update={"stations": selected})
        await _run_in_new_thread(lambda: stop_stations(settings, stop, stations))

    @contextmanager
    def _lock_station(self, station: str) -> Iterator[None]:
        if station in self._busy_stations:
            raise StimloopError("The last command to this station is still waiting for an answer.")
        self._busy_stations.add(station)
        try:
            yield
        finally:
            self._busy_stations.discard(station)

    async def _run_with_new_connection(self, command: Callable[[Store], Result]) -> Result:
        def connect_and_run() -> Result:
            with closing(open_store(self._settings, check_binding=False)) as store:
                return command(store)

        return await _run_in_new_thread(connect_and_run)


async def _run_in_new_thread(function: Callable[[], Result]) -> Result:
    executor = ThreadPoolExecutor(1)
    future = executor.submit(function)
    executor.shutdown(wait=False)
    return await asyncio.wrap_future(future)
