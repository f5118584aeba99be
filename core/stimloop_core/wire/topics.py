"""The table of topics. Subscriptions, broker permissions, schemas and docs derive from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from pydantic import TypeAdapter

from stimloop_core.wire.events import ArmingChange, Event, Health, Stimulation
from stimloop_core.wire.messages import Fall, Message, PoseSample, Progress, Sample, Verdict, Window
from stimloop_core.wire.sensors import DeviceSamples, EmgProgress, EmgWindows, SensorSample

ROOT = "stimloop/v1"
SERVICES = ("capture", "features", "classifier", "trigger", "dashboard")
DEVICE = "device"
"""The account of a sensor that publishes its own samples. It may do nothing else."""
MAX_TOPIC_LENGTH = 256
MAX_MESSAGE_BYTES = 65_536
"""About 25 times the size of a pose sample."""


@dataclass(frozen=True)
class Topic:
    name: str
    schema: Any
    publisher: str
    subscribers: tuple[str, ...]
    rate: str
    qos: int

    def build_path(self, station: str = "+") -> str:
        return f"{ROOT}/{station}/{self.name}"

    @cached_property
    def adapter(self) -> TypeAdapter[Message]:
        return TypeAdapter(self.schema)


SAMPLES = Topic(
    "samples/pose", PoseSample, "capture", ("features", "trigger", "dashboard"), "each frame", 0
)
PROGRESS = Topic("progress", Progress, "features", ("trigger", "dashboard"), "each frame", 0)
WINDOWS = Topic("windows", Window, "features", ("classifier",), "each repetition", 1)
FALLS = Topic("falls", Fall, "features", ("trigger",), "each fall", 1)
VERDICTS = Topic("verdicts", Verdict, "classifier", ("trigger",), "each repetition", 1)
EVENTS = Topic("events", Event, "trigger", ("dashboard",), "each verdict and arming change", 1)
SENSOR_SAMPLES = Topic(
    "samples/sensor", SensorSample, "capture", SAMPLES.subscribers, "10 a second", 0
)
DEVICE_SAMPLES = Topic("device", DeviceSamples, DEVICE, ("capture",), "about 10 a second", 0)
EMG_WINDOWS = Topic("emg/windows", EmgWindows, "features", ("classifier",), "10 a second", 0)
EMG_PROGRESS = Topic("emg/progress", EmgProgress, "classifier", ("dashboard",), "10 a second", 0)
HEALTH = {
    service: Topic(f"health/{service}", Health, service, ("dashboard",), "2 a second", 0)
    for service in SERVICES
}
_SENSOR_TOPICS = (SENSOR_SAMPLES, DEVICE_SAMPLES, EMG_WINDOWS, EMG_PROGRESS)
TOPICS = {
    t.name: t
    for t in (
        SAMPLES,
        PROGRESS,
        WINDOWS,
        FALLS,
        VERDICTS,
        EVENTS,
        *_SENSOR_TOPICS,
        *HEALTH.values(),
    )
}

_TOPIC_BY_TYPE: dict[type[Message], Topic] = {
    PoseSample: SAMPLES,
    Progress: PROGRESS,
    Window: WINDOWS,
    Fall: FALLS,
    Verdict: VERDICTS,
    Stimulation: EVENTS,
    ArmingChange: EVENTS,
    **{topic.schema: topic for topic in _SENSOR_TOPICS},
}


def get_topic(message: Message) -> Topic:
    return HEALTH[message.service] if isinstance(message, Health) else _TOPIC_BY_TYPE[type(message)]


@lru_cache(maxsize=4096)
def parse_topic_path(path: str) -> tuple[str, Topic] | None:
    """Return the station and topic of the MQTT `path`, or None if it matches none of `TOPICS`."""
    station, _, name = path.removeprefix(f"{ROOT}/").partition("/")
    topic = TOPICS.get(name)
    return (station, topic) if topic and topic.build_path(station) == path else None


def decode_message(
    path: str, payload: bytes, needs_landmarks: Callable[[str], bool] = lambda _station: True
) -> Message:
    """Parse `payload`. Raise ValueError unless it is a valid message for the topic `path`.

    Unless `needs_landmarks(station)`, a pose sample is parsed as a `Sample`, in half the time.
    """
    parsed_path = parse_topic_path(path) if len(path) <= MAX_TOPIC_LENGTH else None
    if parsed_path is None or len(payload) > MAX_MESSAGE_BYTES:
        raise ValueError("unknown topic or oversized message")
    station, topic = parsed_path
    message: Message
    if topic is SAMPLES and not needs_landmarks(station):
        message = Sample.model_validate_json(payload)
    else:
        message = topic.adapter.validate_json(payload)
    if message.station != station:
        raise ValueError("message for another station")
    return message
