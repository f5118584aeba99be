import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from stimloop_clinic.storage.record import Record
from stimloop_core.errors import StimloopError
from stimloop_core.settings import Settings
from stimloop_core.state import keys
from stimloop_core.state.setups import change_setup
from stimloop_core.station import control
from stimloop_core.station.commands import Stop
from stimloop_dashboard.live.controls import Controls
from stimloop_dashboard.live.latency import LatencyTracker
from tests.dashboard.station_fixture import retry_until
from tests.mock_trigger import serve_mock_trigger


def get_dose_counts(station_fixture):
    return {
        usage["period"]: usage["pulses"] for usage in station_fixture.get_status("east")["dose"]
    }


@pytest.mark.system
def test_arming_needs_the_setup_that_the_operator_saw(station_fixture):
    stale_epoch = station_fixture.begin_session("east").epoch
    station_fixture.begin_session("east")
    response = station_fixture.api.post("/api/stations/east/arm", json={"epoch": stale_epoch})
    assert response.status_code == 409
    assert "setup has just changed" in response.json()["detail"]
    assert station_fixture.get_status("east")["armed"] is False


@pytest.mark.system
@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"{}", b'{"epoch": null}', b'{"epoch": NaN}', b"\xff", b"[" * 9000]
)
def test_a_malformed_command_is_refused_with_a_message(station_fixture, body):
    headers = {"Content-Type": "application/json"}
    response = station_fixture.api.post("/api/stations/east/arm", content=body, headers=headers)
    assert response.status_code in (400, 422)
    assert isinstance(response.json()["detail"], str)


@pytest.mark.system
def test_an_unknown_station_or_session_returns_404(station_fixture):
    assert station_fixture.api.post("/api/stations/eats/stop").status_code == 404
    assert station_fixture.api.get("/api/sessions/none/stimulations").status_code == 404


@pytest.mark.system
def test_a_pulse_survives_killing_the_dashboard_and_shutdown_drains_the_journal(station_fixture):
    session = station_fixture.begin_session("east").session
    station_fixture.arm_station("east")
    event_id = station_fixture.api.post("/api/stations/east/pulse").json()["event"]
    station_fixture.processes["dashboard"].kill()
    station_fixture.processes["dashboard"].wait()
    station_fixture.start_service("dashboard")
    retry_until(lambda: get_dose_counts(station_fixture) == {"session": 1, "minute": 1, "day": 1})
    retry_until(
        lambda: station_fixture.api.get(f"/api/sessions/{session}").json().get("state") == "running"
    )

    change_setup(
        station_fixture.store, "east", lambda setup: setup.model_copy(update={"source": None})
    )
    station_fixture.processes["dashboard"].terminate()
    assert station_fixture.processes["dashboard"].wait() == 0
    with Record(station_fixture.home / "record.sqlite") as record:
        assert record.get_session(session).state == "ended"
        [pulse] = record.list_stimulations(session)
        assert (pulse.id, pulse.stimulation) == (event_id, "delivered")
        assert any(change.armed for change in record.list_arming_changes(session))
        assert list(record.iter_samples(session))
    station_fixture.start_service("dashboard")


@pytest.mark.system
def test_stop_reaches_the_trigger_despite_hung_services_and_queued_requests(station_fixture):
    body = {"epoch": station_fixture.begin_session("east").epoch}
    station_fixture.arm_station("east")
    with station_fixture.suspend_processes("broker", "store"), ThreadPoolExecutor(50) as executor:
        for _ in range(50):
            executor.submit(station_fixture.api.post, "/api/stations/east/arm", json=body)
        assert station_fixture.api.post("/api/stop").status_code == 204
        retry_until(lambda: station_fixture.get_status("east")["armed"] is None)

        def get_faulty_components():
            return {
                k["name"]
                for k in station_fixture.get_status("east")["health"]
                if k["state"] == "fault"
            }

        retry_until(lambda: get_faulty_components() >= {"broker", "store"})
    retry_until(lambda: station_fixture.get_status("east")["armed"] is False)


@pytest.mark.system
def test_stop_reaches_the_store_past_a_hung_trigger(station_fixture):
    station_fixture.begin_session("east")
    station_fixture.arm_station("east")
    with station_fixture.suspend_processes("trigger"):
        assert station_fixture.api.post("/api/stations/east/stop").status_code == 204
    retry_until(lambda: station_fixture.get_status("east")["armed"] is False)


@pytest.mark.system
def test_s7_arm_that_reaches_the_trigger_after_a_later_stop_is_refused(
    station_fixture, monkeypatch
):
    setup, stop_sent, arm = (
        station_fixture.begin_session("east"),
        threading.Event(),
        control.arm_station,
    )
    monkeypatch.setattr(control, "arm_station", lambda *values: (stop_sent.wait(30), arm(*values)))
    controls = Controls(
        Settings(home=station_fixture.home, redis=station_fixture.env["STIMLOOP_REDIS"])
    )

    async def stop_station():
        await controls.send_stop(["east"], "me")
        stop_sent.set()

    async def arm_then_stop():
        await asyncio.gather(controls.send_arm("east", "me", setup.epoch), stop_station())

    with pytest.raises(StimloopError, match="Stop was pressed"):
        asyncio.run(arm_then_stop())
    assert not control.read_arming(station_fixture.store, "east").armed


@pytest.mark.system
def test_s7_page_stop_reaches_another_launchers_station_and_station_stop_does_not(station_fixture):
    with serve_mock_trigger(Settings(home=station_fixture.home, stations=["north"])) as stops:
        assert station_fixture.api.post("/api/stations/east/stop").status_code == 204
        assert not stops
        assert station_fixture.api.post("/api/stop").status_code == 204
        assert {station for station, _ in stops} - {"*"} == {"north"}
        assert (
            Stop.model_validate_json(station_fixture.store.get(keys.stop("north"))[0])
            == stops[0][1]
        )


@pytest.mark.system
def test_a_busy_port_is_one_clear_message(station_fixture):
    command = [sys.executable, "-m", "stimloop", "service", "dashboard"]
    second = subprocess.run(
        command, env=station_fixture.env, capture_output=True, text=True, timeout=60
    )
    assert second.returncode == 2
    assert f"port {station_fixture.port}" in second.stderr
    assert "Traceback" not in second.stderr


def test_latency_percentiles_use_nearest_rank():
    latency = LatencyTracker()
    for latency_ms in (None, *range(200, 0, -1)):
        latency.record_latency("pose", latency_ms)
    [(stage, times)] = latency.compute_percentiles().items()
    assert (stage, times.p50, times.p99, times.count) == ("pose", 100, 198, 200)


@pytest.mark.slow
def test_the_record_needs_no_web_library_and_the_service_no_learning_library():
    for module, forbidden_library in (
        ("clinic.storage.record", "fastapi"),
        ("dashboard.service", "sklearn"),
    ):
        script = f"import sys, stimloop_{module}; sys.exit({forbidden_library!r} in sys.modules)"
        assert subprocess.run([sys.executable, "-c", script]).returncode == 0
