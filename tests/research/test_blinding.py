"""Two patients of a blinded trial, one in each arm, on a running trigger and dashboard."""

import io
import json
import re
from contextlib import closing
from zipfile import ZipFile

import httpx
import pytest

from harness.dashboard import factories
from harness.research.record_fixtures import invoke_cli, parse_csv
from stimloop.live.subscription import subscribe
from stimloop_clinic.patients.store import Patient, add_patient
from stimloop_clinic.storage.record import Record
from stimloop_core.state import keys
from stimloop_core.state.setups import end_session
from stimloop_core.state.store import Change
from tests.dashboard.station_fixture import STATIONS, retry_until
from tests.research.routes import fill_path_parameters, iter_routes

ARM = re.compile(r"\b(sham|paired)\b", re.IGNORECASE)


def read_zip_members(content):
    with ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def collect_outputs(station_fixture):
    """Return the text of each page, API response and export about either patient."""
    paths = {
        fill_path_parameters(path, station, setup.patient, setup.session)
        for method, path in iter_routes()
        for station, setup in station_fixture.setups.items()
        if method == "GET" and not path.startswith("/static/")
    }
    outputs = {}
    for path in sorted(paths):
        response = station_fixture.api.get(path)
        assert response.status_code < 500, path
        if response.headers.get("content-type") == "application/zip":
            outputs |= {
                f"{path} {name}": content
                for name, content in read_zip_members(response.content).items()
            }
        else:
            outputs[path] = response.content
    outputs |= read_zip_members(invoke_cli("export", "-", "--trial", "pilot").stdout_bytes)
    for arguments in ("trial list", "session list", "audit"):
        outputs[arguments] = invoke_cli(*arguments.split(), "--json").stdout_bytes
    return {name: content.decode() for name, content in outputs.items()}


def find_arm_names(outputs):
    return {name: ARM.findall(text) for name, text in outputs.items()}


def swap_arms(station_fixture):
    """Swap the arms directly in the state store, so that nothing else changes."""
    names = [
        keys.trial("pilot"),
        *(keys.allocation(s.patient) for s in station_fixture.setups.values()),
    ]
    other = {"sham": "paired", "paired": "sham"}
    swapped = (
        ARM.sub(lambda arm: other[arm[0]], content) for content in station_fixture.store.get(*names)
    )
    station_fixture.store.commit(Change(put=dict(zip(names, swapped, strict=True))))


def wait_for_next_frame(station_fixture, station):
    last = station_fixture.last_samples[station]
    return retry_until(
        lambda: (
            station_fixture.last_samples[station] is not last
            and station_fixture.last_samples[station]
        )
    )


def mask_variable_values(value):
    """Mask numbers, ids and station names. Any flag, text or field that reveals the arm remains."""
    return re.sub(r"east|west|\b[0-9a-f]{16}\b|\d[\d.e-]*", "#", json.dumps(value))


@pytest.mark.system
def test_nothing_shows_the_arm_until_a_recorded_unblinding(station_fixture, tmp_path, monkeypatch):
    for name in ("HOME", "REDIS", "BROKER"):
        monkeypatch.setenv(f"STIMLOOP_{name}", station_fixture.env[f"STIMLOOP_{name}"])
    east, west = (station_fixture.begin_session(station, "blinded") for station in STATIONS)
    (tmp_path / "list.csv").write_text(f"patient,arm\n{east.patient},paired\n{west.patient},sham")
    assert not ARM.search(invoke_cli("trial", "import", "pilot", tmp_path / "list.csv").output)

    published = []
    for station in STATIONS:
        with closing(subscribe(station=station)) as events:
            while len(published) <= STATIONS.index(station):  # A loaded machine may be too late.
                station_fixture.arm_station(station)
                newest = wait_for_next_frame(station_fixture, station)
                header = newest.build_header() | {"start": newest.t - 0.01}
                station_fixture.bus.publish(factories.make_verdict(newest.t, **header))
                event = next(event for event in events if event.kind == "stimulation")
                published += [event.model_dump()] if event.stimulation == "delivered" else []
    assert mask_variable_values(published[0]) == mask_variable_values(published[1])
    metrics = httpx.get(f"{station_fixture.trigger_url}/metrics", trust_env=False).text
    assert 'outcome="delivered",refusal="",station="west"} 1' in metrics
    retry_until(
        lambda: (
            "delivered"
            in station_fixture.api.get(f"/api/sessions/{west.session}/stimulations").text
        )
    )
    live = station_fixture.api.get("/api/stations").text
    logs = [(station_fixture.home / f"{name}.log").read_text() for name in ("trigger", "dashboard")]
    assert not any(map(ARM.search, [mask_variable_values(published), metrics, live, *logs]))
    for station in STATIONS:
        end_session(station_fixture.store, station)
    retry_until(
        lambda: station_fixture.api.get(f"/api/sessions/{west.session}").json()["state"] == "ended"
    )
    # Stored only now: a stored patient without a prescription could not have been armed (S10).
    with Record(station_fixture.home / "record.sqlite") as record:
        for setup in (east, west):
            add_patient(record, Patient(code=setup.patient, trial="pilot"))

    before = collect_outputs(station_fixture)
    assert len(before) > 60
    assert [row["arm"] for row in parse_csv(before["sessions.csv"].encode())] == ["", ""]
    swap_arms(station_fixture)
    assert find_arm_names(collect_outputs(station_fixture)) == find_arm_names(before)
    swap_arms(station_fixture)

    invoke_cli(
        "trial", "unblind", "pilot", "--patient", west.patient, "--why", "fainted", "--by", "Dr"
    )
    after = collect_outputs(station_fixture)
    assert [row["arm"] for row in parse_csv(after["sessions.csv"].encode())] == ["", "sham"]
    assert find_arm_names(after) != find_arm_names(before)
    [entry] = [
        entry for entry in json.loads(after["audit"]) if entry["act"].startswith("unblinded")
    ]
    assert (entry["by"], entry["patient"], entry["detail"]) == ("Dr", west.patient, "fainted")
