"""docker-compose.yml's own containers, as processes. The tests share one stack, in this order."""

import json
import math
import time
from contextlib import closing
from urllib.parse import urlsplit

import pytest

import stimloop as api
from harness.deploy.clients import (
    may_publish,
    query_prometheus,
    read_secrets,
    start_session,
    wait_for_pulse,
)
from harness.deploy.compose_host import ComposeHost
from harness.needs import ROOT, require_program, require_recording
from harness.servers import wait_until
from stimloop_core.state import StoreUnavailable, keys
from stimloop_core.state.redis import RedisStore
from stimloop_core.state.store import Change
from stimloop_core.wire.topics import DEVICE, DEVICE_SAMPLES, SERVICES, TOPICS

pytestmark = pytest.mark.system

MAX_DROPPED_FRAMES = 2
MAIN = "--station", "main"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """Started in the worst order: what everything depends on comes last."""
    with ComposeHost(
        tmp_path_factory.mktemp("box"), STIMLOOP_STATIONS="main,gym", STIMLOOP_REPLICAS="2"
    ) as host:
        host.start("demo", "prometheus", *reversed(SERVICES))
        wait_for_error(host["trigger"], "Cannot reach the broker at mosquitto:1883")
        host.start("mosquitto")
        wait_for_error(host["trigger"], "Redis at redis:6379 cannot be reached")
        host.up("redis")
        yield host


def wait_for_error(container, message):
    """Waits until the log has `message`, and asserts that the health check reports it."""
    wait_until(lambda: message in container.log.read_text() or container.process.poll(), 120)
    health = container.run_health_check()
    assert health.returncode == 1 and message in health.stdout, health


def test_up_plays_the_demo_and_it_earns_pulses(host, subscriber, dashboard):
    wait_until(lambda: "The demo is running." in host["demo"].log.read_text(), 120)
    setup = wait_until(
        lambda: (s := dashboard.get_stations()["main"]["setup"]) and s["source"] and s
    )
    assert (setup["patient"], setup["source"]) == ("demo", "simulator")
    assert wait_for_pulse(dashboard, subscriber, "main")["relay"] == "virtual"


def test_a_station_that_has_had_no_session_is_on_the_page_and_healthy(dashboard):
    def get_healthy_links():
        health = dashboard.get_stations()["gym"]["health"]
        return {link["name"] for link in health if link["state"] == "ok"}

    wait_until(lambda: get_healthy_links() >= {*SERVICES, "relay", "broker", "store", "record"})
    assert dashboard.get_stations()["gym"]["setup"]["source"] is None


def test_replicas_share_the_stations_and_one_takes_over_from_another(host, subscriber, dashboard):
    start_session(host, "--station", "gym", "--source", "simulator:1")
    lease_query = 'count by (instance) (stimloop_source_open{service="features"} == 1)'
    wait_until(lambda: [count for _, count in query_prometheus(host, lease_query)] == [1, 1])
    assert set(dashboard.get_stations()) == {"main", "gym"}
    [(holder, _)] = query_prometheus(
        host, 'stimloop_source_open{service="features", station="gym"} == 1'
    )
    [replica] = [
        c for c in host.get_replicas("features") if holder["instance"] == f"{c.address}:9100"
    ]
    replica.kill()
    wait_for_pulse(dashboard, subscriber, "gym", since=time.time() + 1)
    host["dashboard"].run_stimloop("session", "end", "--station", "gym")
    wait_until(lambda: dashboard.get_stations()["gym"]["armed"] is False)


def play_without_drops(host, dashboard, file, frame_count):
    """Plays `file`, and retries if frames were lost under load, which changes verdicts.

    It counts the recorded samples, since a late start skips frames without dropping them.
    """

    def count_frames_once_ended():
        path = f"/api/sessions/{session}/samples?seconds=60"
        states = [sample["tracking"] for sample in dashboard.send_request("GET", path).json()]
        return "ended" in states and len(states) - states.count("ended")

    for attempt in range(4):
        if attempt:
            host["dashboard"].run_stimloop("session", "end", *MAIN)
        session = start_session(host, *MAIN, "--source", file, "--arm")
        wait_until(lambda: dashboard.get_stations()["main"]["setup"]["session"] == session)  # noqa: B023
        wait_until(lambda: dashboard.get_stations()["main"]["tracking"] == "ended", 60)
        if (lost := frame_count - wait_until(count_frames_once_ended)) <= MAX_DROPPED_FRAMES:
            break
    assert lost >= 0
    return session, lost


def test_tango_video_gives_the_embedded_verdicts_and_pulses_to_a_researcher(
    host, subscriber, dashboard
):
    video = require_recording("video/tango_backward_steps.webm")
    analysis = api.analyze(video)  # tests/stimloop/test_run.py ties `run` to this.
    offline, file = analysis.repetitions, host.add_file(video)
    session, lost_frames = play_without_drops(host, dashboard, file, analysis.frames)
    wait_until(lambda: len(subscriber.list_stimulations(session)) >= len(offline))
    events = subscriber.list_stimulations(session)
    assert [(e["verdict"]["side"], e["verdict"]["success"], e["stimulation"]) for e in events] == [
        (v.side, v.success, "delivered" if v.success else "withheld") for v in offline
    ]
    if not lost_frames:  # With other frames, the same verdict can come at another one.
        decided = [event["verdict"]["decided"] for event in events]
        assert decided == pytest.approx([v.decided for v in offline], abs=2 / 30 + 0.002)
    assert len(subscriber.list_pulses(session)) >= 3
    wait_until(
        lambda: (
            dashboard.send_request("GET", f"/api/sessions/{session}/stimulations").json() == events
        )
    )


