"""Measures the compose stack's station capacity, and capture-to-relay time against pose time.

It runs docker-compose.yml through harness/deploy/compose_host.py, so it needs root.
"""

import argparse
import os
import socket
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import takewhile
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from harness.deploy.clients import DashboardClient, read_secrets, start_session
from harness.deploy.compose_host import ComposeHost
from harness.servers import wait_until
from stimloop.live.sessions import build_demo_setup
from stimloop.offline.analysis import judging
from stimloop.simulator.kinds import simulate_source
from stimloop.summary import compute_percentiles
from stimloop_capture.engines import open_engine
from stimloop_capture.tracker import Tracker
from stimloop_capture.video.frames import Frame
from stimloop_clinic.storage.record import Record
from stimloop_core.errors import StimloopError
from stimloop_core.running import clock
from stimloop_core.settings import Settings
from stimloop_core.state import keys
from stimloop_core.state.leases import LEASE_S
from stimloop_core.state.redis import RedisStore
from stimloop_core.state.setups import write_setup
from stimloop_core.station import control
from stimloop_core.station.prescription import Prescription
from stimloop_core.wire.bus import Bus
from stimloop_core.wire.events import Stimulation
from stimloop_core.wire.messages import Verdict
from stimloop_core.wire.topics import EVENTS, SAMPLES, SERVICES

SERVERS = ("mosquitto", "redis", "prometheus")
STAGGER_S = 2.4
"""One step of the recorded patient: the stations' steps are spread evenly over it."""
VERDICT_TIMEOUT_S = 2.0
"""After the last frame, for its verdict. One that takes longer counts as lost."""


