import numpy as np
import pytest

from harness.needs import require_recording
from stimloop.simulator.anatomy import compute_midpoint
from stimloop.simulator.ground_truth import Fault
from stimloop.simulator.mocap import build_bvh_scene
from stimloop.simulator.options import RenderOptions
from stimloop.simulator.retargeting import compute_facing_direction
from stimloop.simulator.step_ground_truth import CUT_OFF
from stimloop_core.errors import StimloopError
from stimloop_core.wire.landmarks import Landmark
from tests.simulator import bvh_builder


def get_good_repetitions(scene):
    return [repetition for repetition in scene.truth.repetitions if repetition.success]


def test_a_walking_step_runs_from_one_passing_of_the_feet_to_the_next(tmp_path):
    scene = build_bvh_scene(bvh_builder.write_bvh(tmp_path, bvh_builder.build_walk_bvh()))
    crossing_times = bvh_builder.FIRST_PASS_S + bvh_builder.STEP_S * np.arange(6)
    assert [repetition.start for repetition in get_good_repetitions(scene)] == pytest.approx(
        crossing_times[:-1], abs=0.005
    )
    assert [repetition.end for repetition in get_good_repetitions(scene)] == pytest.approx(
        crossing_times[1:], abs=0.005
    )
    assert [repetition.side for repetition in get_good_repetitions(scene)] == [
        "left",
        "right",
        "left",
        "right",
        "left",
    ]


def test_steps_cut_off_by_the_file_are_unscored(tmp_path):
    first, *_, last = build_bvh_scene(
        bvh_builder.write_bvh(tmp_path, bvh_builder.build_walk_bvh())
    ).truth.repetitions
    assert first.unscored == last.unscored == CUT_OFF
    assert not first.success
    assert not last.success


@pytest.mark.parametrize(
    "export",
    [
        {"names": bvh_builder.UNREAL, "unit": 1},
        {"names": bvh_builder.BIPED, "unit": 39.37},
        {"names": bvh_builder.BIOVISION, "unit": 1000},
        {"order": "XYZ", "heading": 130},
        {"order": "YZX", "heading": -90, "t_pose": True},
        {"fps": 120, "t_pose": True},
        {"z_up": True, "heading": 40},
    ],
    ids=str,
)
def test_any_export_of_one_walk_gives_the_same_scene(tmp_path, export):
    plain = build_bvh_scene(bvh_builder.write_bvh(tmp_path, bvh_builder.build_walk_bvh()))
    exported = build_bvh_scene(
        bvh_builder.write_bvh(tmp_path, bvh_builder.build_walk_bvh(**export))
    )
    assert exported.actors[0].motion == pytest.approx(plain.actors[0].motion, abs=0.002)


def test_walking_forward_is_no_repetition(tmp_path):
    truth = build_bvh_scene(
        bvh_builder.write_bvh(tmp_path, bvh_builder.build_walk_bvh(direction=1))
    ).truth
    assert truth.repetitions == []
    assert {movement.kind for movement in truth.other_movement} == {"forward"}


def test_walking_backward_is_no_tango_step(tmp_path):
    truth = build_bvh_scene(
        bvh_builder.write_bvh(tmp_path, bvh_builder.build_walk_bvh()), "tango-backward-step"
    ).truth
    assert {repetition.fault for repetition in truth.repetitions[1:-1]} == {Fault.NO_CLOSING}


def test_steps_out_of_frame_are_unscored(tmp_path):
    narrow = RenderOptions(distance_m=1.5, yaw_deg=30, size=(64, 720))
    repetitions = build_bvh_scene(
        bvh_builder.write_bvh(tmp_path, bvh_builder.build_walk_bvh()), render_options=narrow
    ).truth.repetitions
    assert repetitions[1].unscored
    assert not repetitions[1].success


def test_a_skeleton_without_knees_is_refused(tmp_path):
    with pytest.raises(StimloopError, match="no joint for the left knee"):
        build_bvh_scene(
            bvh_builder.write_bvh(
                tmp_path, bvh_builder.build_walk_bvh().replace(":LeftLeg", ":Tail")
            )
        )


@pytest.mark.system
@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("mocap_accad/Female1_B05_WalkBackwards.bvh", 14),
        ("mocap_accad/Female1_B07_WalkBackwardsTurnForwards.bvh", 6),
        ("mocap_cmu/09_12.bvh", 4),
    ],
)
def test_a_recorded_backward_walk_faces_the_camera_and_stays_in_view(name, steps):
    scene = build_bvh_scene(require_recording(name))
    motion, pixels = scene.actors[0].motion, scene.project_landmarks()
    assert len(get_good_repetitions(scene)) == steps
    assert (pixels > 0).all()
    assert (pixels < (1280, 720)).all()
    for step in get_good_repetitions(scene):
        first, last = round(step.start * 30), round(step.end * 30)
        assert compute_facing_direction(motion)[first, 2] > 0.8
        assert (
            compute_midpoint(motion, "hip")[last, 2]
            < compute_midpoint(motion, "hip")[first, 2] - 0.1
        )


@pytest.mark.system
@pytest.mark.parametrize("exercise", ["backward-walk", "tango-backward-step"])
@pytest.mark.parametrize(
    "name", ["B03_Walk1", "B15_WalkTurnAround180", "B22_SideStepLeft", "B23_SideStepRight"]
)
def test_recorded_forward_walks_turns_and_side_steps_hold_no_success(name, exercise):
    scene = build_bvh_scene(require_recording(f"mocap_accad/Female1_{name}.bvh"), exercise)
    assert scene.truth.other_movement
    assert get_good_repetitions(scene) == []


@pytest.mark.system
def test_a_recorded_t_pose_is_dropped_and_the_feet_are_on_the_floor():
    motion = build_bvh_scene(require_recording("mocap_cmu/salsa_10.bvh")).actors[0].motion
    assert np.linalg.norm(motion[1] - motion[0], axis=-1).max() < 0.15
    assert abs(np.median(motion[:, Landmark.LEFT_HEEL :, 1].min(axis=1))) < 0.05


@pytest.mark.system
@pytest.mark.parametrize("exercise", ["squat", "sit-to-stand"])
def test_a_recorded_walk_holds_no_squat_or_rise(exercise):
    path = min(require_recording("mocap_accad").glob("*[Ww]alk*.bvh"))
    assert build_bvh_scene(path, exercise, seed=0).truth.repetitions == []
