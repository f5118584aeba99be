"""Fall detection, on simulated falls, other movement and real recordings."""

import pytest

import stimloop
from harness.falling import add_fall, detect_falls
from harness.needs import require_recording
from harness.programme import build_setup
from harness.timed_tests import project_samples
from stimloop.offline.analysis import judging
from stimloop.simulator.mocap import build_bvh_scene
from stimloop.simulator.options import Options
from stimloop.simulator.patient import build_patient_scene
from stimloop_core.wire.messages import Fall, Tracking, Window
from stimloop_features.body_state.network import BodyNetwork
from stimloop_features.falls import FALL_VOID_REASON, FallStage

FALL_START_S, LANDING_S = 2.0, 2.9


@pytest.fixture(scope="module")
def scene():
    return build_patient_scene("tango-backward-step", 5, Options(seconds=4))


@pytest.mark.parametrize("direction_deg", range(0, 360, 45))
def test_fall_in_any_direction_is_reported_once(scene, direction_deg):
    [t] = detect_falls(project_samples(add_fall(scene, FALL_START_S, direction_deg=direction_deg)))
    assert LANDING_S <= t <= LANDING_S + 1


def test_slow_descent_is_no_fall(scene):
    assert not detect_falls(project_samples(add_fall(scene, FALL_START_S, duration_s=8)))


def test_body_network_runs_only_after_a_rapid_drop(scene, monkeypatch):
    calls, compute_outputs = [], BodyNetwork.compute_outputs
    monkeypatch.setattr(
        BodyNetwork, "compute_outputs", lambda *args: calls.append(1) or compute_outputs(*args)
    )
    samples = project_samples(add_fall(scene, FALL_START_S))
    standing = [samples[0].model_copy(update={"t": index / 30}) for index in range(-900, 0)]
    assert not detect_falls(standing)
    assert not calls
    assert detect_falls(standing + samples) == detect_falls(samples)
    assert calls


def replace_samples(samples, start_s, end_s, **fields):
    return [s.model_copy(update=fields) if start_s < s.t < end_s else s for s in samples]


@pytest.mark.parametrize(("start_s", "end_s"), [(2.4, 3.2), (LANDING_S + 0.1, 99)])
def test_fall_is_reported_although_tracking_is_lost(scene, start_s, end_s):
    samples = project_samples(add_fall(scene, FALL_START_S))
    [t] = detect_falls(
        replace_samples(samples, start_s, end_s, points=None, tracking=Tracking.NO_PERSON)
    )
    assert t <= LANDING_S + 2


def test_toppling_camera_is_no_fall(scene):
    samples = project_samples(add_fall(scene, FALL_START_S))
    assert not detect_falls(replace_samples(samples, 2.1, 3, tracking=Tracking.CAMERA_MOVING))


def test_brief_wrong_pose_is_no_fall(scene):
    lying = project_samples(add_fall(scene, FALL_START_S))[-1]
    samples = replace_samples(project_samples(scene), 2, 2.2, points=lying.points)
    assert not detect_falls(samples)


@pytest.mark.parametrize("exercise", ["squat", "sit-to-stand", "sitting-bend-and-reach"])
def test_exercise_is_no_fall(exercise):
    assert not detect_falls(project_samples(build_patient_scene(exercise, 3, Options(seconds=12))))


@pytest.mark.parametrize("exercise", ["squat", "ball-task", "timed-up-and-go", "forward-reach"])
def test_every_camera_stage_reports_a_fall(scene, exercise):
    judge = judging(build_setup(exercise))
    messages = [m for s in project_samples(add_fall(scene, FALL_START_S)) for m in judge(s)]
    assert sum(isinstance(message, Fall) for message in messages) == 1


def test_s11_window_that_overlaps_a_fall_is_void(scene):
    class WindowSource:
        def process(self, sample):
            span = {"start": sample.t - 0.5, "end": sample.t, "decided": sample.t}
            yield Window(**sample.build_header(), **span, side=None, person=0, measures={"a": 1})

    samples = project_samples(add_fall(scene, FALL_START_S))
    resumed = [s.model_copy(update={"t": s.t + samples[-1].t + 0.1}) for s in samples[:45]]
    stage = FallStage(WindowSource())
    windows = [m for s in samples + resumed for m in stage.process(s) if isinstance(m, Window)]
    void_starts = [window.start for window in windows if window.void == FALL_VOID_REASON]
    assert void_starts[0] == pytest.approx(LANDING_S - 0.5, abs=0.2)
    assert void_starts[-1] == pytest.approx(samples[-1].t, abs=0.2)
    assert windows[0].void is windows[-1].void is None


@pytest.mark.system
def test_lying_down_in_motion_capture_is_no_fall():
    scene = build_bvh_scene(require_recording("mocap_accad/Female1_A08_CrouchToLie.bvh"), "walk")
    assert not detect_falls(project_samples(scene))


@pytest.mark.system
@pytest.mark.parametrize(
    ("name", "landings_s"),
    [("fall_side_3", [2.3]), ("fall_from_bed_side_1", [2.2]), ("squat_leaning_front_1", [])],
)
def test_analyze_lists_the_falls_of_a_real_recording(name, landings_s):
    falls = stimloop.analyze(require_recording(f"video_more/{name}.mp4")).as_json()["falls"]
    assert falls == pytest.approx(landings_s, abs=1.5)
