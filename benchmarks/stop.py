"""Counts edges later than 100 ms after Stop (S7), at the pin of the real firmware core.

Each station has a trigger process and the firmware core on a pseudo-terminal. They share a
dashboard, mosquitto and the SQLite state store. Samples and verdicts are synthetic.

The 100 ms count from just before the request is written to the dashboard's socket (page, API), or
just before `stimloop stop` opens its first connection. Forwarding is the dashboard's delay
in passing a Stop on, which the 100 ms include, or the command's start-up, which they do not.
"""

import argparse
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import tomllib
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from harness.faults.account_clients import AccountClients, get_auth_headers
from harness.faults.audit import MAX_STOP_LATENCY_S
from harness.faults.duplicate_classifier import make_verdict
from harness.faults.stop_command import StopCommand
from harness.faults.system_under_test import EAR_CHECK, PRESCRIPTION
from harness.relay.rig import Rig
from harness.servers import is_listening, start_mosquitto, wait_until
from harness.stack import STIMLOOP
from stimloop.launcher.stack import find_free_ports
from stimloop.summary import compute_percentiles
from stimloop_core.errors import StimloopError
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.running.clock import monotonic
from stimloop_core.running.health_server import fetch_health
from stimloop_core.running.launchers import LauncherInfo
from stimloop_core.settings import Settings
from stimloop_core.state import keys, open_store
from stimloop_core.state.setups import write_setup
from stimloop_core.station import control
from stimloop_core.station.commands import STOP_REASON, Stop
from stimloop_core.station.prescription import EarCheck, Prescription
from stimloop_core.station.setup import Setup, Source
from stimloop_core.wire.bus import Bus
from stimloop_core.wire.messages import PoseSample, Timing

ORIGIN_CYCLE = ("command", *("page", "API") * 4, "page", "command", *("API", "page") * 4, "API")
"""One Stop in ten is a command, which costs as much CPU time as the nine others."""
DOSE = {"min_interval_s": 1.2, "per_minute": 40, "per_session": 1000, "per_day": 2000}
PULSE_INTERVAL_S = 1.55
"""Keeps a station under 40 pulses a minute, so that no dose limit masks a missed Stop."""
VERDICT_OFFSETS_S = (0.0, 0.1, 0.2, 0.35)
STALL_PROBABILITY = 0.25
STALL_S = 0.15


@dataclass
class Trial:
    origin: str
    armed_at: float
    sent_at: float
    forwarding_s: float
    """Until the dashboard began to forward the Stop. For the command, its start-up."""
    was_armed: bool
    """False if something else, such as samples stalled by the load, disarmed the station first."""


class Installation(ExitStack):
    def start(self, directory, station_count, is_one_session):
        self.directory, self.is_one_session = directory, is_one_session
        os.environ["STIMLOOP_HOME"] = str(directory / "home")
        self.broker_url = self.enter_context(start_mosquitto(directory)).url
        self.bus = self.enter_context(closing(Bus(self.broker_url, lambda _: None)))
        self.dashboard_port, *ports = find_free_ports(station_count + 1)
        self.stations = [Station(self, f"s{index}", port) for index, port in enumerate(ports)]
        names = ",".join(station.name for station in self.stations)
        self.start_service("dashboard", stations=names, port=self.dashboard_port, token="token")
        wait_until(lambda: is_listening(self.dashboard_port), 120)
        wait_until(lambda: all(fetch_health(s.trigger_url) == "" for s in self.stations), 240)
        link = f"http://127.0.0.1:{self.dashboard_port}/?token=token"
        clients = self.enter_context(AccountClients(link, accounts=True))
        self.headers = {
            "page": get_auth_headers(clients.operator),
            "API": get_auth_headers(clients.api_client),
        }
        self.headers["page"]["Host"] = self.headers["API"]["Host"] = urlsplit(link).netloc
        closed = threading.Event()
        publisher = threading.Thread(target=self._publish_samples, args=[closed])
        publisher.start()
        self.callback(publisher.join)
        self.callback(closed.set)

    def start_process(self, command, **options):
        # The launcher starts each child in a new session.
        process = subprocess.Popen(command, start_new_session=not self.is_one_session, **options)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def start_service(self, name, **settings):
        settings["broker"] = self.broker_url
        env = os.environ | {f"STIMLOOP_{key.upper()}": str(v) for key, v in settings.items()}
        return self.start_process([*STIMLOOP, "service", name], env=env, stderr=subprocess.DEVNULL)

    def post_stop(self, origin, station, on_sent):
        """Return the time just before the request was written."""
        headers = "".join(f"{name}: {value}\r\n" for name, value in self.headers[origin].items())
        request = f"POST /api/stations/{station}/stop HTTP/1.1\r\n{headers}\r\n".encode()
        with socket.create_connection(("127.0.0.1", self.dashboard_port), 60) as connection:
            sent_at = monotonic()
            connection.sendall(request)
            on_sent()
            response = connection.recv(4096)
        assert response.startswith(b"HTTP/1.1 204"), response
        return sent_at

    def _publish_samples(self, closed):
        while not closed.wait(0.2):
            for station in self.stations:
                self.bus.publish(station.create_sample())


