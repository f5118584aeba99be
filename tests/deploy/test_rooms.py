"""A room's host runs capture and trigger, and a server the rest, over a delayed link."""

import socket
import ssl
import time
from contextlib import closing

import pytest

from harness.deploy.clients import (
    DashboardClient,
    EventSubscriber,
    may_publish,
    query_prometheus,
    read_secrets,
    start_session,
    wait_for_pulse,
)
from harness.deploy.compose_host import ComposeHost
from harness.deploy.network import Link
from harness.needs import require_program
from harness.servers import wait_until
from stimloop_core.state import StoreUnavailable, keys
from stimloop_core.state.redis import RedisStore
from stimloop_core.station.prescription import Prescription

pytestmark = pytest.mark.system

DELAY_MS = 10
SERVER_FILES = "docker-compose.yml", "deploy/lan.yml", "deploy/rooms.yml"


class Clinic:
    def __init__(self, server, room, link):
        self.server, self.room, self.link = server, room, link
        self.authority = server.directory / "ca.crt"
        self.authority.write_text(server["init"].run_stimloop("deploy", "authority"))
        self.tls = ssl.create_default_context(cafile=self.authority)
        self.tls.verify_flags |= ssl.VERIFY_X509_STRICT
        self.dashboard = DashboardClient(server, self.tls)
        self.subscriber = EventSubscriber(server, "--cafile", self.authority)
        self.session = start_session(server, "--station", "gym", "--source", "simulator")
        wait_until(lambda: (self.dashboard.get_stations()["gym"]["setup"] or {}).get("source"))

    def is_armed(self):
        """Reads the room trigger's own metric, which does not depend on the link."""
        metrics = (
            self.room["trigger"]
            .network.run(require_program("curl"), "127.0.0.1:9100/metrics")
            .stdout
        )
        return 'stimloop_armed{station="gym"} 1.0' in metrics

    def arm(self):
        wait_until(lambda: self.dashboard.arm("gym") and self.is_armed(), 90)

    def wait_for_pulse(self):
        return wait_for_pulse(self.dashboard, self.subscriber, "gym", since=time.time())

    def list_stimulations(self):
        return self.dashboard.send_request(
            "GET", f"/api/sessions/{self.session}/stimulations"
        ).json()


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clinic")
    env = {"STIMLOOP_NAME": "172.31.0.1", "STIMLOOP_ROOMS": "gym=172.31.0.2"}
    with (
        ComposeHost(directory / "server", *SERVER_FILES, number=1, **env) as server,
        ComposeHost(directory / "room", "deploy/room-box.yml", number=2) as room,
        Link(directory, server, room, DELAY_MS) as link,
    ):
        server.start("mosquitto", "redis", "prometheus", "features", "classifier", "dashboard")
        invitation = server["init"].run_stimloop("deploy", "invite", "gym")
        room["join"].run_stimloop("deploy", "join", input=invitation)
        room.up("capture", "trigger")
        server.wait_until_healthy()
        yield Clinic(server, room, link)


def test_pulses_are_earned_over_the_link_and_prometheus_watches_the_room(clinic):
    # Out to the server and back, then at least the durable write: the delay is really in the path.
    assert clinic.wait_for_pulse()["capture_to_relay_ms"] > 4 * DELAY_MS
    wait_until(lambda: query_prometheus(clinic.server, 'sum(up{room="gym"})') == [({}, 2)])


def test_a_cut_disarms_and_only_a_person_rearms(clinic):
    clinic.arm()
    clinic.link.cut()
    wait_until(lambda: not clinic.is_armed())
    disarmed_at = time.time()
    time.sleep(3)
    clinic.link.set_delay(DELAY_MS)
    clinic.room.wait_until_healthy()
    wait_until(
        lambda: any(event["at"] > disarmed_at + 3 for event in clinic.list_stimulations()), 60
    )
    assert {e["stimulation"] for e in clinic.list_stimulations() if e["at"] > disarmed_at} == {
        "withheld"
    }
    assert not clinic.is_armed()
    clinic.wait_for_pulse()


