"""Edits from an outdated page or API client, and confirming a restored prescription."""

import pytest
from playwright.sync_api import expect

from harness.browser import check_page, open_page
from harness.dashboard import factories
from stimloop_clinic.patients.store import mark_prescription_unconfirmed
from stimloop_clinic.storage.record import Record
from tests.programme.test_custom_exercises import EXAMPLE

pytestmark = pytest.mark.system


def create_patient(station_fixture, code):
    path = f"/api/patients/{code}"
    station_fixture.api.post("/api/patients", json={"code": code, "trial": code}).raise_for_status()
    station_fixture.api.put(
        f"{path}/prescription", json=factories.make_prescription()
    ).raise_for_status()
    return path


def test_stale_tab_cannot_revert_a_screening_answer_but_can_add_one(browser, station_fixture):
    path = create_patient(station_fixture, "two-tabs")
    with open_page(
        browser, station_fixture.link, "/patients/two-tabs", expected_error="412|409"
    ) as stale_tab:
        other_tab = stale_tab.context.new_page()
        other_tab.goto("/patients/two-tabs")
        for tab in (stale_tab, other_tab):
            tab.get_by_text("Change the prescription").click()
        other_tab.get_by_label("A heart arrhythmia?").select_option(label="Yes")
        with other_tab.expect_navigation():
            other_tab.get_by_role("button", name="Save the prescription").click()

        stale_tab.get_by_label("Pulses in 24 hours").fill("123")
        stale_tab.get_by_role("button", name="Save the prescription").click()
        alert = stale_tab.get_by_role("region", name="Prescription").get_by_role("alert")
        expect(alert).to_contain_text("reload")
        expect(stale_tab.get_by_label("Pulses in 24 hours")).to_have_value("123")

        stale_tab.get_by_label("A pacemaker").select_option(label="Yes")
        stale_tab.get_by_role("button", name="Save the prescription").click()
        expect(alert).to_contain_text("yes is saved")
        stale_tab.reload()
        expect(stale_tab.get_by_label("A heart arrhythmia?")).to_have_value("true")
        unversioned_forms = stale_tab.locator("main form[data-send]:not([data-version])")
        requests = unversioned_forms.evaluate_all("forms => forms.map(form => form.dataset.send)")
        assert {request.split()[0] for request in requests} == {"POST"}
    prescription = station_fixture.api.get(path).json()["prescription"]
    assert list(prescription["screening"].values()) == [True, True, False]
    assert prescription["dose"]["per_day"] == 800


def test_restored_prescription_is_confirmed_on_the_page_under_a_lock(browser, station_fixture):
    path = create_patient(station_fixture, "restored")
    station_fixture.api.put("/api/trials/restored/lock", json={"locked": True}).raise_for_status()
    with Record(station_fixture.home / "record.sqlite") as record:
        mark_prescription_unconfirmed(record, "restored")
    assert station_fixture.api.post(f"{path}/prescription/confirmation").status_code == 428
    with open_page(browser, station_fixture.link, "/patients?search=restored") as page:
        expect(page.get_by_text("Prescription to confirm")).to_be_visible()
        page.goto("/patients/restored")
        form = page.get_by_role("form", name="Confirm the restored prescription")
        expect(form).to_contain_text("A heart arrhythmia? No")
        check_page(page)
        form.get_by_role("button").click()
        expect(form).to_be_hidden()
    assert station_fixture.api.get(path).json()["prescription_confirmed"]


def test_each_resource_accepts_its_etag_once(station_fixture):
    patient_path = create_patient(station_fixture, "etags")
    visit_path = f"/api/sessions/{station_fixture.setups['east'].session}/visit"
    station_fixture.api.post("/api/exercises", json={"text": EXAMPLE}).raise_for_status()
    for method, path, bodies in (
        ("PUT", patient_path, [{"notes": "first"}, {"notes": "second"}]),
        ("PUT", visit_path, [{"label": "first"}, {"label": "second"}]),
        ("PUT", "/api/trials/etags/lock", [{"locked": True}, {"locked": False, "why": "Done"}]),
        ("POST", "/api/exercises", [{"text": EXAMPLE.replace("Knee bend", t)} for t in "AB"]),
    ):
        headers = {"If-Match": station_fixture.api.get(path).headers["ETag"]}
        first, second = (
            station_fixture.api.request(method, path, json=body, headers=headers) for body in bodies
        )
        assert (first.is_success, second.status_code) == (True, 412), path
