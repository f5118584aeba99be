import math
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from itertools import count, islice, pairwise

import pytest

from harness import clips
from harness.needs import require_program
from stimloop_capture import time_origin
from stimloop_capture.service import Capture
from stimloop_capture.sources import parse_source
from stimloop_capture.video import frame_pacing
from stimloop_capture.video.video_file import VideoFile
from stimloop_core.running import clock
from stimloop_core.running.runner import Station
from stimloop_core.settings import Settings
from stimloop_core.state import open_store
from stimloop_core.state.setups import write_setup
from stimloop_core.wire.bus import Bus
from stimloop_core.wire.messages import PoseSample, Tracking
from stimloop_core.wire.topics import TOPICS
from tests.capture.mock_devices import MockWebcam, serve_network_camera
from tests.capture.synthetic_media import (
    build_card,
    build_scene,
    build_setup,
    generate_cards,
    wait_until,
)

SIMULATOR = parse_source("simulator")


def generate_endless_cards(_):
    return ((n / 30, build_card()) for n in count())


class CaptureHarness:
    def __init__(self, store, engine, simulator):
        self.samples, self.posted = [], []
        self.station = Station("main", self.samples.append, self.posted.append)
        self.capture = Capture(self.station, store, engine, simulator)

    def wait_for_sample(self, predicate):
        initial_count = len(self.samples)
        wait_until(lambda: any(map(predicate, self.samples[initial_count:])))

    def wait_for_state(self, tracking):
        self.wait_for_sample(lambda sample: sample.tracking is tracking)

    def wait_until_ended(self):
        wait_until(lambda: self.samples and self.samples[-1].tracking is Tracking.ENDED)

    def close(self):
        self.station.on_release.close()


@pytest.fixture
def store(tmp_path):
    with closing(open_store(Settings(home=tmp_path))) as store:
        yield store


@pytest.fixture
def start(store, engine):
    def start_capture(source, simulator=generate_endless_cards):
        harness = stack.enter_context(closing(CaptureHarness(store, engine, simulator)))
        harness.capture.process(build_setup(source))
        return harness

    with ExitStack() as stack:
        yield start_capture


def has_increasing_times(samples):
    return all(a.t < b.t for a, b in pairwise(samples))


@pytest.mark.slow
def test_a_file_plays_in_real_time_and_gives_the_offline_samples(
    start, track, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        frame_pacing, "MAX_LATENESS_S", math.inf
    )  # A loaded machine must drop nothing.
    path = clips.save_clip(tmp_path / "v.mp4", islice(build_scene().render_frames(), 20, 60))
    harness = start(parse_source(str(path)))
    harness.wait_until_ended()
    *played, ended = harness.samples
    offline = track(VideoFile(path))
    assert [s.model_dump(exclude={"timing"}) for s in played] == [
        s.model_dump(exclude={"timing"}) for s in offline
    ]
    assert played[-1].timing.captured - played[0].timing.captured == pytest.approx(1.3, abs=0.001)
    assert played[-1].timing.captured <= clock.monotonic()
    assert all(s.timing.stages_ms["pose"] > 0 and not s.live for s in played)
    assert (ended.seq, ended.t > played[-1].t) == (40, True)


def test_a_new_epoch_keeps_the_source_running(start):
    harness = start(SIMULATOR, lambda _: build_scene(seconds=60).render_frames())
    harness.wait_for_sample(lambda sample: sample.person is not None)
    harness.capture.process(build_setup(SIMULATOR, epoch=1))
    harness.wait_for_sample(lambda sample: sample.epoch == 1)
    harness.close()
    assert [s.seq for s in harness.samples] == list(range(len(harness.samples)))
    assert has_increasing_times(harness.samples)
    assert len({s.person for s in harness.samples}) == 1


def test_source_time_continues_when_a_session_changes_source(start, tmp_path):
    source = parse_source(str(clips.save_clip(tmp_path / "v.mp4", generate_cards(30))))
    harness = start(SIMULATOR)
    harness.wait_for_sample(lambda sample: sample.t > 1.2)
    harness.capture.process(build_setup(source, epoch=1))
    harness.wait_until_ended()
    assert has_increasing_times(harness.samples)
    assert any(s.epoch == 1 and s.width for s in harness.samples)


@pytest.mark.parametrize("kind", ["file", "simulator"])
def test_source_time_continues_after_a_restart(start, tmp_path, kind):
    path = clips.save_clip(tmp_path / "v.mp4", generate_cards(1800))
    source = SIMULATOR if kind == "simulator" else parse_source(str(path))
    first = start(source)
    first.wait_for_sample(lambda sample: sample.t > 0.3)
    first.close()
    time.sleep(0.3)
    second = start(source)
    wait_until(lambda: second.samples)
    before, after = first.samples[-1], second.samples[0]
    assert after.t - before.t >= 0.3
    assert after.t - before.t == pytest.approx(
        after.timing.captured - before.timing.captured, abs=0.001
    )


