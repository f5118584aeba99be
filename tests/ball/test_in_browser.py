"""A rendered patient with a weak left arm plays through the real pose network and services."""

import csv
import io
import zipfile

import pytest
from playwright.sync_api import expect

from harness.browser import check_page, launch_chromium, open_page
from harness.stack import LauncherProcess, run_stimloop_json
from stimloop.simulator.ball import BallSimulation
from stimloop.simulator.options import Options
from stimloop_capture.engines import open_engine
from stimloop_capture.tracker import Tracker
from stimloop_capture.video.frames import Frame
from stimloop_clinic.storage.record import Record
from stimloop_core.running import clock
from stimloop_core.state.setups import read_setup
from stimloop_core.wire.messages import Window
from tests.dashboard.station_fixture import StationFixture, retry_until

STATION, PATIENT, CATCHES = "east", "B1", 4
SEATED_SEED = 12
FPS = 15
RECORD_PROMPTS_SCRIPT = """(screen) => {
  const [prompt, canvas] = ["[role=status]", "canvas"].map((part) => screen.querySelector(part));
  window.withBall = new Set();
  setInterval(() => {
    if (withBall.has(prompt.textContent)) return;
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    if (new Uint32Array(data.buffer).includes(0xffffffff)) withBall.add(prompt.textContent);
  }, 100);
}"""
"""Only the ball is pure white."""


@pytest.fixture
def station_fixture(home):
    with StationFixture() as running:
        running.start_services(home)
        running.begin_session(STATION)
        running.end_session(STATION)
        running.start_service("features")
        running.start_service("classifier")
        yield running


class MockCapture:
    """Replaces the capture service. It blocks on the test instead of dropping frames."""

    def __init__(self, station_fixture):
        self._ward, self.setup = station_fixture, read_setup(station_fixture.store, STATION)
        self._simulation = BallSimulation(self.setup.exercise, SEATED_SEED, Options(impairment=1))
        self.tracker, self._frames = (
            Tracker(self.setup, open_engine()),
            self._simulation.render_frames(),
        )
        self.throws, self.tracking, self.progress = [], set(), None

    def run_until(self, condition):
        for t, rgb in self._frames:
            if t > 90:
                break
            if round(t * 30) % (30 // FPS):
                continue
            sample = self.tracker.process(Frame(t, rgb))
            sample.timing.captured = clock.monotonic()
            self._ward.bus.publish(sample)
            self.tracking.add(sample.tracking)
            *windows, self.progress = self._simulation.process_sample(sample)
            self.throws += (window for window in windows if isinstance(window, Window))
            if condition(self.progress):
                return self.progress.game
        raise AssertionError(f"The game is stuck at {self.progress}.")


@pytest.mark.system
def test_a_session_identifies_the_weak_arm_and_reports_its_indicators(station_fixture, home):
    station_fixture.api.post("/api/patients", json={"code": PATIENT}).raise_for_status()
    start = f"/patients/{PATIENT}/start?exercise=ball-task&level=middle-brisk"
    with launch_chromium() as browser, open_page(browser, station_fixture.link, start) as page:
        page.get_by_label("Catches to win").fill(str(CATCHES))
        page.get_by_label("First throw").select_option("right")
        page.get_by_label("Simulated patient").check()
        page.locator("#station").select_option(STATION)
        page.get_by_role("button", name="Begin").click()
        page.wait_for_url(f"**/stations/{STATION}")
        capture = MockCapture(station_fixture)
        session = capture.setup.session
        page.goto(f"/stations/{STATION}/patient")
        screen = page.locator(".ball-game[data-audience=patient]")
        prompt = screen.get_by_role("status")

        # Until every service has the new setup. The player stays at rest meanwhile.
        def is_setup_applied():
            station_fixture.bus.publish(capture.tracker.build_sample(0, "no_person"))
            return prompt.text_content() == "Face the camera"

        retry_until(is_setup_applied)
        screen.evaluate(RECORD_PROMPTS_SCRIPT)
        final_score = capture.run_until(lambda progress: progress.game.score.won).score
        expect(screen.locator("[data-count=catches]")).to_have_text(str(CATCHES))
        expect(screen.locator("[data-count=misses]")).to_have_text(str(final_score.misses))
        expect(screen.locator("[data-count=streak]")).to_have_text(str(final_score.streak))
        prompts = set(page.evaluate("[...withBall]"))
        assert prompts >= {f"Catch it with your {side} hand" for side in ("left", "right")}
        check_page(page)
        assert capture.tracking == {"feet_out_of_view"}

        def get_stored_indicators():
            indicators = station_fixture.api.get(f"/api/sessions/{session}/indicators").json()
            values = {indicator["name"]: indicator["value"] for indicator in indicators}
            return values["repetitions"] == len(capture.throws) and (indicators, values)

        indicators, values = retry_until(get_stored_indicators)
        station_fixture.end_session(STATION)
        # The setup does not name the affected arm.
        heading = "Affected arm: left, taken to be the slower"
        published = [indicator for indicator in indicators if indicator["group"] == heading]
        assert len(published) == 25
        assert values["catching_time_difference"] > 0.5
        assert values["caught_left"] <= 50
        assert values["caught_right"] == 100
        assert (values["catches"], values["misses"]) == (CATCHES, final_score.misses)

        for path in (f"/sessions/{session}/report", f"/patients/{PATIENT}/progress"):
            page.goto(path)
            card = page.locator("section", has=page.get_by_role("heading", name=heading)).last
            text = card.inner_text()
            assert [
                indicator["label"] for indicator in published if indicator["label"] not in text
            ] == []
        card.locator("figure").first.scroll_into_view_if_needed()
        expect(card.locator(".js-plotly-plot").first).to_be_visible()
        assert card.locator("figure").count() == 25

    export = zipfile.ZipFile(
        io.BytesIO(station_fixture.api.get(f"/api/sessions/{session}/export").content)
    )
    [name] = [name for name in export.namelist() if name.endswith("indicators.csv")]
    [row] = csv.DictReader(io.StringIO(export.read(name).decode("utf-8-sig")))
    for indicator in published:
        assert float(row[indicator["name"]]) == pytest.approx(indicator["value"], abs=1e-3)

    with Record(home / "record.sqlite") as record:
        retry_until(lambda: any(s.t == capture.progress.t for s in record.iter_samples(session)))
    assert run_stimloop_json("replay", session)["identical"]


@pytest.mark.slow
def test_the_demo_delivers_pulses_only_for_catches():
    with LauncherProcess("demo", "--exercise", "ball-task", "--level", "near-brisk") as run:
        retry_until(lambda: "delivered" in run.read_stderr().lower(), 240)
        summary = run.finish()
    pulsed = [
        repetition
        for repetition in summary["repetitions"]
        if repetition["stimulation"] == "delivered"
    ]
    assert pulsed
    assert all(repetition["success"] for repetition in pulsed)