def test_prometheus_holds_each_stages_latency_and_every_grafana_query_has_an_answer(host):
    stages = {
        labels["stage"] for labels, n in query_prometheus(host, "stimloop_stage_seconds_count") if n
    }
    assert stages == {"pose", "features", "classifier", "trigger"}
    assert query_prometheus(host, "sum(stimloop_capture_to_relay_seconds_count)")[0][1] > 0
    dashboard = json.loads((ROOT / "deploy/grafana/dashboards/latency.json").read_text())
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            values = [value for _, value in query_prometheus(host, target["expr"])]
            assert any(map(math.isfinite, values)), target["expr"]


def test_no_metric_names_a_patient_or_a_trials_arm(host):
    labels = {
        name for labels, _ in query_prometheus(host, '{__name__=~"stimloop_.*"}') for name in labels
    }
    infrastructure_labels = {"__name__", "job", "instance", "service", "le"}
    assert labels - infrastructure_labels == {"station", "stage", "topic", "outcome", "refusal"}


def test_the_demo_yields_to_a_real_session_and_never_restarts(host, dashboard):
    assert host["demo"].process.wait(30) == 0
    for _ in ("running", "ended"):
        wait_until(lambda: dashboard.get_stations()["main"]["setup"]["patient"] == "anonymous")
        before = dashboard.get_stations()["main"]["setup"]["session"]
        assert "No demo" in host["demo"].run_stimloop("session", "demo")
        ended = json.loads(host["dashboard"].run_stimloop("session", "end", *MAIN, "--json"))
        assert ended["session"] == before


def test_a_session_is_refused_at_a_busy_or_unknown_station(host):
    start_session(host, *MAIN, "--source", "simulator")
    for station, message in (("main", "is in a session with"), ("mian", "No trigger serves")):
        result = host["dashboard"].exec("stimloop", "session", "start", "--station", station)
        assert result.returncode == 2 and message in result.stderr
    host["dashboard"].run_stimloop("session", "end", *MAIN)


def test_each_account_may_publish_its_own_topics_and_a_researcher_none(host):
    urls = {name: read_secrets(host, name)["broker"] for name in (*SERVICES, "demo")}
    addresses = host.get_addresses()
    urls |= {"researcher": addresses["broker"], DEVICE: addresses["device_gym"]}
    for name, url in urls.items():
        for topic in TOPICS.values():
            assert may_publish(host, url, topic.build_path("gym")) == (name == topic.publisher), (
                name
            )
    assert not may_publish(host, urls[DEVICE], DEVICE_SAMPLES.build_path("main"))
    assert host.run(require_program("mosquitto_pub"), "-t", "a", "-m", "b").returncode


@pytest.mark.parametrize("service", ["capture", "features", "classifier", "trigger"])
def test_no_stage_can_arm_or_change_a_setup_through_redis(host, service):
    url = read_secrets(host, service)["redis"].replace("@redis", f"@{host['redis'].address}")
    with host.inside(), closing(RedisStore(url)) as store:
        assert store.commit(Change(put={keys.lease(service, "other"): None}))
        for key in (keys.command("other"), keys.setup("other"), keys.allocation("other")):
            with pytest.raises(StoreUnavailable, match="can't access"):
                store.commit(Change(put={key: "{}"}))


def test_no_secret_is_in_a_log_a_command_or_an_environment(host):
    exposed_text = [container.log.read_text() for container in host.containers]
    for container in host.containers:
        if container.process.poll() is None:
            process = container.get_main_process()
            assert process.uids().real != 0
            exposed_text += [*process.cmdline(), *process.environ().values()]
    passwords = [file.read_text() for file in host.get_volume_path("vault").glob("*.password")]
    assert passwords and not [
        password for password in passwords if password in "".join(exposed_text)
    ]


@pytest.mark.parametrize(
    ("setting", "message"),
    [("broker", "password was refused by the broker"), ("redis", "refused the password")],
)
def test_a_wrong_password_is_named(host, setting, message):
    url, classifier = read_secrets(host, "classifier")[setting], host["classifier"]
    assert classifier.stop() == 0
    classifier.start({f"STIMLOOP_{setting.upper()}": url.replace(urlsplit(url).password, "wrong")})
    wait_for_error(classifier, message)


def test_a_bad_setting_is_named(host):
    result = host["trigger"].exec("stimloop", "service", "trigger", env={"STIMLOOP_RELAY": "wifi"})
    assert result.returncode == 2 and result.stderr.startswith("Error: Bad setting. relay: ")


def test_dose_and_setups_survive_a_killed_redis_and_authentication_is_required(host):
    url = read_secrets(host, "trigger")["redis"].replace("@redis", f"@{host['redis'].address}")

    def read_state():
        with host.inside(), closing(RedisStore(url)) as store:
            return store.get(keys.dose("demo"), keys.setup("main"), keys.epoch("gym"))

    before = read_state()
    host["redis"].kill()
    host["redis"].start()
    host["redis"].wait_until_healthy()
    host["trigger"].wait_until_healthy()
    assert all(before) and read_state() == before
    assert "NOAUTH" in host["redis"].exec("redis-cli", "dbsize").stdout
    assert "WRONGPASS" in host["redis"].exec("redis-cli", "auth", "default", "").stdout
