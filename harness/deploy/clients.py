"""Clients of a running `ComposeHost`: dashboard API, MQTT subscriber and Prometheus."""

import json
import ssl
import subprocess
import time
import tomllib
import uuid
from urllib.parse import urlsplit

import httpx

from harness.needs import require_program
from harness.servers import wait_until

_EMPTY_TRUST_STORE = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""Otherwise httpx reads every public authority for each request, at the cost of several frames."""


def read_secrets(host, service):
    return tomllib.loads((host.get_volume_path(f"{service}-secrets") / "settings.toml").read_text())


def start_session(host, *options):
    return json.loads(host["dashboard"].run_stimloop("session", "start", *options, "--json"))[
        "session"
    ]


def get_credential_options(url):
    """Returns the mosquitto client options for the credentials in `url`."""
    parts = urlsplit(url)
    return ["-u", parts.username, "-P", parts.password]


def may_publish(host, url, topic):
    """Only MQTT 5 tells a client that its message was refused."""
    message = "-V", "5", "-q", "1", "-t", topic, "-m", "{}"
    result = host.run(require_program("mosquitto_pub"), *get_credential_options(url), *message)
    assert result.returncode == 0, result.stderr
    return "Not authorized" not in result.stderr


def wait_for_pulse(dashboard, subscriber, station, since=0):
    """Returns the first pulse after `since`. Re-arms, since stalled frames under load disarm."""
    deadline = time.monotonic() + 180
    while time.monotonic() < deadline:
        status = dashboard.get_stations()[station]
        if setup := status["setup"]:
            for pulse in subscriber.list_pulses(setup["session"]):
                if pulse["at"] > since:
                    return pulse
            if not status["armed"]:
                dashboard.arm(station)
        time.sleep(0.3)
    raise AssertionError(f"Timed out waiting for a pulse: {status}")


class EventSubscriber:
    """Runs `mosquitto_sub` on the host, with the account that `deploy show` prints."""

    def __init__(self, host, *options):
        url = host.get_addresses()["broker"]
        self._output_path = host.directory / "subscriber.log"
        command = [
            require_program("mosquitto_sub"),
            "-h",
            urlsplit(url).hostname,
            *get_credential_options(url),
            "-d",
        ]
        command += ["-p", urlsplit(url).port, "-q", "1", "-t", "stimloop/v1/+/events", *options]
        with self._output_path.open("w") as out:
            host.spawn("stdbuf", "-oL", *command, stdout=out, stderr=subprocess.STDOUT)
        wait_until(lambda: "Subscribed" in self._output_path.read_text())

    def list_events(self, kind, session):
        lines = self._output_path.read_text().split("\n")[:-1]
        events = [json.loads(line) for line in lines if line.startswith("{")]
        return [event for event in events if (event["kind"], event["session"]) == (kind, session)]

    def list_stimulations(self, session):
        return self.list_events("stimulation", session)

    def list_pulses(self, session):
        return [e for e in self.list_stimulations(session) if e["stimulation"] == "delivered"]


class DashboardClient:
    def __init__(self, host, verify=_EMPTY_TRUST_STORE):
        self._host, self._verify = host, verify
        self.origin, _, self.token = host.get_addresses()["page"].partition("/?token=")

    def send_request(self, method, path, **options):
        options.setdefault("headers", {"Authorization": f"Bearer {self.token}"})
        with self._host.inside():
            return httpx.request(
                method,
                self.origin + path,
                verify=self._verify,
                trust_env=False,
                timeout=30,
                **options,
            )

    def get_stations(self):
        return {
            station["name"]: station for station in self.send_request("GET", "/api/stations").json()
        }

    def start_session(self, station, exercise="tango-backward-step", **fields):
        """Starts a practice session for a new patient, and returns its id."""
        code = f"P{uuid.uuid4().hex[:6]}"
        assert self.send_request("POST", "/api/patients", json={"code": code}).is_success
        fields |= {"patient": code, "exercise": exercise, "practice": True}
        response = self.send_request("POST", f"/api/stations/{station}/session", json=fields)
        assert response.is_success, response.text
        return response.json()["session"]

    def arm(self, station):
        epoch = self.get_stations()[station]["setup"]["epoch"]
        return self.send_request(
            "POST", f"/api/stations/{station}/arm", json={"epoch": epoch}
        ).is_success


def query_prometheus(host, expression):
    """Returns the result of `expression` as (labels, value) pairs."""
    url = f"http://{host['prometheus'].address}:9090/api/v1/query"
    with host.inside():
        body = httpx.get(
            url,
            params={"query": expression},
            verify=_EMPTY_TRUST_STORE,
            trust_env=False,
            timeout=30,
        ).json()
    assert body["status"] == "success", body
    return [(row["metric"], float(row["value"][1])) for row in body["data"]["result"]]
