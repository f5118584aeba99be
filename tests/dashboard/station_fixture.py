"""A real broker, Redis, trigger and dashboard on loopback, with synthetic pose samples."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress

import httpx

from harness.dashboard import factories
from harness.needs import require_program
from stimloop.launcher.stack import find_free_ports
from stimloop_core.errors import StimloopError
from stimloop_core.running import clock
from stimloop_core.state.redis import RedisStore
from stimloop_core.state.setups import end_session, read_setup, write_setup
from stimloop_core.wire.bus import Bus
from stimloop_core.wire.messages import Timing

TOKEN = "a-test-token"
STATIONS = ("east", "west")


def retry_until(condition, timeout_s=60):
    """Return the first truthy result of `condition`, ignoring connection and stimloop errors."""
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError, StimloopError):
            if result := condition():
                return result
        time.sleep(0.05)
    raise AssertionError(f"The condition was not met within {timeout_s} s.")


class StationFixture(ExitStack):
    def start_services(self, home, **trigger_env):
        broker_port, redis_port, self.port, trigger_port = find_free_ports(4)
        self.home, self.url = home, f"http://127.0.0.1:{self.port}"
        self.trigger_url = f"http://127.0.0.1:{trigger_port}"
        self.link = f"{self.url}/?token={TOKEN}"
        self.processes, self.setups, self.last_samples = {}, {}, {}
        self.pose = {}  # Field overrides for every sample.
        self.env = os.environ | {
            "STIMLOOP_HOME": str(home),
            "STIMLOOP_BROKER": f"mqtt://127.0.0.1:{broker_port}",
            "STIMLOOP_REDIS": f"redis://127.0.0.1:{redis_port}",
            "STIMLOOP_STATIONS": ",".join(STATIONS),
            "STIMLOOP_PORT": str(self.port),
            "STIMLOOP_TOKEN": TOKEN,
            "STIMLOOP_TRIGGER_URLS": self.trigger_url,
        }
        self._spawn_process("broker", [require_program("mosquitto"), "-p", str(broker_port)])
        self._spawn_process(
            "store",
            [require_program("redis-server"), "--bind", "127.0.0.1", "--port", str(redis_port)],
        )
        self.start_service("trigger", STIMLOOP_METRICS_PORT=str(trigger_port), **trigger_env)
        self.start_service("dashboard")
        self.store = self.enter_context(closing(RedisStore(self.env["STIMLOOP_REDIS"])))
        self.bus = self.enter_context(closing(Bus(self.env["STIMLOOP_BROKER"], lambda _: None)))
        self.anonymous_client = self.enter_context(self._create_client())
        self.api = self.enter_context(self._create_client(Authorization=f"Bearer {TOKEN}"))
        retry_until(lambda: self.store.get("anything"))
        stop_event = threading.Event()
        publisher = threading.Thread(target=self._publish_samples, args=(stop_event,))
        publisher.start()
        self.callback(publisher.join)
        self.callback(stop_event.set)

    def start_service(self, name, **env):
        self._spawn_process(name, [sys.executable, "-m", "stimloop", "service", name], env)

    def begin_session(self, station, mode="manual"):
        """Begin a session for a new patient, and wait until the dashboard and trigger report it."""
        name = f"n{time.time_ns()}"
        setup = write_setup(
            self.store, factories.make_setup(mode, name, station=station, session=name)
        )
        self.setups = self.setups | {station: setup}

        def is_ready():
            status = self.get_status(station)
            healthy_names = {link["name"] for link in status["health"] if link["state"] == "ok"}
            is_current = (status["setup"] or {}).get("session") == name and status["armed"] is False
            return (
                is_current and status["tracking"] and healthy_names >= {"relay", "store", "broker"}
            )

        retry_until(is_ready)
        return setup

    def end_session(self, station):
        self.setups = {name: setup for name, setup in self.setups.items() if name != station}
        end_session(self.store, station)
        retry_until(lambda: self.get_status(station)["setup"]["source"] is None)

    def sync_setup(self, station):
        """Read the setup that the API wrote, and publish samples under it from now on."""
        setup = read_setup(self.store, station)
        self.setups = self.setups | {station: setup}
        retry_until(lambda: self.get_status(station)["setup"]["epoch"] == setup.epoch)
        return setup

    def arm_station(self, station):
        body = {"epoch": self.setups[station].epoch}
        path = f"/api/stations/{station}/arm"
        retry_until(
            lambda: self.api.post(path, json=body).is_success and self.get_status(station)["armed"]
        )

    def get_status(self, station):
        return self.api.get("/api/stations").json()[STATIONS.index(station)]

    @contextmanager
    def suspend_processes(self, *names):
        for name in names:
            self.processes[name].send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            for name in names:
                self.processes[name].send_signal(signal.SIGCONT)

    def _create_client(self, **headers):
        return httpx.Client(base_url=self.url, headers=headers, trust_env=False, timeout=30)

    def _spawn_process(self, name, command, env=None):
        log = self.enter_context((self.home / f"{name}.log").open("ab"))
        self.processes[name] = process = subprocess.Popen(
            command, env=self.env | (env or {}), cwd=self.home, stdout=log, stderr=log
        )
        self.callback(process.wait)
        self.callback(process.kill)

    def _publish_samples(self, stop_event):
        seq = 0
        while not stop_event.wait(0.1):
            seq += 1
            for setup in self.setups.values():
                timing = Timing(captured=clock.monotonic())
                fields = setup.build_header() | self.pose
                self.last_samples[setup.station] = factories.make_sample(
                    seq, **fields, timing=timing
                )
                self.bus.publish(self.last_samples[setup.station])
