"""`stimloop run`, from a camera's frames to the pin of the real firmware core."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.needs import ROOT, require_recording
from stimloop_core.station.prescription import Prescription
from tests.relay import camera
from tests.relay.mock_trigger import wait_until

pytestmark = pytest.mark.system

PRESCRIPTION = """
patient = "P001"
mode = "{mode}"
screening = {{ implants = false, arrhythmia = false, ear_skin_damage = false }}
electrode = {{ ear = "left", site = "tragus", kind = "gel" }}
"""
EAR_CHECK = ["--impedance-kohm", "10", "--perception-ma", "1", "--pain-ma", "2"]


@pytest.fixture
def start_run(rig, key_directory, tmp_path, request):
    def start_run(link, *arguments, source="patient", mode="paired"):
        prescription = tmp_path / "prescription.toml"
        prescription.write_text(PRESCRIPTION.format(mode=mode))
        command = [sys.executable, "-m", "stimloop", "run", "--headless", "--json", "--arm"]
        command += ["--relay", link, "--prescription", prescription, *EAR_CHECK, *arguments]
        environment = os.environ | {
            "STIMLOOP_HOME": str(key_directory.parent),
            "PYTHONPATH": os.pathsep.join([str(Path(__file__).with_name("site")), str(ROOT)]),
            "RIG_RADIO": rig.radio_socket,
            "RIG_CAMERA": str(source),
            "RIG_CAMERA_LOG": str(tmp_path / "camera.log"),
        }
        run = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)
        request.addfinalizer(lambda: (run.terminate(), run.wait(60), run.stdout.close()))
        return run

    return start_run


@pytest.fixture
def run_session(start_run, tmp_path):
    """Runs a whole session. Returns its summary and the monotonic time of its first frame."""

    def run_session(link, **options):
        log = tmp_path / "camera.log"
        log.touch()
        run = start_run(link, "--source", "0", **options)
        wait_until(
            lambda: run.poll() is not None or log.read_text().count("\n") == 2, timeout_s=180
        )
        run.terminate()
        output, _ = run.communicate(timeout=60)
        assert run.returncode == 0
        print(json.loads(output)["latency_ms"])
        return json.loads(output), float(log.read_text().split()[0])

    return run_session


def get_delivered_repetitions(summary):
    return [
        repetition
        for repetition in summary["repetitions"]
        if repetition["stimulation"] == "delivered"
    ]


@pytest.mark.parametrize("link", ["ble", "serial"])
def test_pin_rises_once_and_in_time_after_good_steps_only(rig, run_session, link):
    summary, started_at = run_session(link)
    steps = camera.build_scene().truth.repetitions
    assert not all(step.success for step in steps)
    stimulated_starts = []
    for edge in rig.pulses:
        step = [step for step in steps if step.start < edge - started_at][-1]
        assert step.success
        assert edge - started_at < step.end + Prescription().latest_edge_s
        stimulated_starts.append(step.start)
    assert len(stimulated_starts) == len(set(stimulated_starts)) == summary["pulses"] >= 2
    assert len(rig.board.get_edge_times("pin", high=False)) == len(stimulated_starts)


def test_real_recording_triggers_pulses_over_bluetooth(rig, run_session):
    summary, _ = run_session("ble", source=require_recording("video/tango_backward_steps.webm"))
    assert len(rig.pulses) == len(get_delivered_repetitions(summary)) >= 1
    assert all(repetition["success"] for repetition in get_delivered_repetitions(summary))


def test_sham_session_lights_the_led_and_never_raises_the_pin(rig, run_session):
    summary, _ = run_session("ble", mode="sham")
    assert (
        len(rig.board.get_edge_times("led", high=True))
        == len(get_delivered_repetitions(summary))
        >= 2
    )
    assert rig.pulses == []


def test_simulator_cannot_drive_the_relay(rig, start_run):
    assert start_run("serial", "--source", "simulator").wait(60) == 2
    assert rig.edges == []