class Station:
    def __init__(self, installation, name, trigger_port):
        self.installation, self.name, self.trials = installation, name, []
        self.trigger_url = f"http://127.0.0.1:{trigger_port}"
        settings, directory = Settings(stations=[name]), installation.directory / name
        directory.mkdir()
        self.rig = installation.enter_context(Rig(directory))
        self.rig.pair(settings.relay_keys)
        self.store = installation.enter_context(closing(open_store(settings)))
        setup = Setup(
            station=name,
            session=name,
            source=Source(kind="camera", location="0"),
            exercise=load_exercise("tango-backward-step"),
            prescription=Prescription(
                **tomllib.loads(PRESCRIPTION) | {"patient": name, "dose": DOSE}
            ),
            ear_check=EarCheck(session=name, **EAR_CHECK),
        )
        self.setup = write_setup(self.store, setup)
        LauncherInfo.from_current_process(settings, "", "", {"trigger": self.trigger_url}).register(
            settings
        )
        relay = {"relay": "serial", "relay_address": self.rig.name}
        self.trigger = installation.start_service(
            "trigger", stations=name, metrics_port=trigger_port, **relay
        )

    def create_sample(self):
        now = monotonic()
        fields = {"seq": 0, "t": now, "tracking": "ok", "person": 1, "live": True}
        return PoseSample(**self.setup.build_header(), **fields, timing=Timing(captured=now))

    def run_trials(self, origins, seed):
        generator = random.Random(seed)
        while True:
            try:
                origin = origins.popleft()
            except IndexError:
                return
            self.trials.append(self._run_trial(origin, generator))
            if not self.trials[-1].was_armed:
                origins.append(origin)

    def _run_trial(self, origin, generator):
        command = StopCommand("--station", self.name) if origin == "command" else None
        time.sleep(max(0, max(self.rig.pulses, default=0) + PULSE_INTERVAL_S - monotonic()))
        self.rig.to_relay.delay_s = generator.uniform(0, 0.06)
        armed_at = self._arm_station()
        is_stalled = generator.random() < STALL_PROBABILITY
        stop_due = monotonic() + 0.06
        if is_stalled:  # The trigger resumes with a verdict and the Stop both waiting.
            self.trigger.send_signal(signal.SIGSTOP)

        def resume_trigger():
            if is_stalled:
                time.sleep(STALL_S)
                self.trigger.send_signal(signal.SIGCONT)

        with ThreadPoolExecutor(1) as pool:
            verdicts = pool.submit(self._publish_verdicts, stop_due + generator.uniform(-0.06, 0.1))
            time.sleep(max(0, stop_due - monotonic()))
            if command:
                sent_at = command.send_stop(resume_trigger)
            else:
                sent_at = self.installation.post_stop(origin, self.name, resume_trigger)
            verdicts.result()
        wait_until(lambda: not control.read_arming(self.store, self.name).armed)
        was_armed = control.read_arming(self.store, self.name).why == STOP_REASON
        stop = Stop.model_validate_json(self.store.get(keys.stop(self.name))[0])
        forwarding_s = command.startup_s if command else stop.issued_at.monotonic - sent_at
        return Trial(origin, armed_at, sent_at, forwarding_s, was_armed)

    def _arm_station(self):
        """Return when the successful request began."""
        deadline = monotonic() + 120
        while True:
            requested_at = monotonic()
            try:
                control.arm_station(self.store, self.name, "benchmark")
            except StimloopError:
                if monotonic() > deadline:
                    raise
                time.sleep(0.1)
            else:
                return requested_at

    def _publish_verdicts(self, first_due):
        for offset_s in VERDICT_OFFSETS_S:
            time.sleep(max(0, first_due + offset_s - monotonic()))
            self.installation.bus.publish(make_verdict(self.create_sample(), 0.3))

    def list_edge_delays(self):
        """Yield each trial, and the seconds from its Stop to each edge before the next arming."""
        ends = [trial.armed_at for trial in self.trials[1:]] + [float("inf")]
        edges = self.rig.pulses
        for trial, end in zip(self.trials, ends, strict=False):
            yield trial, [edge - trial.sent_at for edge in edges if trial.armed_at <= edge < end]


