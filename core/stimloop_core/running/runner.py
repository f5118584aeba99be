"""Runs a stage as an MQTT service, with leases, health, metrics and shutdown."""

import gc
import logging
import secrets
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, lru_cache
from queue import Empty, SimpleQueue

from prometheus_client import Counter, Gauge, Histogram

from stimloop_core.errors import StimloopError
from stimloop_core.running import clock
from stimloop_core.running.health_server import (
    LATENCY_BUCKETS_S,
    STANDBY_PREFIX,
    HealthServer,
    RemoteCredentials,
    create_tls_context,
)
from stimloop_core.running.stage import Stage, Tick
from stimloop_core.settings import Settings
from stimloop_core.state import StoreUnavailable, keys, open_store
from stimloop_core.state.leases import Leases
from stimloop_core.state.setups import read_setup
from stimloop_core.station.commands import EVERY_STATION, Command, Control, Stop, StoreLost
from stimloop_core.station.setup import Setup
from stimloop_core.wire.bus import Bus
from stimloop_core.wire.events import Health
from stimloop_core.wire.messages import Message, PoseSample, Sample, Tracking, build_deferred_models
from stimloop_core.wire.topics import TOPICS, Topic, get_topic

log = logging.getLogger(__name__)

POLL_S = 0.05
HEARTBEAT_S = 0.5
SLOW_POLL_S = HEARTBEAT_S / 2

_STAGE = Histogram(
    "stimloop_stage_seconds", "Time in a stage", ["stage"], buckets=LATENCY_BUCKETS_S
)
_PUBLISHED = Counter("stimloop_published", "Messages published", ["station", "topic"])
_REJECTED = Gauge("stimloop_rejected_messages", "Malformed, oversized or retained messages")
_HEALTHY = Gauge("stimloop_healthy", "1 while the service has no problem")
_SOURCE_OPEN = Gauge("stimloop_source_open", "1 while frames are expected", ["station"])
_get_stage_histogram = cache(_STAGE.labels)
_get_published_counter = cache(_PUBLISHED.labels)


@lru_cache(maxsize=1024)
def _parse_control(stop: str | None, command: str | None) -> tuple[Stop | None, Command | None]:
    """Cached, since each poll reads the latest Stop and command again."""
    return (
        Stop.model_validate_json(stop) if stop else None,
        Command.model_validate_json(command) if command else None,
    )


@dataclass
class Station:
    """The interface between a service's code and a station that this replica has leased."""

    name: str
    publish: Callable[[Message], None]
    """Publishes a message that the stage does not yield. Thread-safe."""
    post: Callable[[object], None]
    """Queues an object for the stage, like a message from the broker. Thread-safe."""
    problem: str = ""
    """The health problem and its remedy, shown to the operator. Empty if there is none."""
    on_release: ExitStack = field(default_factory=ExitStack)
    """Cleanup callbacks that run when the replica releases the station."""
    halt: Callable[[Stop], None] | None = None
    """Called as soon as a Stop arrives, without waiting for the stage's current message."""
    wait_for_stops: Callable[[float], bool] = lambda _deadline: True
    """See `HealthServer.wait_for_stops`."""
    needs_topic: Callable[[Topic], bool] = lambda _topic: True
    """Filters the service's subscriptions. The runner evaluates it every `HEARTBEAT_S`."""
    needs_landmarks: Callable[[], bool] = lambda: True
    """While it returns False, the stage receives each pose sample as a `Sample`."""
    get_poll_interval_s: Callable[[], float] = lambda: HEARTBEAT_S
    """Returns the time until the next poll for a setup or command. A message with a newer epoch
    refreshes the setup without waiting for a poll."""


@dataclass
class _LeasedStation:
    station: Station
    stage: Stage
    setup: Setup | None = None
    tracking: Tracking | None = None
    reported: tuple[object, ...] = ()


