"""The longest set-up: a browser's camera, and the relay's firmware on a serial line."""

import re
import time

import pytest
from playwright.sync_api import expect

from harness.browser import check_page, locate_part, open_page, type_into_fields
from harness.dashboard import factories
from harness.relay.rig import Rig
from stimloop_core.state.setups import open_station
from tests.dashboard.station_fixture import StationFixture, retry_until
from tests.trigger.hand_check_simulation import build_landmarks

pytestmark = pytest.mark.system

REACTION_TIME_S = 0.25


@pytest.fixture(scope="module")
def station_fixture(tmp_path_factory):
    """Ahead of the browser, since pairing needs the event loop that Playwright then holds."""
    home = tmp_path_factory.mktemp("stations")
    with Rig(home) as rig, StationFixture() as running:
        rig.pair(home / "relays")
        relay = {"STIMLOOP_RELAY": "serial", "STIMLOOP_RELAY_ADDRESS": rig.port}
        running.start_services(home, STIMLOOP_STATIONS="east", **relay)
        open_station(running.store, "east", factories.make_setup().exercise)
        running.pose = {"points": build_landmarks(set()), "width": 640, "height": 480}
        api = running.api
        retry_until(lambda: api.post("/api/patients", json={"code": "P1"}).is_success)
        api.put("/api/patients/P1/prescription", json=factories.make_prescription())
        retry_until(lambda: running.get_status("east")["setup"])
        yield running


def perform_hand_check(page, station_fixture):
    """Raise the hands that the page's cues name. Return whether the check passed."""
    sign, cue = locate_part(page, "sign-sides"), locate_part(page, "cue-words")
    expect(sign).to_have_attribute("data-tone", "info")
    while sign.get_attribute("data-tone") == "info":
        raised = build_landmarks(set(re.findall("left|right", cue.text_content())))
        if raised != station_fixture.pose["points"]:
            time.sleep(REACTION_TIME_S)
            station_fixture.pose = station_fixture.pose | {"points": raised}
        time.sleep(0.05)
    station_fixture.pose = station_fixture.pose | {"points": build_landmarks(set())}
    return sign.get_attribute("data-tone") == "good"


def test_six_clicks_lead_from_the_list_of_patients_to_an_armed_real_relay(station_fixture, browser):
    with open_page(browser, station_fixture.link, "/patients", expected_error="409") as page:
        clicked = set()  # A loaded machine may make us repeat one.

        def click_element(role, name):
            clicked.add(name)
            page.get_by_role(role, name=name, exact=True).click()

        check_page(page)
        click_element("link", "Start a session for P1")
        check_page(page)
        click_element("button", "Begin")
        page.wait_for_url("**/stations/east")
        station_fixture.sync_setup("east")
        expect(locate_part(page, "words-relay")).to_contain_text("is connected")
        body = {"epoch": station_fixture.setups["east"].epoch}
        retry_until(
            lambda: (
                "hand check" in station_fixture.api.post("/api/stations/east/arm", json=body).text
            )
        )

        click_element("spinbutton", "Impedance, kΩ")
        type_into_fields(page, "12", "1.2", "2.5")
        click_element("button", "Save")
        expect(locate_part(page, "words-ear")).to_have_text("Set the stimulator to 2.4 mA.")
        station_fixture.sync_setup("east")
        check_page(page)

        def try_arming():
            click_element("button", "Start the hand check")
            if perform_hand_check(page, station_fixture):
                click_element("button", "Arm")
                expect(locate_part(page, "arm")).not_to_have_attribute("aria-busy", "true")
                return locate_part(page, "refusal").is_hidden()
            return False

        retry_until(try_arming, timeout_s=400)
        assert len(clicked) == 6
        retry_until(lambda: "armed east" in station_fixture.api.get("/audit").text)


def test_a_raised_hand_on_the_wrong_side_offers_to_flip_the_image(station_fixture, browser):
    station_fixture.end_session("east")
    session_request = {"patient": "P1", "exercise": "squat", "source": "camera", "practice": True}
    station_fixture.api.post("/api/stations/east/session", json=session_request).raise_for_status()
    station_fixture.sync_setup("east")
    with open_page(browser, station_fixture.link, "/stations/east") as page:
        page.get_by_role("button", name="Ask for a hand").click()
        expect(locate_part(page, "cue")).to_have_text("Raise your right hand")
        station_fixture.pose = station_fixture.pose | {"points": build_landmarks({"left"})}
        page.get_by_role("button", name="flip it").click()
        retry_until(lambda: station_fixture.sync_setup("east").source.mirrored)
        expect(locate_part(page, "flip")).to_be_hidden()
        station_fixture.pose = station_fixture.pose | {"points": build_landmarks({"right"})}
        page.get_by_role("button", name="Ask for a hand").click()
        expect(locate_part(page, "words-sides")).to_have_text(
            "The right hand was seen on the right."
        )
    station_fixture.end_session("east")
    station_fixture.api.post("/api/stations/east/session", json=session_request).raise_for_status()
    assert station_fixture.sync_setup("east").source.mirrored
