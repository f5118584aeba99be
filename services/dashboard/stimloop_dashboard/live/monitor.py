"""Monitors every station of this dashboard, and the health of the broker, store and record."""

import math
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from stimloop_clinic.context import ClinicContext
from stimloop_clinic.storage.record import Record, RecordUnavailable
from stimloop_clinic.storage.recorder import Recorder
from stimloop_core.errors import StimloopError
from stimloop_core.running import clock
from stimloop_core.running.runner import SLOW_POLL_S, Station
from stimloop_core.running.stage import Stage
from stimloop_core.state import Store, StoreUnavailable
from stimloop_core.state.journal import Entry
from stimloop_core.station import control
from stimloop_core.station.commands import Arming
from stimloop_core.wire.events import Stimulation
from stimloop_core.wire.messages import Message, PoseSample, Progress
from stimloop_core.wire.sensors import SensorSample
from stimloop_dashboard.live.station_view import SILENCE_TIMEOUT_S, Cursor, StationView
from stimloop_dashboard.live.status import Link, StationStatus

POLL_INTERVAL_S = 0.15
_UNWATCHED_POLL_INTERVAL_S = 0.5
_WATCH_TIMEOUT_S = 10.0
"""The monitor counts as watched for this long after a page or the API has read a status."""
_READ_DELAY_S = 0.012
"""Defers the dashboard's copy of a frame, so that it does not compete with judging that frame."""
_UNWATCHED_READ_DELAY_S = 0.15
ARMING_STALE_S = 1.0
_STATUS_CACHE_TTL_S = 0.1


@dataclass
class _ObserverStage:
    """A stage that passes each message to `on_message` and publishes nothing."""

    on_message: Callable[[object], None]

    def process(self, message: object) -> Iterable[Message]:
        self.on_message(message)
        return ()


class ClinicMonitor:
    """Serves pages from memory, so that a blocked state store or disk delays none of them."""

    def __init__(
        self,
        record: Record,
        store: Store,
        station_names: list[str],
        get_runner_problem: Callable[[], str],
    ) -> None:
        self.recorder = Recorder(record, store, self._handle_recorded_entry)
        self._record = record
        self._store = store
        self._get_runner_problem = get_runner_problem
        self._views = {name: StationView(name) for name in station_names}
        self._armings: dict[str, Arming] = {}
        self._store_problem = ""
        self._last_poll_at = self._last_message_at = self._statuses_cached_at = -math.inf
        self._statuses: dict[str, StationStatus] = {}

    @property
    def stations(self) -> list[str]:
        return sorted(self._views)

    def build_stage(self, station: Station) -> Stage:
        view = self._views.get(station.name) or StationView(station.name)
        # Copy on write: other threads may be iterating over the previous dict.
        self._views = self._views | {station.name: view}
        station.get_poll_interval_s = lambda: SLOW_POLL_S

        def handle_message(message: object) -> None:
            if isinstance(message, Message):
                self._last_message_at = clock.monotonic()
            if isinstance(message, PoseSample | SensorSample):
                self.recorder.enqueue_sample(message)
            if isinstance(message, PoseSample | Progress):
                self.recorder.enqueue_series_point(message)
            view.handle_message(message)

        return _ObserverStage(handle_message)

    def get_read_delay_s(self) -> float:
        return _READ_DELAY_S if self._is_watched() else _UNWATCHED_READ_DELAY_S

    def _get_poll_interval_s(self) -> float:
        return POLL_INTERVAL_S if self._is_watched() else _UNWATCHED_POLL_INTERVAL_S

    def _is_watched(self) -> bool:
        return clock.monotonic() - self._statuses_cached_at < _WATCH_TIMEOUT_S

    def is_idle(self) -> bool:
        return all(view.is_idle() for view in self._views.values())

    def poll_store(self, stop_event: threading.Event) -> None:
        """Poll each station's arming state and load its history, until `stop_event` is set."""
        while not stop_event.wait(self._get_poll_interval_s()):
            try:
                self._armings = control.read_armings(self._store, list(self._views))
                self._store_problem, self._last_poll_at = "", clock.monotonic()
            except StoreUnavailable as error:
                self._store_problem = str(error)
            for view in self._views.values():
                with suppress(RecordUnavailable, StoreUnavailable):  # Reported in health.
                    view.load_history(self._record, self._store)

    def sync_cameras(self, context: ClinicContext, stop_event: threading.Event) -> None:
        """Keep each station's stored calibration current, until `stop_event` is set."""
        while not stop_event.wait(self._get_poll_interval_s()):
            for view in self._views.values():
                with suppress(StimloopError):  # Reported in health, and retried.
                    view.camera.sync_calibration(context, view.is_idle())

    def get_statuses(self) -> dict[str, StationStatus]:
        if (now := clock.monotonic()) - self._statuses_cached_at > _STATUS_CACHE_TTL_S:
            is_stale = now - self._last_poll_at > ARMING_STALE_S
            store_problem = self._store_problem or (
                "The state store does not answer." if is_stale else ""
            )
            links = [
                self._get_broker_health(now),
                _build_link("store", store_problem),
                _build_link("record", self.recorder.error_message),
            ]
            armings = {} if store_problem else self._armings
            self._statuses = {
                station_name: self._views[station_name].build_status(
                    armings.get(station_name), links
                )
                for station_name in self.stations
            }
            self._statuses_cached_at = now
        return self._statuses

    def get_updates(
        self, cursors: dict[str, Cursor], station_filter: str | None = None
    ) -> dict[str, Any]:
        """Return one batch of updates for a page, keyed by station, and advance `cursors`."""
        batch = {}
        for name, status in self.get_statuses().items():
            if station_filter not in (None, name):
                continue
            cursor = cursors.setdefault(name, Cursor())
            batch[name] = self._views[name].get_updates(cursor)
            if status is not cursor.status and status != cursor.status:
                batch[name]["status"] = cursor.status = status
        return batch

    def _get_broker_health(self, now: float) -> Link:
        """The dashboard's own heartbeat comes back through the broker, so silence is a fault."""
        if now - self._last_message_at < SILENCE_TIMEOUT_S:
            return _build_link("broker", "")
        if problem := self._get_runner_problem():
            return _build_link("broker", problem)
        return Link(name="broker", state="unknown", words="No message is arriving.")

    def _handle_recorded_entry(self, entry: Entry) -> None:
        if isinstance(entry, Stimulation) and (view := self._views.get(entry.station)):
            view.add_recorded_events([entry])


def _build_link(name: str, problem: str) -> Link:
    return Link(name=name, state="fault" if problem else "ok", words=problem)
