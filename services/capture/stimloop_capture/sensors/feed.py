"""Reads one session's wearable sensor, and publishes its samples in real time."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain
from typing import Protocol, runtime_checkable

from stimloop_capture.sensors.blocks import BLOCK_S, Block
from stimloop_capture.sensors.connection import SensorConnection, select_channels
from stimloop_capture.sensors.lsl import LslSensor
from stimloop_capture.sensors.mqtt_sensor import MqttSensor
from stimloop_capture.sensors.recording_reader import read_recording_blocks
from stimloop_capture.sensors.sampler import Sampler
from stimloop_capture.sensors.serial_sensor import SerialSensor
from stimloop_capture.time_origin import claim_origin
from stimloop_capture.video.frame_pacing import LEAD_IN_S, RETRY_INTERVAL_S
from stimloop_core.errors import StimloopError
from stimloop_core.running.clock import monotonic
from stimloop_core.running.runner import Station
from stimloop_core.state import Store, StoreUnavailable
from stimloop_core.station.setup import SampleFormat, Setup, Source
from stimloop_core.station.source_types import SourceKind
from stimloop_core.wire.messages import Tracking
from stimloop_core.wire.sensors import SensorSample

CapturedBlocks = Generator[tuple[Block, float], None, None]
"""Blocks in source time, each with its last sample's monotonic capture time."""


class LiveSensor(Protocol):
    name: str
    local: bool
    """Whether it is plugged into this host (S6)."""

    def read(self) -> tuple[Block | None, float]:
        """Return the pending samples (sensor clock) and their monotonic arrival. Never blocks."""

    def close(self) -> None: ...


@runtime_checkable
class SetupFollower(Protocol):
    """A simulated patient who reacts to changes of the setup, such as calibration prompts."""

    def follow_setup(self, get_setup: Callable[[], Setup]) -> None: ...


SENSOR_DEVICES: dict[SourceKind, Callable[[str, SampleFormat], LiveSensor]] = {
    "serial": SerialSensor,
    "lsl": LslSensor,
}
"""The live wearable sources that capture opens itself."""


class SensorFeed:
    def __init__(
        self,
        setup: Setup,
        source: Source,
        station: Station,
        store: Store,
        simulator: Callable[[Setup], Iterator[Block]],
    ) -> None:
        self._simulator = simulator
        self.tracker = Sampler(setup)
        self.stop = threading.Event()
        self.device = MqttSensor()
        self._source, self._station, self._store = source, station, store
        self._local = False

    def run(self) -> None:
        """Publish samples until `stop` is set or the recording ends."""
        while not self.stop.is_set():
            try:
                with closing(self._open_source()) as blocks:
                    for block, captured in blocks:
                        sample = self.tracker.process(block)
                        is_ok = sample.tracking is Tracking.OK
                        self._station.problem = "" if is_ok else sample.tracking.advice
                        self._publish_sample(sample, captured)
                self._publish_state(Tracking.ENDED)
                return
            except StimloopError as error:
                self._station.problem = str(error)
                with suppress(StoreUnavailable):
                    self._publish_state(Tracking.SENSOR_LOST)
                self.stop.wait(RETRY_INTERVAL_S)

    def _open_source(self) -> CapturedBlocks:
        self._local = False
        if reason := self.tracker.setup.get_source_error():
            raise StimloopError(reason)
        if self._source.capabilities.is_recording:
            yield from self._pace_blocks(read_recording_blocks(self.tracker.setup))
        elif self._source.capabilities.is_simulated:
            blocks = self._simulator(self.tracker.setup)
            if isinstance(blocks, SetupFollower):
                blocks.follow_setup(lambda: self.tracker.setup)
            yield from self._pace_blocks(blocks)
        else:
            yield from self._read_live_sensor()

    def _pace_blocks(self, blocks: Iterator[Block]) -> CapturedBlocks:
        # Read first, so that the time to open the source loses no samples.
        first_blocks: Iterable[Block] = [next(blocks)]
        opened_at = monotonic()
        origin = claim_origin(self._store, self.tracker.setup, LEAD_IN_S)
        for block in chain(first_blocks, blocks):
            due = origin.source + float(block.t[-1])
            if self.stop.wait(due - monotonic()):
                return
            if due >= opened_at:  # After a restart, blocks that are already past are skipped.
                yield block.shift_time(origin.source - origin.session), min(due, monotonic())

    def _read_live_sensor(self) -> CapturedBlocks:
        sample_format, kind = (
            self._source.format or SampleFormat(),
            self.tracker.setup.exercise.sensor,
        )
        assert kind
        session_origin = claim_origin(self._store, self.tracker.setup, 0.0).session
        sensor: LiveSensor
        if self._source.capabilities.is_broker_fed:
            sensor = self.device
            sensor.close()  # Discards the stale messages queued since the last read.
        else:
            sensor = SENSOR_DEVICES[self._source.kind](self._source.location, sample_format)
        with closing(sensor):
            self._local = sensor.local
            link = SensorConnection(sensor.name, monotonic(), session_origin, self.tracker.t)
            while self._wait_for_block(sensor):
                block, arrived = sensor.read()
                yield from link.split_and_timestamp_block(
                    block and select_channels(block, kind, sample_format), arrived
                )

    def _wait_for_block(self, sensor: LiveSensor) -> bool:
        """Wait until `sensor` is due to be read. Return False if `stop` is set."""
        if sensor is not self.device:
            return not self.stop.wait(BLOCK_S)
        self.device.wait_for_block()
        return not self.stop.is_set()

    def _publish_state(self, tracking: Tracking) -> None:
        session_origin = claim_origin(self._store, self.tracker.setup, 0.0).session
        now = monotonic()
        # A recording ends at its own last sample, however late that was played.
        t = self.tracker.t if tracking is Tracking.ENDED else now - session_origin
        self._publish_sample(self.tracker.build_sample(max(t, 0.0), tracking), now)

    def _publish_sample(self, sample: SensorSample, captured: float) -> None:
        sample.timing.captured = captured
        sample.live = self._local  # S6
        if not self.stop.is_set():
            self._station.publish(sample)