def test_a_slow_link_withholds_and_no_pulse_was_ever_late(clinic):
    clinic.arm()
    clinic.link.set_delay(150)
    slowed_at = time.time() + 0.5

    def list_successes():
        return [
            e for e in clinic.list_stimulations() if e["at"] > slowed_at and e["verdict"]["success"]
        ]

    wait_until(lambda: [e for e in list_successes() if e["stimulation"] == "withheld"], 60)
    assert not [event for event in list_successes() if event["stimulation"] == "delivered"]
    clinic.link.set_delay(DELAY_MS)
    pulses = [event for event in clinic.list_stimulations() if event["stimulation"] == "delivered"]
    assert pulses
    for pulse in pulses:
        waited_s = pulse["verdict"]["decided"] - pulse["verdict"]["end"]
        assert waited_s + pulse["capture_to_relay_ms"] / 1000 < Prescription().latest_edge_s


def test_stop_reaches_the_room_without_the_broker_or_redis(clinic):
    clinic.arm()
    # With no store of its own to write to, only the direct path can carry this Stop.
    no_store = {"STIMLOOP_REDIS": "redis://127.0.0.1:1", "STIMLOOP_BROKER": "mqtt://127.0.0.1:1"}
    clinic.server["dashboard"].run_stimloop(
        "stop", "--station", "gym", "--by", "Direct", env=no_store
    )
    wait_until(
        lambda: clinic.subscriber.list_events("arming", clinic.session)[-1]["by"] == "Direct"
    )
    assert not clinic.is_armed()


def test_the_page_signs_in_and_takes_commands_over_tls(clinic):
    cookie = clinic.dashboard.send_request("GET", f"/?token={clinic.dashboard.token}").headers[
        "set-cookie"
    ]
    assert "Secure" in cookie
    for origin, status in (
        (clinic.dashboard.origin, 204),
        (clinic.dashboard.origin.replace("s:", ":"), 403),
    ):
        headers = {"Cookie": cookie.partition(";")[0], "Origin": origin}
        assert (
            clinic.dashboard.send_request("POST", "/api/stop", headers=headers).status_code
            == status
        )


def test_every_port_that_the_other_host_reaches_uses_tls(clinic):
    for source, target, expected_ports in (
        (clinic.room, clinic.server, {6380, 8080, 8883}),
        (clinic.server, clinic.room, {9101, 9102}),
    ):
        open_ports = set()
        with source.inside():
            for port in (1883, 6379, 6380, 8080, 8883, 9090, 9100, 9101, 9102):
                with socket.socket() as link:
                    if link.connect_ex((target.address, port)) == 0:
                        clinic.tls.wrap_socket(link, server_hostname=target.address).close()
                        open_ports.add(port)
        assert open_ports == expected_ports


def test_a_rooms_port_needs_the_password(clinic):
    curl = (
        require_program("curl"),
        "--cacert",
        clinic.authority,
        "--noproxy",
        "*",
        "-w",
        "%{http_code}",
    )
    for request in (["metrics"], ["stop/gym", "--data", '{"id": "a", "by": "b"}']):
        url = f"https://{clinic.room.address}:9101/{request[0]}"
        assert clinic.server.run(*curl, url, *request[1:]).stdout.endswith("401")


def test_a_rooms_accounts_reach_no_other_station(clinic):
    settings = read_secrets(clinic.room, "capture")
    for station in ("gym", "main"):
        topic = f"stimloop/v1/{station}/samples/pose"
        assert may_publish(clinic.server, settings["broker"], topic) == (station == "gym")
    url = settings["redis"].replace("/run/stimloop/ca.crt", str(clinic.authority))
    with clinic.room.inside(), closing(RedisStore(url)) as store:
        assert store.get(keys.setup("gym")) != [None]
        with pytest.raises(StoreUnavailable, match="no permissions"):
            store.get(keys.setup("main"))


def test_an_untrusted_certificate_is_named(clinic):
    store = RedisStore(f"rediss://{clinic.server.address}:6380")
    with clinic.room.inside(), pytest.raises(StoreUnavailable, match="that is not trusted"):
        store.get("any")
    result = clinic.room["trigger"].exec(
        "stimloop", "events", env={"STIMLOOP_BROKER_CA": "/etc/ssl/certs/ca-certificates.crt"}
    )
    assert result.returncode == 2 and "is not trusted" in result.stderr


def test_a_rooms_station_says_that_it_takes_no_browsers_camera(clinic):
    clinic.server["dashboard"].run_stimloop("session", "end", "--station", "gym")
    clinic.dashboard.start_session("gym", source="browser")
    wait_until(
        lambda: "takes no browser's camera" in str(clinic.dashboard.get_stations()["gym"]["health"])
    )
