"""Static checks of the compose files, the Dockerfile and the alert rules."""

import re
import subprocess
from importlib.metadata import version

import pytest

from harness.deploy.compose_host import load_services, run_compose_config
from harness.needs import ROOT, require_program
from stimloop_core.wire.topics import SERVICES

pytestmark = pytest.mark.system

BASE = "docker-compose.yml"
CLINIC = {"STIMLOOP_NAME": "server.test", "STIMLOOP_ROOMS": "gym=gym.test"}


def get_published_ports(services):
    return {
        (name, port["host_ip"], port["target"])
        for name, service in services.items()
        for port in service.get("ports", [])
    }


@pytest.mark.parametrize(
    "files", [(BASE,), (BASE, "deploy/lan.yml", "deploy/rooms.yml"), ("deploy/room-box.yml",)]
)
def test_every_container_is_confined_pinned_and_sees_only_its_own_secrets(files):
    for name, service in load_services(*files, **CLINIC).items():
        assert service["read_only"] and service["cap_drop"] == ["ALL"] and service["mem_limit"]
        is_own_image = service["image"] == f"stimloop:{version('stimloop')}"
        assert is_own_image or re.search(r":v?\d+\.\d+\.\d+", service["image"])
        assert is_own_image or int(service["user"].partition(":")[0])
        assert not service.get("devices")
        if name not in ("init", "join", "demo"):
            assert service["restart"] == "unless-stopped" and service["healthcheck"]
        if name not in ("init", "join"):
            mounted = [m for m in service["volumes"] if re.search("-secrets|vault", m["source"])]
            assert [(m["source"], m["read_only"]) for m in mounted] == [(f"{name}-secrets", True)]


def test_only_the_pages_and_the_broker_are_published_and_only_on_loopback():
    services = load_services()
    assert set(services) > {*SERVICES, "mosquitto", "redis", "prometheus", "grafana", "demo"}
    assert get_published_ports(services) == {
        ("dashboard", "127.0.0.1", 8080),
        ("grafana", "127.0.0.1", 3000),
        ("mosquitto", "127.0.0.1", 1883),
    }


def test_pipeline_services_have_more_cpu_shares_than_dashboard_and_monitoring():
    shares = {name: service["cpu_shares"] for name, service in load_services().items()}
    background_shares = [shares.pop(name) for name in ("dashboard", "prometheus", "grafana")]
    assert 2 * max(background_shares) < min(shares.values())


def test_grafana_leaves_loopback_only_with_tls():
    services = load_services(BASE, "deploy/lan.yml", **CLINIC)
    assert ("grafana", "0.0.0.0", 3000) in get_published_ports(services)
    assert services["grafana"]["environment"]["GF_SERVER_PROTOCOL"] == "https"
    assert "STIMLOOP_NAME" in run_compose_config(BASE, "deploy/lan.yml").stderr


@pytest.mark.parametrize("base", [BASE, "deploy/room-box.yml"])
@pytest.mark.parametrize("device", ["camera", "bluetooth", "usb", "sensor"])
def test_a_device_is_opt_in_and_turns_the_demo_off(base, device):
    assert "demo" not in load_services(base, f"deploy/{device}.yml")


@pytest.mark.parametrize("base", [BASE, "deploy/room-box.yml"])
def test_bluetooth_lifts_apparmor_only_for_the_trigger(base):
    for name, service in load_services(base, "deploy/bluetooth.yml", **CLINIC).items():
        assert "no-new-privileges:true" in service["security_opt"]
        assert ("apparmor=unconfined" in service["security_opt"]) == (name == "trigger")


def test_each_alert_fires_when_it_should_and_not_before():
    cases = ROOT / "tests/deploy/alerts.yml"
    command = [require_program("promtool"), "test", "rules", cases]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    alerts = re.findall(r"alert: (\w+)", (ROOT / "deploy/prometheus/alerts.yml").read_text())
    assert set(alerts) == set(re.findall(r"alertname: (\w+)", cases.read_text()))
