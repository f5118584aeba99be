from itertools import islice, pairwise

import numpy as np
import pytest

from stimloop.simulator import STEP_EXERCISES
from stimloop.simulator.anatomy import SIDES, compute_midpoint, get_landmark
from stimloop.simulator.ground_truth import Fault
from stimloop.simulator.options import Options
from stimloop.simulator.patient import build_patient_scene
from stimloop.simulator.step_ground_truth import StepLabeller
from stimloop.simulator.step_sequencer import STEP_ROUTINES
from stimloop_core.errors import StimloopError

TANGO, WALK = STEP_EXERCISES
OPTION_VARIANTS = [{}, {"slow": True}, {"small": True, "tremor": 1}]


def build_varied_scene(exercise, seed):
    options = Options(
        seconds=60, good_between=seed % 2, severity=(0, 1), **OPTION_VARIANTS[seed % 3]
    )
    return build_patient_scene(exercise, seed, options)


def get_step_motion(scene, step):
    return scene.actors[0].motion[round(step.start * 30) : round(step.end * 30) + 1]


def test_every_listed_exercise_has_a_routine():
    assert tuple(STEP_ROUTINES) == STEP_EXERCISES


def test_a_seed_always_gives_the_same_scene_and_another_seed_does_not():
    first, again, another = (build_patient_scene(seed=seed) for seed in (4, 4, 5))
    assert first.truth == again.truth
    assert np.array_equal(next(first.render_frames())[1], next(again.render_frames())[1])
    assert first.truth.body != another.truth.body
    assert first.truth.camera != another.truth.camera


@pytest.mark.parametrize("exercise", STEP_EXERCISES)
def test_the_default_scene_is_half_a_minute_of_mostly_good_steps_with_some_fault(exercise):
    for seed in range(40):
        truth = build_patient_scene(exercise, seed).truth
        poor_count = sum(not repetition.success for repetition in truth.repetitions)
        assert 30 <= truth.frames / truth.fps < 38
        assert 1 <= poor_count < len(truth.repetitions) / 2


@pytest.mark.slow
@pytest.mark.parametrize("exercise", STEP_EXERCISES)
@pytest.mark.parametrize("seed", range(12))
def test_the_body_keeps_its_segment_lengths_stays_in_view_and_never_slides(exercise, seed):
    scene = build_varied_scene(exercise, seed)
    motion, body = scene.actors[0].motion, scene.truth.body
    assert (scene.project_landmarks() > 0).all()
    assert (scene.project_landmarks() < (1280, 720)).all()
    floor = motion[0, get_landmark("left", "heel"), 1]
    for side in SIDES:
        leg = motion[:, [get_landmark(side, name) for name in ("hip", "knee", "ankle")]]
        assert np.abs(np.linalg.norm(np.diff(leg, axis=1), axis=-1) - body.leg_m / 2).max() < 0.002
        for name in ("heel", "foot_index"):
            point = motion[:, get_landmark(side, name)]
            down = point[:, 1] < floor + 1e-6
            assert point[:, 1].min() > floor - 1e-6
            assert np.abs(np.diff(point, axis=0))[down[:-1] & down[1:]].max() < 0.001


@pytest.mark.slow
@pytest.mark.parametrize("exercise", STEP_EXERCISES)
@pytest.mark.parametrize("seed", range(12))
def test_alternation_never_depends_on_an_ambiguous_step(exercise, seed):
    for before, step in pairwise(build_varied_scene(exercise, seed).truth.repetitions):
        assert step.start >= before.end
        if step.fault is Fault.SAME_LEG:
            assert before.success
            assert step.side == before.side
            assert step.end - before.end < 4.8
        elif step.start - before.end < 5.3:
            assert before.fault in (None, Fault.SAME_LEG, Fault.LEAN_BACK, Fault.FREEZING)
            assert step.side != before.side


@pytest.mark.parametrize("exercise", STEP_EXERCISES)
@pytest.mark.parametrize("seed", range(6))
def test_the_step_labeller_finds_the_scripted_good_steps(exercise, seed):
    scene = build_patient_scene(exercise, seed, Options(fault_rate=0))
    truth = scene.truth
    labeller = StepLabeller(scene.actors[0].motion, truth.body, truth.camera)
    labelled, _ = labeller.label_steps(STEP_ROUTINES[exercise].must_close)
    assert [(r.side, r.success) for r in labelled] == [(r.side, True) for r in truth.repetitions]
    assert [r.end for r in labelled] == pytest.approx([r.end for r in truth.repetitions], abs=0.12)


def test_a_tango_step_ends_as_the_closing_foot_comes_to_rest():
    scene = build_patient_scene(TANGO, 1, Options(fault_rate=0))
    for step in scene.truth.repetitions:
        closing = get_landmark("left" if step.side == "right" else "right", "ankle")
        foot = scene.actors[0].motion[round(step.end * 30) - 6 :, closing]
        assert np.linalg.norm(foot[15] - foot[6]) < 0.004 < np.linalg.norm(foot[6] - foot[0]) / 4


