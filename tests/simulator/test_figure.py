"""The rendered figure, tracked by the real pose network."""

import numpy as np
import pytest

from stimloop.simulator.anatomy import build_rotation, compute_midpoint
from stimloop.simulator.options import Options
from stimloop.simulator.patient import build_patient_scene
from stimloop_capture.engines import open_engine
from stimloop_capture.tracker import Tracker
from stimloop_capture.video.frames import Frame
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.station.setup import Setup
from stimloop_core.wire.landmarks import Landmark
from stimloop_core.wire.messages import Tracking


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "height_m", "distance_m"), [(0, 0.5, 2), (1, 1.6, 3), (2, 1, 6)])
def test_the_network_finds_each_landmark_on_its_own_side(seed, height_m, distance_m):
    options = Options(seconds=1, camera_height_m=height_m, distance_m=distance_m)
    scene = build_patient_scene(seed=seed, options=options)
    setup = Setup(station="a", session="b", exercise=load_exercise(scene.truth.exercise))
    tracker = Tracker(setup, open_engine())
    samples = [tracker.process(Frame(t, rgb)) for t, rgb in scene.render_frames()][10:]
    assert {sample.tracking for sample in samples} == {Tracking.OK}

    detected, rendered = (
        np.array([s.points for s in samples])[..., :2],
        scene.project_landmarks()[10:],
    )
    torso = np.linalg.norm(
        compute_midpoint(rendered, "shoulder") - compute_midpoint(rendered, "hip"), axis=-1
    )
    errors = np.linalg.norm(detected - rendered, axis=-1) / torso[:, None]
    assert np.median(errors) < 0.05
    assert np.median(errors, axis=0).max() < 0.15
    gaps = [
        p[:, Landmark.LEFT_ANKLE, 1] - p[:, Landmark.RIGHT_ANKLE, 1] for p in (detected, rendered)
    ]
    assert np.corrcoef(gaps)[0, 1] > 0.85


@pytest.mark.slow
def test_the_network_distinguishes_back_from_front():
    """Otherwise walking away from the camera would be detected as walking backward."""
    engine, turned_away = open_engine(), []
    for seed in range(8):
        scene = build_patient_scene(seed=seed, options=Options(seconds=1))
        setup = Setup(station="a", session="b", exercise=load_exercise(scene.truth.exercise))
        tracker, renderer = Tracker(setup, engine), scene.create_renderer()
        pose = scene.actors[0].motion[0]
        for n, turn in enumerate(np.linspace(0, np.pi, 10).tolist() + [np.pi] * 3):
            image = renderer.render_image(0, [pose @ build_rotation(1, turn)])
            points = tracker.process(Frame(n / 5, image)).points
        turned_away.append(points[Landmark.LEFT_SHOULDER][0] < points[Landmark.RIGHT_SHOULDER][0])
    assert sum(turned_away) >= 7


def test_the_face_is_only_on_the_front():
    scene = build_patient_scene(options=Options(seconds=1, distance_m=2, camera_height_m=1.5))
    pose = scene.actors[0].motion[0]

    def measure_contrast(pose):
        x, y = scene.truth.camera.project_points(compute_midpoint(pose, "ear")).astype(int)
        return np.ptp(
            scene.create_renderer().render_image(0, [pose])[y - 10 : y + 5, x - 12 : x + 12, 0]
        )

    assert measure_contrast(pose) > 100
    assert measure_contrast(pose @ build_rotation(1, np.pi)) < 10