def test_the_origin_ignores_the_wall_clock_except_across_a_reboot(store, monkeypatch):
    def claim_at(now, session="one"):
        monkeypatch.setattr(clock, "now", lambda: clock.Instant(*now))
        return time_origin.claim_origin(store, build_setup(SIMULATOR, session), 0).session

    assert claim_at((500, 9000, "a")) == 500
    assert claim_at((560, 1000, "a")) == 500
    assert claim_at((20, 9100, "b")) == -80
    assert claim_at((30, 9110, "b"), session="two") == 30


def test_idle_station_releases_its_camera(start, monkeypatch, tmp_path):
    webcam = MockWebcam(monkeypatch, tmp_path)
    harness = start(parse_source("0"))
    harness.wait_for_sample(lambda sample: sample.width)
    harness.capture.process(build_setup(None, epoch=1))
    wait_until(lambda: webcam.open_count == 0)
    assert all(sample.live and sample.epoch == 0 for sample in harness.samples)


def test_unplugged_camera_is_reported_and_retried(start, monkeypatch, tmp_path):
    webcam = MockWebcam(monkeypatch, tmp_path)
    harness = start(parse_source("0"))
    harness.wait_for_sample(lambda sample: sample.width)
    webcam.device.unlink()
    harness.wait_for_state(Tracking.CAMERA_LOST)
    assert "camera 0" in harness.station.problem.lower()
    webcam.device.touch()
    harness.wait_for_sample(lambda sample: sample.width)
    wait_until(lambda: not harness.station.problem)
    assert has_increasing_times(harness.samples)


@pytest.mark.parametrize("fault", ["refusing", "silent"])
def test_lost_stream_is_reported_and_reconnected(start, fault):
    with serve_network_camera() as server:
        harness = start(parse_source(server.url))
        harness.wait_for_sample(lambda sample: sample.width)
        server.state = fault
        harness.wait_for_state(Tracking.CAMERA_LOST)
        assert "the stream at" in harness.station.problem
        assert "secret" not in harness.station.problem
        server.state = "streaming"
        harness.wait_for_sample(lambda sample: sample.width)
        harness.close()
    assert has_increasing_times(harness.samples)
    assert not any(sample.live for sample in harness.samples)


def test_a_recording_behind_a_url_plays_in_real_time_and_ends(start, tmp_path):
    with serve_network_camera(clips.save_clip(tmp_path / "v.mp4", generate_cards(30))) as server:
        started_at = clock.monotonic()
        harness = start(parse_source(server.url))
        harness.wait_until_ended()
    assert clock.monotonic() - started_at > 0.9
    assert any(sample.width for sample in harness.samples)


def test_a_file_that_cannot_be_opened_is_reported(start, tmp_path):
    harness = start(parse_source(str(tmp_path / "gone.mp4")))
    harness.wait_for_state(Tracking.CAMERA_LOST)
    assert "gone.mp4" in harness.station.problem


def test_a_fault_on_the_capture_thread_ends_the_service(start):
    harness = start(SIMULATOR, lambda _: 1 / 0)
    wait_until(lambda: harness.posted)
    with pytest.raises(ZeroDivisionError):
        harness.capture.process(harness.posted[0])


@pytest.mark.system
def test_service_publishes_on_a_real_broker_and_exits_on_sigterm(store, tmp_path, engine):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    config = tmp_path / "mosquitto.conf"
    config.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    url, samples = f"mqtt://127.0.0.1:{port}", []
    with ExitStack() as stack:

        def spawn_process(*command, **options):
            process = stack.enter_context(subprocess.Popen(command, **options))
            stack.callback(process.kill)
            return process

        spawn_process(require_program("mosquitto"), "-c", config)
        bus = stack.enter_context(closing(Bus(url, samples.append)))
        bus.set_subscriptions([t for t in TOPICS.values() if t.publisher == "capture"], ["main"])
        wait_until(lambda: bus.ready)
        write_setup(store, build_setup(SIMULATOR))
        service = spawn_process(
            *(sys.executable, "-m", "stimloop", "service", "capture"),
            env=os.environ | {"STIMLOOP_HOME": str(tmp_path), "STIMLOOP_BROKER": url},
        )
        wait_until(lambda: any(isinstance(s, PoseSample) and s.points for s in samples))
        service.terminate()
        assert service.wait(30) == 0
