"""The capture service: each station's source in, samples out."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from stimloop_capture.engines import open_engine
from stimloop_capture.engines.pose import Engine
from stimloop_capture.engines.weights import ensure_weights
from stimloop_capture.feed import MainThreadCall, Simulator, VideoFeed
from stimloop_core.running.runner import SLOW_POLL_S, Runner, Station
from stimloop_core.running.startup import suspend_startup_timeouts
from stimloop_core.settings import Settings
from stimloop_core.state import Store
from stimloop_core.station.setup import Setup
from stimloop_core.wire.messages import Message
from stimloop_core.wire.sensors import DeviceSamples

if TYPE_CHECKING:
    from stimloop_capture.sensors.feed import SensorFeed


class Capture:
    """Keeps one feed running for the station's setup, on a thread that publishes by itself."""

    def __init__(
        self,
        station: Station,
        store: Store,
        engine: Engine,
        simulator: Simulator,
        frame_channel_host: str = "127.0.0.1",
        every_frame: bool = False,
    ) -> None:
        self._every_frame = every_frame
        self._frame_channel_host = frame_channel_host
        self._station, self._store = station, store
        self._engine, self._simulator = engine, simulator
        self._feed: VideoFeed | SensorFeed | None = None
        # One worker: a feed starts only after the previous one releases the engine and camera.
        self._worker = ThreadPoolExecutor(1, f"capture-{station.name}")
        station.on_release.callback(self._close)
        station.get_poll_interval_s = lambda: SLOW_POLL_S

    def process(self, message: object) -> Iterable[Message]:
        if isinstance(message, Exception):
            raise message
        if isinstance(message, MainThreadCall):
            message.function()
        if isinstance(message, Setup):
            self._apply_setup(message)
        if (
            isinstance(message, DeviceSamples)
            and self._feed
            and not isinstance(self._feed, VideoFeed)
        ):
            self._feed.device.enqueue_message(message)
        return ()

    def _apply_setup(self, setup: Setup) -> None:
        if feed := self._feed:
            previous = feed.tracker.setup
            same_sensor = previous.exercise.sensor == setup.exercise.sensor
            if same_sensor and (previous.session, previous.source) == (setup.session, setup.source):
                feed.tracker.setup = setup
                return
            feed.stop.set()
        self._feed = None
        if setup.source and setup.exercise.sensor:
            from stimloop_capture.sensors.feed import SensorFeed

            self._feed = SensorFeed(
                setup, setup.source, self._station, self._store, self._simulator
            )
        elif setup.source:
            self._feed = VideoFeed(
                setup,
                setup.source,
                self._station,
                self._store,
                self._engine,
                self._simulator,
                self._frame_channel_host,
                self._every_frame,
            )
        self._worker.submit(self._run_feed, self._feed)

    def _run_feed(self, feed: "VideoFeed | SensorFeed | None") -> None:
        self._station.problem = ""
        try:
            if feed:
                feed.run()
        except Exception as error:  # Ends the service, so that it is restarted.
            self._station.post(error)

    def _close(self) -> None:
        if self._feed:
            self._feed.stop.set()
        self._worker.shutdown()


def serve(settings: Settings, simulator: Simulator) -> None:
    runner = Runner("capture", settings)
    if settings.engine == "litert":
        with suspend_startup_timeouts("verifying or downloading the pose weights"):
            ensure_weights(settings.weights)
    idle_engines = [open_engine(settings.engine, settings.weights)]
    # The frame channel is not encrypted, so it is disabled on a room's box, whose dashboard is on
    # another host.
    frame_channel_host = "" if settings.remote_port else settings.metrics_host

    def build_stage(station: Station) -> Capture:
        engine = (
            idle_engines.pop() if idle_engines else open_engine(settings.engine, settings.weights)
        )
        station.on_release.callback(idle_engines.append, engine)
        return Capture(
            station, runner.store, engine, simulator, frame_channel_host, settings.every_frame
        )

    runner.run(build_stage)
