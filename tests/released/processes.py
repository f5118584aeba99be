"""Runs stimloop through its command line and HTTP API only, so no internal rename affects it."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress

import httpx
import psutil

TOKEN = "released-fixture-token"
TIMEOUT_S = 120
COMMAND = [sys.executable, "-m", "stimloop"]


def build_environment(home, **settings):
    """Returns the process environment with `home` and `settings` as the only stimloop settings."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("STIMLOOP_") or name == "STIMLOOP_WEIGHTS"
    }
    settings = {"home": home, **settings}
    inherited["TZ"] = "UTC"  # Exports write times in the local zone.
    return inherited | {f"STIMLOOP_{name.upper()}": str(value) for name, value in settings.items()}


def run_command(home, *arguments, cwd=None, stdin_text="", **settings):
    """Returns the standard output of `stimloop ARGUMENTS`, which must exit with status 0."""
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        env=build_environment(home, **settings),
        cwd=cwd,
        input=stdin_text,
        capture_output=True,
        encoding="utf-8",
        check=False,
    )
    assert result.returncode == 0, f"{arguments} exited with {result.returncode}: {result.stderr}"
    return result.stdout


def run_json_command(home, *arguments, **options):
    return json.loads(run_command(home, *arguments, "--json", **options))


def wait_until(predicate):
    """Returns the first truthy result of `predicate`, retrying while connections are refused."""
    deadline = time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if result := predicate():
                return result
        time.sleep(0.1)
    raise TimeoutError(f"{predicate.__qualname__} was still false after {TIMEOUT_S} s")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class ClinicProcess:
    """A running `stimloop clinic`, with an HTTP client that has the operator's token."""

    def __init__(self, process, client):
        self.process, self.client = process, client

    def send_request(self, method, path, body=None):
        response = self.client.request(method, path, json=body)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response

    def get_json(self, path):
        return self.send_request("GET", path).json()

    def read_station(self):
        [station] = self.get_json("/api/stations")
        return station

    def arm_station(self):
        """Retries, because arming is refused until the source's samples reach the trigger."""

        def try_to_arm():
            station = self.read_station()
            if not station["armed"]:
                body = {"epoch": station["setup"]["epoch"]}
                self.client.post(f"/api/stations/{station['name']}/arm", json=body)
            return station["armed"]

        wait_until(try_to_arm)

    def kill_processes(self):
        """Kills the launcher and its services, as a power failure would."""
        with suppress(psutil.NoSuchProcess):
            launcher = psutil.Process(self.process.pid)
            for process in [launcher, *launcher.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()


@contextmanager
def start_clinic(home, **settings):
    port = find_free_port()
    with (
        tempfile.TemporaryFile() as log_file,
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}",
            headers={"Authorization": f"Bearer {TOKEN}"},
            trust_env=False,
            timeout=TIMEOUT_S,
        ) as client,
    ):
        process = subprocess.Popen(
            [*COMMAND, "clinic", "--headless"],
            env=build_environment(home, port=port, token=TOKEN, **settings),
            stdout=log_file,
            stderr=log_file,
        )

        def is_ready():
            if process.poll() is not None:
                log_file.seek(0)
                raise AssertionError(f"`stimloop clinic` exited: {log_file.read().decode()}")
            stations = client.get("/api/stations").json()
            return stations and stations[0]["setup"]

        clinic = ClinicProcess(process, client)
        try:
            wait_until(is_ready)
            yield clinic
        finally:
            if process.poll() is None:
                clinic.kill_processes()