def encode_publish_packet(topic, payload):
    """Returns a QoS 0 PUBLISH of under 16 kB. paho's `publish` takes several times the CPU."""
    body = len(topic).to_bytes(2) + topic.encode() + payload
    return bytes([0x30, 0x80 | len(body) % 128, len(body) // 128]) + body


class Recording:
    """The simulated patient's pose samples from the real network, and the expected verdicts."""

    def __init__(self, seconds):
        self.setup = build_demo_setup(Settings(exercise="tango-backward-step"))
        tracker = Tracker(self.setup, open_engine())
        frames = takewhile(lambda frame: frame[0] < seconds, simulate_source(self.setup))
        self.samples = [tracker.process(Frame(t, rgb)) for t, rgb in frames]
        judge = judging(self.setup)
        self.verdicts = [m for s in self.samples for m in judge(s) if isinstance(m, Verdict)]

    def publish_samples(self, broker, setups, start_time):
        """Publishes the samples for each setup, with little CPU: it shares the stack's cores."""
        header = {"station", "session", "epoch", "timing"}
        bodies = [sample.model_dump_json(exclude=header)[1:].encode() for sample in self.samples]
        schedule = sorted(
            (start_time + STAGGER_S * n / len(setups) + sample.t, n, body)
            for n in range(len(setups))
            for sample, body in zip(self.samples, bodies, strict=True)
        )
        url = urlsplit(broker)
        client = Client(CallbackAPIVersion.VERSION2)
        client.username_pw_set(url.username, url.password)
        client.connect(url.hostname, url.port, keepalive=3600)
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.loop()
        connection = client.socket()
        connection.setblocking(True)
        for due, n, body in schedule:
            setup = setups[n]
            head = f'"station":"{setup.station}","session":"{setup.session}","epoch":{setup.epoch}'
            payload = f'{{{head},"timing":{{"captured":{due}}},'.encode() + body
            packet = encode_publish_packet(SAMPLES.build_path(setup.station), payload)
            if (early_s := due - clock.monotonic()) > 0:
                time.sleep(early_s)
            connection.sendall(packet)
        client.disconnect()


def get_server_url(host, account, server):
    url = read_secrets(host, account)["redis" if server == "redis" else "broker"]
    return url.replace(f"@{server}", f"@{host[server].address}")


def measure_usage(processes):
    """Returns each service's CPU seconds, and the stack's total resident megabytes."""
    seconds, resident = Counter(), 0
    for service, process in processes:
        seconds[service] += sum(process.cpu_times()[:2])
        resident += process.memory_info().rss / 1e6
    return seconds, resident


def open_stations(store, recording, names):
    setups = [
        write_setup(
            store,
            recording.setup.model_copy(
                update={"station": n, "session": n, "prescription": Prescription(patient=n)}
            ),
        )
        for n in names
    ]
    time.sleep(LEASE_S + 1)  # The replicas rebalance their leases.
    leases = [keys.lease(service, name) for service in SERVICES[1:] for name in names]
    wait_until(lambda: all(store.get(*leases)))
    time.sleep(0.5)
    return setups


def arm_station(store, station, at):
    time.sleep(max(0, at - clock.monotonic()))
    for _ in range(10):
        with suppress(StimloopError):
            control.arm_station(store, station, "benchmark")
            return
        time.sleep(0.2)


def measure_load(recording, count, replicas, directory):
    names = [f"s{n}" for n in range(count)]
    env = {"STIMLOOP_STATIONS": ",".join(names), "STIMLOOP_REPLICAS": str(replicas)}
    messages = []
    with ExitStack() as cleanup:
        host = cleanup.enter_context(ComposeHost(directory, **env))
        host.up(*SERVERS, *SERVICES[1:])
        cleanup.enter_context(host.inside())
        store = cleanup.enter_context(
            closing(RedisStore(get_server_url(host, "dashboard", "redis")))
        )
        bus = cleanup.enter_context(
            closing(Bus(get_server_url(host, "dashboard", "mosquitto"), messages.append))
        )
        bus.set_subscriptions([EVENTS], names)
        setups = open_stations(store, recording, names)
        pool = cleanup.enter_context(ThreadPoolExecutor(count + 1))
        processes = [
            (container.service, container.get_main_process())
            for container in host.containers
            if container.service != "init"
        ]
        start_time, (before, _) = clock.monotonic() + 0.5, measure_usage(processes)
        publishing = pool.submit(
            recording.publish_samples,
            get_server_url(host, "capture", "mosquitto"),
            setups,
            start_time,
        )
        for n, name in enumerate(names):
            pool.submit(arm_station, store, name, start_time + 0.3 + STAGGER_S * n / count)
        readings = []
        while not publishing.done():
            time.sleep(1)
            readings.append(measure_usage(processes))
        publishing.result()
        time.sleep(VERDICT_TIMEOUT_S)
        events = [event for event in messages if isinstance(event, Stimulation)]
        host["dashboard"].stop()
    with Record(host.get_volume_path("record") / "record.sqlite") as record:
        stored = sum(1 for _ in record.iter_samples(names[0])) / len(recording.samples)
    cpu_seconds = readings[-1][0] - before
    return {
        "stations": count,
        **summarize_events(recording, count, events),
        "stored": stored,
        "cpu": {name: 100 * s / recording.samples[-1].t for name, s in cpu_seconds.items()},
        "half_mb": readings[len(readings) // 2][1],
        "end_mb": readings[-1][1],
    }


def summarize_events(recording, count, events):
    expected = {(v.start, v.end, v.success) for v in recording.verdicts}
    received = [
        e for e in events if (e.verdict.start, e.verdict.end, e.verdict.success) in expected
    ]
    pulses = [e for e in events if e.stimulation == "delivered"]
    now = clock.now()

    def is_late(event, after_capture_s):
        waited_s = event.verdict.decided - event.verdict.end
        return waited_s + after_capture_s >= recording.setup.prescription.latest_edge_s

    return {
        "verdicts": count * len(expected),
        "lost": count * len(expected) - len(received),
        "late": sum(
            is_late(e, e.at - now.wall + now.monotonic - e.timing.captured) for e in received
        ),
        "earned": count * sum(verdict.success for verdict in recording.verdicts),
        "pulses": len(pulses),
        "late_pulses": sum(is_late(e, e.capture_to_relay_ms / 1000) for e in pulses),
        **compute_percentiles([e.capture_to_relay_ms for e in pulses]),
    }


def measure_end_to_end(video, seconds, directory):
    """One station with its real capture. A video is played as often as fits."""
    with ComposeHost(directory) as host:
        host.up(*SERVERS, *SERVICES)
        source, dashboard, sessions = (
            host.add_file(video) if video else "simulator",
            DashboardClient(host),
            [],
        )
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            sessions.append(start_session(host, "--source", source, "--arm"))
            while (
                dashboard.get_stations()["main"]["tracking"] != "ended"
                and time.monotonic() < deadline
            ):
                time.sleep(1)
            host["dashboard"].run_stimloop("session", "end")
        host["dashboard"].stop()
    with Record(host.get_volume_path("record") / "record.sqlite") as record:
        samples = [sample for session in sessions for sample in record.iter_samples(session)]
        events = [event for session in sessions for event in record.list_stimulations(session)]
    pose = compute_percentiles(
        [ms for s in samples if s.inferred and (ms := s.timing.stages_ms.get("pose"))]
    )
    delays = [event.capture_to_relay_ms for event in events if event.capture_to_relay_ms]
    print(f"One station, with capture: {len(samples)} frames, {len(delays)} pulses")
    if not delays:
        print("There is no latency to report: run for longer, on a machine that is idle.")
        return
    print(f"{'ms':<18}{'median':>8}{'p99':>8}{'in median pose times':>23}")
    for name, ms in (("pose", pose), ("capture to relay", compute_percentiles(delays))):
        ratios = " and ".join(f"{value / pose['p50']:.2f}" for value in ms.values())
        print(f"{name:<18}{ms['p50']:8.1f}{ms['p99']:8.1f}{ratios:>23}")
    stages = [event.timing.stages_ms for event in events if event.capture_to_relay_ms]
    medians = (f"{name} {median(timings[name] for timings in stages):.1f}" for name in stages[0])
    slowest = max(events, key=lambda event: event.capture_to_relay_ms or 0)
    print(f"The slowest pulse, at {slowest.verdict.decided:.1f} s: {slowest.timing.stages_ms}")
    print(f"On the pulses' own frames, median ms: {', '.join(medians)}", flush=True)


def print_row(row):
    delay = f"{row['p50']:.1f}, {row['p99']:.1f}" if row["pulses"] else "-"
    cpu = sum(row["cpu"].values())
    shares = " ".join(f"{name} {share:.0f}" for name, share in Counter(row["cpu"]).most_common(4))
    print(
        f"{row['stations']:8}{row['verdicts']:9}{row['lost']:5}{row['late']:5}"
        f"{row['pulses']:6} of {row['earned']:<4}{row['late_pulses']:5}{delay:>15}{cpu:6.0f}"
        f"{cpu / row['stations']:6.1f}{row['half_mb']:7.0f},{row['end_mb']:5.0f}"
        f"{row['stored']:7.0%}  {shares}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stations", type=int, nargs="*", default=[1, 32, 48, 64])
    parser.add_argument("--seconds", type=float, default=16, help="of each station's recording")
    parser.add_argument("--replicas", type=int, default=2, help="of features and of classifier")
    parser.add_argument("--loop-seconds", type=float, default=45, help="with capture; 0 skips it")
    parser.add_argument("--video", type=Path, help="for capture, not the simulated patient")
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} before the start")
    with tempfile.TemporaryDirectory() as scratch:
        if options.loop_seconds:
            measure_end_to_end(options.video, options.loop_seconds, Path(scratch, "loop"))
        if options.stations:
            recording = Recording(options.seconds)
            print(
                "\nRecorded poses. CPU is in % of one core; memory is at half time and the end;\n"
                "stored is the share of one station's samples that reached the record."
            )
            print(
                "stations verdicts lost late pulses earned late  ms median, p99   CPU  each"
                "    memory MB stored  most CPU"
            )
        for number, count in enumerate(options.stations):
            print_row(measure_load(recording, count, options.replicas, Path(scratch, str(number))))


if __name__ == "__main__":
    main()