class Runner:
    """Dispatches setups and subscribed messages to each station's stage, one at a time.

    With `commanded`, a stage also receives operator commands, and a `Tick` before each message.
    """

    def __init__(self, service: str, settings: Settings, *, commanded: bool = False) -> None:
        if not settings.broker:
            raise StimloopError(f"The {service} service needs a broker: give --broker URL.")
        self.service = service
        self.replica = secrets.token_hex(6)
        self._started = clock.now().wall
        self.store = open_store(settings)
        self._settings = settings
        self._commanded = commanded
        self._leases = Leases(self.store, service, self.replica, settings.stations)
        self._renewed_at = 0.0
        self._defers_reads = False
        self._leased: dict[str, _LeasedStation] = {}
        self._stage_lock = threading.RLock()
        self._posted: SimpleQueue[tuple[Station, object] | None] = SimpleQueue()
        self._stopping = False
        self._failure: Exception | None = None
        self._store_problem = "Starting."
        self._bus = Bus(settings.broker, self._on_message, settings.broker_ca)
        self._bus.needs_landmarks = self._needs_landmarks

    def get_problem(self) -> str:
        """Return why the service is unhealthy, or an empty string."""
        if outage := self._bus.problem or self._store_problem:
            return outage
        if waiting := [name for name in self._settings.stations if name not in self._leased]:
            return f"{STANDBY_PREFIX} another {self.service} holds {', '.join(waiting)}."
        return "" if self._bus.ready else "Subscribing."

    def set_read_delay(self, get_delay_s: Callable[[], float]) -> None:
        """See `Bus.set_read_delay`. The stages still receive every deferred message at shutdown."""
        self._defers_reads = True
        self._bus.set_read_delay(get_delay_s)

    def stop(self) -> None:
        self._stopping = True
        self._posted.put(None)

    def run(self, build_stage: Callable[[Station], Stage]) -> None:
        """Serve until SIGINT, SIGTERM or `stop`. An exception in a stage terminates the service."""
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: self.stop())
        _REJECTED.set_function(lambda: self._bus.rejected)
        _HEALTHY.set_function(lambda: not self.get_problem())
        # Otherwise the first verdict and the first Stop would wait for their validators.
        if self.service != "dashboard":  # It has many models, and is on no pulse's path.
            build_deferred_models()
        for topic in TOPICS.values():
            if self.service in (topic.publisher, *topic.subscribers):
                topic.adapter.rebuild(raise_errors=True)
        with ExitStack() as cleanup:
            cleanup.callback(self._bus.close)
            host, port = self._settings.metrics_host, self._settings.metrics_port
            server = cleanup.enter_context(
                HealthServer(host, port, self.get_problem, self._stop_station)
            )
            self._health_server = server
            log.info("Health and metrics at http://%s:%d/metrics", *server.server_address[:2])
            if self._settings.remote_port:
                cleanup.enter_context(self._start_remote_health_server())
            cleanup.callback(self._leases.release)
            cleanup.callback(self._update_stations, [], build_stage)
            if self._defers_reads:
                cleanup.callback(self._bus.close)
            gc.freeze()  # A full collection over the imported libraries would stall a frame.
            self._run_loop(build_stage)
        if self._failure:
            raise self._failure

    def _start_remote_health_server(self) -> HealthServer:
        settings = self._settings
        assert settings.certificate and settings.remote_password
        credentials = RemoteCredentials(
            create_tls_context(settings.certificate), settings.remote_password
        )
        host, port = settings.metrics_host, settings.remote_port
        return HealthServer(host, port, self.get_problem, self._stop_station, credentials)

    def _run_loop(self, build_stage: Callable[[Station], Stage]) -> None:
        next_poll = next_heartbeat = 0.0
        logged = ""
        while not self._stopping:
            if (now := clock.monotonic()) >= next_poll:
                if is_heartbeat := now >= next_heartbeat:
                    next_heartbeat = now + HEARTBEAT_S
                self._poll_store(build_stage, is_heartbeat)
                next_poll = now + min(
                    (leased.station.get_poll_interval_s() for leased in self._leased.values()),
                    default=SLOW_POLL_S,
                )
                self._report_health(is_heartbeat)
                if is_heartbeat and (problem := self.get_problem()) != logged:
                    log.warning("%s", (logged := problem) or "Ready.")
            try:
                posted = self._posted.get(timeout=max(0, next_poll - clock.monotonic()))
            except Empty:
                continue
            if (
                posted
                and (leased := self._leased.get(posted[0].name))
                and leased.station is posted[0]
            ):
                self._dispatch_message(leased, posted[1])

    def _poll_store(self, build_stage: Callable[[Station], Stage], is_heartbeat: bool) -> None:
        try:
            if self._store_problem or (is_heartbeat and self._is_renewal_due()):
                self._renewed_at = clock.monotonic()
                self._update_stations(self._leases.renew(), build_stage)
                self._update_subscriptions()
            self._read_control()
            self._store_problem = ""
        except StoreUnavailable as error:
            self._store_problem = str(error)
            if self._commanded:
                for leased in self._leased.values():
                    self._dispatch_message(leased, StoreLost(str(error)))

    def _is_renewal_due(self) -> bool:
        """Each renewal is a disk sync, so a service that holds all its assigned stations skips
        every other one. A trigger skips none, since a pulse requires an unexpired lease."""
        assigned = self._settings.stations
        may_skip = not self._commanded and assigned and len(self._leased) == len(assigned)
        return not may_skip or clock.monotonic() - self._renewed_at > 1.5 * HEARTBEAT_S

    def _update_stations(self, names: list[str], build_stage: Callable[[Station], Stage]) -> None:
        for name in set(self._leased) - set(names):
            with self._stage_lock:
                leased = self._leased.pop(name)
            leased.station.on_release.close()
            _SOURCE_OPEN.labels(name).set(0)
        for name in set(names) - set(self._leased):
            station = self._create_station(name)
            self._leased[name] = _LeasedStation(station, build_stage(station))

    def _update_subscriptions(self) -> None:
        self._bus.set_station_subscriptions(
            (topic, name)
            for topic in TOPICS.values()
            if self.service in topic.subscribers
            for name, leased in self._leased.items()
            if leased.station.needs_topic(topic)
        )

    def _create_station(self, name: str) -> Station:
        station: Station = Station(
            name, self._publish_message, lambda item: self._posted.put((station, item))
        )
        station.wait_for_stops = self._health_server.wait_for_stops
        return station

    def _read_control(self) -> None:
        key_builders = (keys.epoch, keys.stop, keys.command) if self._commanded else (keys.epoch,)
        read_at = clock.monotonic()
        values = iter(self.store.get(*(key(name) for name in self._leased for key in key_builders)))
        for leased in self._leased.values():
            if epoch := next(values):
                self._refresh_setup(leased, int(epoch))
            if self._commanded:
                stop, command = _parse_control(next(values), next(values))
                self._dispatch_message(leased, Control(stop, command, read_at))

    def _refresh_setup(self, leased: _LeasedStation, epoch: int) -> None:
        if leased.setup and leased.setup.epoch == epoch:
            return
        with self._stage_lock:
            setup = read_setup(self.store, leased.station.name)
            if setup and setup != leased.setup:
                leased.setup, leased.tracking = setup, None
                self._dispatch_message(leased, setup)

    def _needs_landmarks(self, station_name: str) -> bool:
        leased = self._leased.get(station_name)
        return leased is not None and leased.station.needs_landmarks()

    def _on_message(self, message: Message) -> None:
        leased = self._leased.get(message.station)
        if leased is None:
            return
        try:
            # A new setup's first sample can arrive before the next poll would have found it.
            if not self._store_problem and (not leased.setup or message.epoch > leased.setup.epoch):
                self._refresh_setup(leased, message.epoch)
            self._update_tracking(leased, message)
            self._dispatch_message(leased, message)
        except StoreUnavailable as error:
            self._store_problem = str(error)
        except (
            Exception
        ) as error:  # Uncaught, it would terminate the bus's thread but not the service.
            self._failure = error
            self.stop()

    def _dispatch_message(self, leased: _LeasedStation, message: object) -> None:
        with self._stage_lock:
            if self._leased.get(leased.station.name) is not leased:
                return
            start_time = clock.monotonic()
            if self._commanded:
                for output in leased.stage.process(Tick(clock.now())):
                    self._publish_message(output)
            for output in leased.stage.process(message):
                elapsed_ms = round((clock.monotonic() - start_time) * 1000, 3)
                output.timing.stages_ms.setdefault(self.service, elapsed_ms)
                self._publish_message(output)

    def _publish_message(self, message: Message) -> None:
        self._bus.publish(message)
        _get_published_counter(message.station, get_topic(message).name).inc()
        stage = "pose" if isinstance(message, PoseSample) else self.service
        is_flow_only = isinstance(message, PoseSample) and not message.inferred
        if not is_flow_only and (elapsed_ms := message.timing.stages_ms.get(stage)) is not None:
            _get_stage_histogram(stage).observe(elapsed_ms / 1000)
        if leased := self._leased.get(message.station):
            self._update_tracking(leased, message)

    @staticmethod
    def _update_tracking(leased: _LeasedStation, message: Message) -> None:
        if isinstance(message, Sample) and leased.setup and message.epoch == leased.setup.epoch:
            leased.tracking = message.tracking

    def _report_health(self, is_heartbeat: bool) -> None:
        for leased in self._leased.values():
            problem = self._store_problem or leased.station.problem
            if leased.setup and (is_heartbeat or leased.reported != (problem, leased.tracking)):
                leased.reported = problem, leased.tracking
                is_source_open = bool(leased.setup.source) and leased.tracking is not Tracking.ENDED
                _SOURCE_OPEN.labels(leased.station.name).set(is_source_open)
                health = Health(
                    **leased.setup.build_header(),
                    service=self.service,
                    replica=self.replica,
                    started=self._started,
                    problem=problem,
                    tracking=leased.tracking,
                )
                self._bus.publish(health)

    def _stop_station(self, name: str, stop_request: Stop) -> bool:
        stopped = False
        for leased in list(self._leased.values()):
            if leased.station.halt and name in (leased.station.name, EVERY_STATION):
                leased.station.halt(stop_request)
                leased.station.post(stop_request)
                stopped = True
        return stopped
