import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from harness import clips
from harness.needs import ROOT, require_recording
from stimloop_capture.engines import landmarker, model_optimization, open_engine, weights
from stimloop_capture.engines.pose import Region
from stimloop_capture.tracking.person_tracker import PersonTracker
from stimloop_core.errors import StimloopError
from tests.capture.synthetic_media import build_scene


def test_explicit_weights_directory_must_contain_the_weights(tmp_path):
    with pytest.raises(StimloopError, match=weights.DETECTOR):
        open_engine(weights=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["schema_module_removed", "invalid_graph"])
def test_failed_optimization_falls_back_to_the_original_network_which_agrees(
    engine, fault, monkeypatch, tmp_path, caplog
):
    monkeypatch.setattr(landmarker, "get_cache_directory", lambda: tmp_path)
    if fault == "schema_module_removed":
        monkeypatch.setitem(sys.modules, model_optimization.__name__, None)
    else:
        monkeypatch.setattr(model_optimization, "optimize_landmarker", lambda m: [m[:1000]] * 3)
    original, distances = open_engine(), []
    assert "optimization failed" in caplog.text
    for frame in clips.to_frames(clips.resample_clip(build_scene().render_frames(), 1)):
        region = PersonTracker(engine).track_person(frame).pose.region.with_full_width()
        actual, expected = (
            engine.estimate_pose(frame, region),
            original.estimate_pose(frame, region),
        )
        distances.append(np.hypot(*(actual.points - expected.points)[:, :2].T) / expected.torso_px)
    assert 0 < np.median(distances) < 0.005


@pytest.mark.slow
def test_narrow_crop_agrees_with_the_full_crop(engine):
    distances, widths_px = [], set()
    for frame in clips.to_frames(clips.resample_clip(build_scene().render_frames(), 1)):
        region = PersonTracker(engine).track_person(frame).pose.region
        actual = engine.estimate_pose(frame, region)
        expected = engine.estimate_pose(frame, region.with_full_width())
        widths_px.add(actual.crop[1].shape[1])
        distances.append(np.hypot(*(actual.points - expected.points)[:, :2].T) / expected.torso_px)
    assert max(widths_px) < landmarker.CROP_PX
    assert 0 < np.median(distances) < 0.015


def test_body_beyond_the_narrow_crop_is_estimated_at_full_width(engine):
    frame = next(iter(clips.to_frames(build_scene().render_frames())))
    region = PersonTracker(engine).track_person(frame).pose.region
    shift = [0.45 * region.radius_px, 0]
    shifted = Region(region.hips + shift, region.crown + shift, width_fraction=0.5)
    actual = engine.estimate_pose(frame, shifted)
    assert (actual.points == engine.estimate_pose(frame, shifted.with_full_width()).points).all()


def test_a_missing_mediapipe_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "mediapipe.python.solutions", None)
    with pytest.raises(StimloopError, match=r"stimloop\[mediapipe\]"):
        open_engine("mediapipe")


def test_opening_the_engine_prints_nothing(engine):
    script = "from stimloop_capture.engines import open_engine; open_engine()"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert result.stdout + result.stderr == b""


MEDIAPIPE_SCRIPT = """
import json, sys
from stimloop_capture.engines import open_engine
from stimloop_capture.tracker import Tracker
from stimloop_capture.video.video_file import VideoFile
from tests.capture.synthetic_media import build_setup

tracker = Tracker(build_setup(), open_engine("mediapipe"))
print(json.dumps([tracker.process(f).model_dump() for f in VideoFile(sys.argv[1])]))
"""


@pytest.mark.system
def test_the_mediapipe_engine_agrees_with_litert(track, tmp_path):
    python = shutil.which("python", path=ROOT / ".venv-mediapipe" / "bin")
    if python is None:
        pytest.skip("needs .venv-mediapipe, holding the project with its mediapipe extra")
    path = clips.save_clip(
        tmp_path / "v.mp4", clips.read_clip(require_recording(clips.TANGO), 4.5, 7)
    )
    result = subprocess.run(
        [python, "-c", MEDIAPIPE_SCRIPT, path], cwd=ROOT, capture_output=True, check=True
    )
    expected, actual = json.loads(result.stdout), track(clips.to_frames(clips.read_clip(path)))
    assert {(sample["tracking"], sample["person"]) for sample in expected} == {("ok", 0)}
    points = np.array([sample["points"] for sample in expected])[..., :2]
    torso = np.linalg.norm((points[:, 11:13] - points[:, 23:25]).mean(axis=1), axis=1)
    distances_px = np.linalg.norm(np.array([s.points for s in actual])[..., :2] - points, axis=2)
    assert np.median(distances_px / torso[:, None]) < 0.02
    world = np.array([s.world for s in actual]) - [sample["world"] for sample in expected]
    assert np.median(abs(world)) < 0.02