def measure_step(scene, step):
    motion, leg_m = get_step_motion(scene, step), scene.truth.body.leg_m
    left, right = (motion[:, get_landmark(side, "ankle")] for side in SIDES)
    x, _, z = (compute_midpoint(motion, "ankle")[-1] - compute_midpoint(motion, "ankle")[0]) / leg_m
    trunk = compute_midpoint(motion, "shoulder") - compute_midpoint(motion, "hip")
    speeds = np.linalg.norm(np.diff([left, right], axis=1)[..., ::2], axis=-1) * 30
    return {
        "back_legs": -z,
        "deviation_deg": np.degrees(np.arctan2(abs(x), -z)),
        "open_legs": abs(left[-1, 2] - right[-1, 2]) / leg_m,
        "lean_back_deg": np.degrees(np.arctan2(-trunk[:, 2], trunk[:, 1])).max(),
        "swings": (np.diff(speeds > 0.25, axis=1, prepend=False) & (speeds > 0.25)).sum(),
        "seconds": step.end - step.start,
    }


FAULT_PREDICATES = {
    Fault.SHUFFLE: lambda m: m["swings"] >= 4,
    Fault.SIDEWAYS: lambda m: 39 < m["deviation_deg"] < 91 and abs(m["back_legs"]) < 0.6,
    Fault.SHORT: lambda m: 0.07 < m["back_legs"] < 0.19,
    Fault.NO_CLOSING: lambda m: m["open_legs"] > 0.16,
    Fault.REACH_AND_RETURN: lambda m: abs(m["back_legs"]) < 0.02,
    Fault.STUMBLE: lambda m: m["back_legs"] / m["seconds"] > 0.5,
    Fault.FORWARD: lambda m: m["back_legs"] < -0.3,
    Fault.FREEZING: lambda m: m["seconds"] > 2.5,
    Fault.LEAN_BACK: lambda m: m["lean_back_deg"] > 13,
}


@pytest.mark.parametrize("severity", [0, 1])
@pytest.mark.parametrize("fault", FAULT_PREDICATES)
def test_each_fault_shows_in_the_body_and_in_no_good_step(fault, severity):
    for seed in range(4):
        scene = build_patient_scene(
            TANGO, seed, Options(faults=[fault], severity=(severity, severity))
        )
        assert {step.fault for step in scene.truth.repetitions} == {None, fault}
        for step in scene.truth.repetitions:
            assert FAULT_PREDICATES[fault](measure_step(scene, step)) == (not step.success)


def test_the_walk_back_to_the_start_is_no_repetition():
    scene = build_patient_scene(TANGO, 2, Options(seconds=40, fault_rate=0))
    walk = scene.truth.other_movement[0]
    assert abs(compute_midpoint(get_step_motion(scene, walk), "ankle")[-1, 2]) < 0.01
    assert not [r for r in scene.truth.repetitions if r.start < walk.end and r.end > walk.start]


def test_a_helpers_steps_are_not_the_patients():
    scene = build_patient_scene(options=Options(seconds=8, second_person="helper"))
    patient, helper = (
        np.ptp(compute_midpoint(actor.motion, "ankle")[:, 2]) for actor in scene.actors
    )
    assert scene.truth.repetitions == []
    assert patient == 0
    assert helper > 0.5


def test_steps_behind_a_screen_are_no_repetitions():
    scene = build_patient_scene(options=Options(seconds=8, occlusion="legs"))
    assert scene.truth.repetitions == []
    image = next(scene.render_frames())[1]
    shoes_and_knees = scene.project_landmarks()[0, 25:].astype(int)
    assert np.ptp(image[shoes_and_knees[:, 1], shoes_and_knees[:, 0]], axis=0).max() <= 4


def test_only_someone_crossing_in_front_hides_a_step():
    def count_occluded_steps(second_person):
        options = Options(seconds=12, fault_rate=0, second_person=second_person)
        scenes = [build_patient_scene(TANGO, seed, options) for seed in range(4)]
        return sum(bool(r.unscored) for scene in scenes for r in scene.truth.repetitions)

    assert count_occluded_steps("crosses-behind") == 0
    assert 2 <= count_occluded_steps("crosses-in-front") <= 8


def test_no_two_frames_of_a_still_patient_are_alike():
    images = [image for _, image in islice(build_patient_scene().render_frames(), 10)]
    assert all((a[:20] != b[:20]).mean() > 0.5 for a, b in pairwise(images))


def test_poor_light_darkens_and_blur_softens():
    plain, dim, blurred = (
        next(build_patient_scene(options=Options(seconds=1, **overrides)).render_frames())[
            1
        ].astype(int)
        for overrides in ({}, {"light": 0.3}, {"blur": 1})
    )
    assert dim.mean() < 0.4 * plain.mean()
    assert np.diff(blurred, axis=1).max() < np.diff(plain, axis=1).max() / 4


def test_an_exercise_or_fault_that_cannot_be_performed_is_refused():
    with pytest.raises(StimloopError, match="no simulated patient for the exercise 'juggling'"):
        build_patient_scene("juggling")
    with pytest.raises(StimloopError, match="cannot show the fault 'no-closing'"):
        build_patient_scene(WALK, options=Options(faults=["no-closing"]))