def print_results(results):
    """Return the number of late edges. Those of repeated trials count too."""
    print(f"{'':24}{'edges, by ms after Stop':^31}{'later, from':>12}  forwarding ms")
    print("origin    Stops repeated before  0-100  later    latest  forwarding  median  p99  max")
    for origin in sorted({trial.origin for trial, _ in results}):
        trials = [trial for trial, _ in results if trial.origin == origin]
        edges = [(t, delay) for t, delays in results if t.origin == origin for delay in delays]
        delays = [delay for _, delay in edges]
        stop_count = sum(trial.was_armed for trial in trials)
        late_forwarded_count = sum(
            delay - (0 if origin == "command" else trial.forwarding_s) > MAX_STOP_LATENCY_S
            for trial, delay in edges
        )
        forwarding_ms = [1000 * trial.forwarding_s for trial in trials]
        median_ms, p99_ms = compute_percentiles(forwarding_ms).values()
        print(
            f"{origin:<8}{stop_count:7}{len(trials) - stop_count:9}"
            f"{sum(delay < 0 for delay in delays):7}"
            f"{sum(0 <= delay <= MAX_STOP_LATENCY_S for delay in delays):7}"
            f"{sum(delay > MAX_STOP_LATENCY_S for delay in delays):7}"
            f"{1000 * max(delays, default=float('nan')):10.0f}{late_forwarded_count:12}"
            f"{median_ms:8.0f}{p99_ms:5.0f}{max(forwarding_ms):5.0f}"
        )
    return sum(delay > MAX_STOP_LATENCY_S for _, delays in results for delay in delays)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stops", type=int, default=1000)
    parser.add_argument("--stations", type=int, default=6)
    parser.add_argument("--busy", type=int, default=os.cpu_count(), help="CPU-bound processes")
    parser.add_argument("--origin", choices=sorted(set(ORIGIN_CYCLE)), help="only this one")
    parser.add_argument(
        "--one-session",
        action="store_true",
        help="let the services share one of Linux's scheduling groups, which starves them further",
    )
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    cycle = [options.origin] if options.origin else ORIGIN_CYCLE
    origins = deque(cycle[index % len(cycle)] for index in range(options.stops))
    with tempfile.TemporaryDirectory() as directory, Installation() as installation:
        installation.start(Path(directory), options.stations, options.one_session)
        for _ in range(options.busy):
            installation.start_process([sys.executable, "-c", "while True: pass"])
        started_at, stations = monotonic(), installation.stations
        with ThreadPoolExecutor(len(stations)) as pool:
            runs = [
                pool.submit(station.run_trials, origins, options.seed * 100 + index)
                for index, station in enumerate(stations)
            ]
        for run in runs:
            run.result()
        time.sleep(1)  # For an edge that follows the last Stop.
        results = [result for station in stations for result in station.list_edge_delays()]
        loads = ", ".join(f"{load:.1f}" for load in os.getloadavg()[:2])
    print(f"{monotonic() - started_at:.0f} s on {os.cpu_count()} cores; load average {loads}")
    late_count = print_results(results)
    if not any(edges for _, edges in results):
        sys.exit("No pin rose at all, so this run shows nothing.")
    sys.exit(f"{late_count} edges came later than 100 ms after Stop." if late_count else 0)


if __name__ == "__main__":
    main()
