"""Runs the trigger as an MQTT service, with its relay and its metrics."""

from prometheus_client import Counter, Gauge, Histogram

from stimloop_core.running import clock
from stimloop_core.running.health_server import LATENCY_BUCKETS_S
from stimloop_core.running.runner import POLL_S, SLOW_POLL_S, Runner, Station
from stimloop_core.settings import Settings
from stimloop_core.wire.events import ArmingChange, Refusal, Stimulation
from stimloop_core.wire.topics import PROGRESS
from stimloop_trigger.journal import Journal
from stimloop_trigger.relay.factory import open_relay
from stimloop_trigger.relay.interface import RelayAnswer, RelayStatus
from stimloop_trigger.stage import Events, Trigger

# No label distinguishes sham from paired: a blinded trial's metrics must not reveal the arm.
_OUTCOMES = Counter(
    "stimloop_stimulations", "Verdicts by outcome", ["station", "outcome", "refusal"]
)
_CAPTURE_TO_RELAY = Histogram(
    "stimloop_capture_to_relay_seconds",
    "From capture getting the deciding frame to the pin's edge",
    ["station"],
    buckets=LATENCY_BUCKETS_S,
)
_ARMED = Gauge("stimloop_armed", "1 while the station is armed", ["station"])


class _InstrumentedTrigger:
    def __init__(self, trigger: Trigger, station: str) -> None:
        self._trigger = trigger
        self._station = station
        # Export each series at 0: otherwise an alert on its increase misses the first increment.
        _OUTCOMES.labels(station, "unconfirmed", "")
        _OUTCOMES.labels(station, "withheld", Refusal.TOO_LATE)
        _OUTCOMES.labels(station, "delivered", "")
        _CAPTURE_TO_RELAY.labels(station)

    def process(self, message: object) -> Events:
        for event in self._trigger.process(message):
            yield event
            match event:
                case ArmingChange():
                    _ARMED.labels(self._station).set(event.armed)
                case Stimulation():
                    _OUTCOMES.labels(self._station, event.stimulation, event.refusal or "").inc()
                    if (delay_ms := event.capture_to_relay_ms) is not None:
                        _CAPTURE_TO_RELAY.labels(self._station).observe(delay_ms / 1000)


def serve(settings: Settings) -> None:
    if settings.relay != "virtual" or not settings.stations:
        settings = settings.model_copy(update={"stations": [settings.station]})  # One relay each.
    runner = Runner("trigger", settings, commanded=True)

    def build_stage(station: Station) -> _InstrumentedTrigger:
        def on_relay_update(update: RelayAnswer | RelayStatus) -> None:
            if isinstance(update, RelayStatus):
                station.problem = "" if update.ready else update.reason
            station.post(update)

        relay = open_relay(
            settings.relay, settings.relay_address, settings.relay_keys, on_relay_update
        )
        station.on_release.callback(relay.close)
        station.on_release.callback(relay.halt)
        station.on_release.callback(_ARMED.labels(station.name).set, 0)
        trigger = Trigger(
            Journal(runner.store, station.name, runner.replica, clock.monotonic, settings.home),
            relay,
            station.wait_for_stops,
        )
        station.halt = trigger.halt
        station.needs_landmarks = lambda: trigger.needs_landmarks
        station.needs_topic = lambda topic: topic is not PROGRESS or trigger.needs_progress
        station.get_poll_interval_s = lambda: POLL_S if trigger.needs_fast_poll else SLOW_POLL_S
        return _InstrumentedTrigger(trigger, station.name)

    runner.run(build_stage)
