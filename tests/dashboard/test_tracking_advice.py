"""Each fault of the image is explained on the live page and the patient's page, in Chromium."""

import pytest
from playwright.sync_api import expect

from harness.browser import locate_part, open_page
from stimloop_core.wire.messages import Tracking

pytestmark = pytest.mark.system

PATIENT_HINTS = {
    Tracking.CAMERA_MOVING: "keep the camera still",
    Tracking.SIDEWAYS: "turn the camera upright",
    Tracking.SQUEEZED: "squeezed",
    Tracking.TOO_FAR: "come a little closer",
    Tracking.TOO_DARK: "switch on a light",
}


def test_pages_explain_each_image_fault(browser, station_fixture):
    with open_page(browser, station_fixture.link, "/stations/east") as page:
        for state in PATIENT_HINTS:
            station_fixture.pose = {"tracking": state}
            expect(locate_part(page, "advice")).to_have_text(state.advice)
        page.goto("/stations/east/patient")
        for state, hint in PATIENT_HINTS.items():
            station_fixture.pose = {"tracking": state}
            expect(locate_part(page, "feedback")).to_contain_text(hint)
