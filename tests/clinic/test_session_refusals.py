"""Every entry point refuses for the same reason, on a real dashboard, trigger and Redis."""

import json
import time

import pytest
from playwright.sync_api import expect

from harness.browser import check_page, launch_chromium, open_page
from harness.dashboard import factories
from harness.research.record_fixtures import invoke_cli
from harness.servers import wait_until
from stimloop_core.errors import StimloopError
from stimloop_core.running import clock
from stimloop_core.state import keys
from stimloop_core.state.setups import read_setup, write_setup
from stimloop_core.state.store import Change
from stimloop_core.station import control
from stimloop_core.station.dose import DAY_S, Ledger
from tests.dashboard.station_fixture import StationFixture

pytestmark = pytest.mark.system

TANGO = "tango-backward-step"
PRESCRIPTION = factories.make_prescription(mode="sham", dose={"per_day": 1})
PRESCRIPTION_FILE = """mode = "sham"
dose.per_day = 1
screening = { implants = false, arrhythmia = false, ear_skin_damage = false }
electrode = { ear = "left", site = "tragus", kind = "gel" }
"""


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    with StationFixture() as services:
        services.start_services(tmp_path_factory.mktemp("clinic"))
        for station in ("east", "west"):
            services.begin_session(station)
            services.end_session(station)
        yield services


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as process:
        yield process


@pytest.fixture
def code(clinic):
    """A new stored patient. Both stations are idle afterwards."""
    code = f"P{time.time_ns()}"
    clinic.api.post("/api/patients", json={"code": code}).raise_for_status()
    clinic.api.put(f"/api/patients/{code}/prescription", json=PRESCRIPTION).raise_for_status()
    yield code
    for station in ("east", "west"):
        clinic.end_session(station)


@pytest.fixture
def run_command(clinic, home, monkeypatch):
    def run_in_directory(directory, *arguments):
        monkeypatch.setenv("STIMLOOP_HOME", str(clinic.home if directory == "clinic" else home))
        monkeypatch.setenv("STIMLOOP_REDIS", clinic.env["STIMLOOP_REDIS"])
        monkeypatch.setenv("STIMLOOP_STATIONS", "east")
        return invoke_cli(*arguments)

    return run_in_directory


def request_start(clinic, code, station="east"):
    body = {"patient": code, "exercise": TANGO, "source": "camera"}
    return clinic.api.post(f"/api/stations/{station}/session", json=body)


def store_pulse(clinic, code, instant):
    ledger = Ledger().rebase_to_clock(instant, 0).with_pulse(instant.monotonic, "earlier", None)
    clinic.store.commit(Change(put={keys.dose(code): ledger.model_dump_json()}))


def add_contraindication(clinic, code):
    screening = PRESCRIPTION["screening"] | {"implants": True}
    clinic.api.put(
        f"/api/patients/{code}/prescription", json=PRESCRIPTION | {"screening": screening}
    )


def archive_patient(clinic, code):
    clinic.api.put(f"/api/patients/{code}/archived", json={"archived": True})


def lock_trial(clinic, code):
    clinic.api.put(f"/api/patients/{code}", json={"trial": f"trial-{code}"})
    clinic.api.put(f"/api/trials/trial-{code}/lock", json={"locked": True})


RESTRICTIONS = {
    "screening": (add_contraindication, "Screening forbids stimulation: implants."),
    "archived": (archive_patient, "is archived."),
    "trial lock": (lock_trial, "is locked. Choose an exercise"),
    "active elsewhere": (lambda *arguments: request_start(*arguments, "west"), "at station west."),
    "dose": (
        lambda *arguments: store_pulse(*arguments, clock.now()),
        "limit of 1 pulses in 24 hours",
    ),
}


