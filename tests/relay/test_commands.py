"""`stimloop relay`, and the key files that it writes."""

import json
import subprocess

import pytest
from typer.testing import CliRunner

from harness.relay import radio
from stimloop.cli.relay import app
from stimloop_core.errors import StimloopError
from stimloop_trigger.relay import bench_check, usb
from stimloop_trigger.relay.factory import open_relay
from stimloop_trigger.relay.keys import Pairing, load_pairings, save_pairing


@pytest.fixture
def run_cli(key_directory, monkeypatch):
    monkeypatch.setenv("STIMLOOP_HOME", str(key_directory.parent))
    # A long deadline, so that orders are not late on a loaded machine.
    monkeypatch.setattr(bench_check, "_DEADLINE_S", 0.24)
    monkeypatch.setattr(usb, "list_boards", dict)
    return lambda *arguments: CliRunner().invoke(app, arguments, catch_exceptions=False)


def make_pairing(digit):
    return Pairing(name="stimloop-" + digit * 16, key_hex="ab" * 16, port="nowhere")


@pytest.mark.system
def test_pair_stores_a_private_key_and_scan_lists_the_relay(make_rig, run_cli, key_directory):
    rig = make_rig()
    assert json.loads(run_cli("pair", rig.port, "--json").stdout)["name"] == rig.name
    (file,) = key_directory.iterdir()
    assert file.stat().st_mode & 0o777 == 0o600
    (scan_result,) = json.loads(run_cli("scan", "--seconds", "1", "--json").stdout)["relays"]
    assert (scan_result["kind"], scan_result["name"], scan_result["paired"]) == (
        "ble",
        rig.name,
        True,
    )


def test_scan_reports_a_missing_adapter(run_cli, tmp_path, monkeypatch):
    radio.install_backends(tmp_path / "absent", monkeypatch.setattr)
    result = json.loads(run_cli("scan", "--json").stdout)
    assert result["relays"] == []
    assert "Bluetooth is not available" in result["bluetooth_problem"]


@pytest.mark.system
def test_bench_test_waits_for_a_relay_that_has_just_started(rig, run_cli):
    rig.reset()
    assert run_cli("test", "--relay", "serial", "--count", "1").exit_code == 0


@pytest.mark.system
def test_another_process_reaches_the_relay_over_bluetooth(rig, run_cli):
    output = subprocess.check_output(
        [*rig.get_cli_command(), "relay", "scan", "--seconds", "2"], text=True
    )
    assert output.split() == ["ble", rig.address, rig.name, "paired"]


def test_pair_reports_a_missing_board(run_cli, tmp_path):
    with pytest.raises(StimloopError, match="Plug the relay in"):
        run_cli("pair")
    with pytest.raises(StimloopError, match="Cannot open"):
        run_cli("pair", str(tmp_path / "absent"))


@pytest.mark.system
@pytest.mark.parametrize("link", ["ble", "serial"])
def test_bench_test_reports_the_round_trip_and_leaves_the_pin_low(rig, run_cli, link):
    result = json.loads(run_cli("test", "--relay", link, "--count", "2", "--json").stdout)
    assert (result["relay"], result["acknowledged"], result["pin_raised"]) == (rig.name, 2, False)
    assert 0 < result["round_trip_ms"]["p50"] <= result["round_trip_ms"]["max"]
    assert len(rig.board.get_edge_times("led", high=True)) == 2
    assert rig.pulses == []


@pytest.mark.system
def test_bench_test_raises_the_pin_only_once_confirmed(rig, run_cli):
    with pytest.raises(StimloopError, match="no-stimulator-attached"):
        run_cli("test", "--raise-pin")
    assert rig.edges == []
    assert run_cli("test", "--count", "1", "--raise-pin", "--no-stimulator-attached").exit_code == 0
    assert len(rig.pulses) == 1


@pytest.mark.system
def test_bench_test_fails_on_a_link_too_slow_for_a_pulse(rig, run_cli):
    rig.to_relay.delay_s = rig.to_host.delay_s = 0.125
    result = run_cli("test", "--relay", "serial", "--count", "1")
    assert result.exit_code == 1
    assert "acknowledged 0 of 1" in result.stdout


@pytest.mark.system
def test_bench_test_reports_why_the_relay_is_not_ready(rig, run_cli):
    rig.press_stop()
    with pytest.raises(StimloopError, match="stop button"):
        run_cli("test", "--relay", "serial", "--wait", "2")


@pytest.mark.parametrize(
    ("digits", "address", "message"),
    [("", None, "No relay is paired"), ("12", None, "Several"), ("1", "stimloop-2", "not paired")],
)
def test_missing_or_ambiguous_pairing_is_an_error(key_directory, digits, address, message):
    for digit in digits:
        save_pairing(key_directory, make_pairing(digit))
    with pytest.raises(StimloopError, match=message):
        open_relay("serial", address, key_directory, print)


def test_key_that_others_can_read_is_refused(key_directory):
    save_pairing(key_directory, make_pairing("1")).chmod(0o644)
    with pytest.raises(StimloopError, match="chmod 600"):
        load_pairings(key_directory)


def test_damaged_key_file_is_named_without_its_contents(key_directory):
    path = save_pairing(key_directory, make_pairing("1"))
    path.write_text(path.read_text()[:-3])
    with pytest.raises(StimloopError, match="damaged") as error:
        load_pairings(key_directory)
    assert "abab" not in str(error.value)


def test_renamed_port_is_resolved_by_usb_serial_number(monkeypatch):
    monkeypatch.setattr(usb, "list_boards", lambda: {"other": "1", "new": "2"})
    assert usb.resolve_port(make_pairing("1").model_copy(update={"usb_serial": "2"})) == "new"