@pytest.mark.parametrize("restriction", RESTRICTIONS)
def test_every_entry_point_gives_the_same_reason(
    clinic, browser, code, run_command, tmp_path, restriction
):
    apply_restriction, expected_text = RESTRICTIONS[restriction]
    (file := tmp_path / "prescription.toml").write_text(f'patient = "{code}"\n{PRESCRIPTION_FILE}')
    reasons = {}
    with open_page(browser, clinic.link, f"/patients/{code}/start", expected_error="409") as page:
        apply_restriction(clinic, code)  # After loading, since the page hides what is forbidden.
        page.locator("#station").select_option("east")
        page.get_by_label("The station's camera").check()
        page.get_by_role("button", name="Begin").click()
        reasons["page"] = page.get_by_role("alert").filter(has_text=code).inner_text()
    reasons["api"] = request_start(clinic, code).json()["detail"]
    commands = [("clinic", "run"), ("clinic", "session", "start"), ("other", "session", "start")]
    for arguments in commands:
        for option in (("--patient", code), ("--prescription", file)):
            with pytest.raises(StimloopError) as error:
                run_command(*arguments, *option)
            reasons[arguments, option[0]] = str(error.value)
    assert expected_text in reasons["api"]
    assert reasons == dict.fromkeys(reasons, reasons["api"])
    assert read_setup(clinic.store, "east").source is None


def test_another_directory_gets_the_stored_prescription_and_cannot_run_a_stack(
    clinic, code, run_command, tmp_path
):
    text = PRESCRIPTION_FILE.replace("sham", "paired").replace("= 1", "= 800")
    (file := tmp_path / "prescription.toml").write_text(f'patient = "{code.lower()}"\n{text}')
    with pytest.raises(StimloopError, match="see mode, dose"):
        run_command("other", "session", "start", "--prescription", file)
    with pytest.raises(StimloopError, match="belongs to the record in another data directory"):
        run_command("other", "run", "--prescription", file)
    run_command("other", "session", "start", "--patient", code.lower())
    prescription = read_setup(clinic.store, "east").prescription
    assert (prescription.patient, prescription.mode, prescription.dose.per_day) == (code, "sham", 1)


@pytest.mark.parametrize("restriction", ["screening", "archived", "trial lock"])
def test_a_restriction_disarms_and_no_entry_point_arms_again(
    clinic, code, run_command, restriction
):
    apply_restriction, expected_text = RESTRICTIONS[restriction]
    request_start(clinic, code).raise_for_status()
    clinic.sync_setup("east")
    clinic.arm_station("east")
    apply_restriction(clinic, code)
    wait_until(lambda: not control.read_arming(clinic.store, "east").armed)
    epoch = clinic.sync_setup("east").epoch

    def get_reasons():
        response = clinic.api.post("/api/stations/east/arm", json={"epoch": epoch})
        with pytest.raises(StimloopError) as error:
            run_command("other", "arm")
        return response.json()["detail"], str(error.value)

    # On a busy machine the trigger may first report that samples are late.
    wait_until(lambda: all(expected_text in reason for reason in get_reasons()))


def test_a_setup_written_past_start_session_gets_the_stored_prescription(clinic, code):
    write_setup(clinic.store, factories.make_setup("paired", code, station="east", session=code))
    wait_until(lambda: read_setup(clinic.store, "east").prescription.mode == "sham")


def test_an_operator_confirms_the_dates_of_an_earlier_boot(clinic, browser, code, run_command):
    store_pulse(clinic, code, clock.Instant(50.0, time.time() - 2 * DAY_S, "earlier boot"))
    assert "Confirm them on the patient's page" in request_start(clinic, code).json()["detail"]
    with open_page(browser, clinic.link, f"/patients/{code}") as page:
        expect(page.locator("#dose")).to_contain_text("48 hours ago")
        check_page(page)
        page.get_by_role("button", name="Yes, stop counting them").click()
        expect(page.locator("#dose")).to_have_count(0)
    assert json.loads(run_command("clinic", "dose", code, "--json").stdout)["pulse_count"] == 0
    request_start(clinic, code).raise_for_status()
