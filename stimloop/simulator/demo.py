"""Generates the demo patient's endless frame stream."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stimloop.simulator import require_simulated_exercise
from stimloop.simulator.anatomy import FPS, Array
from stimloop.simulator.exercise_motion import EXERCISE_PROFILES, ExerciseGenerator
from stimloop.simulator.figure_drawing import RgbImage
from stimloop.simulator.ground_truth import Fault
from stimloop.simulator.kinematic_model import ControlCurves
from stimloop.simulator.options import Options
from stimloop.simulator.patient import place_exercise_camera
from stimloop.simulator.person import Person
from stimloop.simulator.renderer import Renderer
from stimloop.simulator.step_motion import StepGenerator
from stimloop.simulator.step_sequencer import StepSequencer
from stimloop_core.exercises.exercise import Exercise

DEMO_OPTIONS = Options(
    camera_height_m=1.3,
    distance_m=2.5,
    yaw_deg=0,
    room_m=2.4,
    faults=(Fault.SAME_LEG, Fault.SIDEWAYS, Fault.SHUFFLE, Fault.REACH_AND_RETURN),
    opening_good=4,
    good_between=4,
    severity=(0.9, 1.0),
    walking_step_s=2.4,
)
"""Good steps end at least 2.2 s apart, so that the dose limits withhold none of their pulses."""
_EXERCISE_OPTIONS = Options(yaw_deg=0, opening_good=4, good_between=4, severity=(0.9, 1))
_INITIAL_REST_S = 0.8


def create_demo_person(seed: int) -> Person:
    person = Person.create_random(np.random.default_rng(seed), DEMO_OPTIONS)
    return replace(person, step_s=1.8, reach_legs=0.54)


def generate_step_laps(
    exercise: str, person: Person, seed: int
) -> Iterator[tuple[StepGenerator, Array]]:
    """Yield the generator and the frame times of each trip from the start position and back."""
    rng = np.random.default_rng([seed, 1])
    sequencer = StepSequencer(exercise, DEMO_OPTIONS, person.create_step_generator(rng), rng)
    frame_index = 0
    while True:
        # A lap ends at rest where it began, so the next can start from fresh controls.
        generator = sequencer.generator = person.create_step_generator(rng)
        generator.now = frame_index / FPS + _INITIAL_REST_S
        while not sequencer.add_next_attempt():
            pass
        end_index = round((generator.now - _INITIAL_REST_S / 2) * FPS)
        yield generator, np.arange(frame_index, end_index) / FPS
        frame_index = end_index


def generate_exercise_cycles(
    exercise: str, person: Person, seed: int
) -> Iterator[tuple[StepGenerator, Array]]:
    """Yield the generator and the frame times of a balance or strength exercise, in batches of
    cycles.
    """
    generator = ExerciseGenerator(
        exercise, person.kinematic_model, np.random.default_rng([seed, 1]), _EXERCISE_OPTIONS
    )
    generator.now, frame_index = _INITIAL_REST_S, 0
    while True:
        generator.controls.compact_moves(frame_index / FPS)
        generator.attempts.clear()
        generator.other_movement.clear()
        generator.add_cycle()
        while generator.now < frame_index / FPS + 2 * _INITIAL_REST_S:
            generator.add_cycle()
        # The next cycle may begin to lean or shift weight shortly before its start time.
        end_index = round((generator.now - _INITIAL_REST_S / 2) * FPS)
        yield generator, np.arange(frame_index, end_index) / FPS
        frame_index = end_index


def generate_demo_frames(exercise: str, seed: int) -> Iterator[tuple[float, RgbImage]]:
    person = create_demo_person(seed)
    rng = np.random.default_rng([seed, 2])
    standing_pose = person.kinematic_model.compute_motion(ControlCurves(), np.zeros(1))
    corners = [(x, 0, z) for x in (-0.6, 0.6) for z in (0.1, -DEMO_OPTIONS.room_m - 0.6)]
    extent_poses = standing_pose + np.array(corners)[:, None]
    profile = EXERCISE_PROFILES.get(exercise)
    if profile:
        trial_generator = ExerciseGenerator(
            exercise, person.kinematic_model, rng, _EXERCISE_OPTIONS
        )
        trial_generator.add_cycle()
        extent_poses = person.kinematic_model.compute_motion(
            trial_generator.controls, np.arange(0, trial_generator.now, 0.2)
        )
    seat = profile.get_seat_position(extent_poses) if profile else None
    camera = place_exercise_camera(
        profile, extent_poses, _EXERCISE_OPTIONS if profile else DEMO_OPTIONS, rng
    )
    renderer = Renderer(
        camera,
        [(person.kinematic_model.body, person.clothes)],
        extent_poses,
        DEMO_OPTIONS,
        rng,
        seat,
    )
    for generator, times in (generate_exercise_cycles if profile else generate_step_laps)(
        exercise, person, seed
    ):
        # One second per chunk: computing a whole lap at once would delay a live frame.
        for chunk_times in np.array_split(times, len(times) // FPS):
            poses = person.kinematic_model.compute_motion(generator.controls, chunk_times)
            for t, pose in zip(chunk_times.tolist(), poses, strict=True):
                yield t, renderer.render_image(t, [pose])


def simulate_frames(exercise: Exercise, seed: int) -> Iterator[tuple[float, RgbImage]]:
    require_simulated_exercise(exercise.name)
    return generate_demo_frames(exercise.name, seed)
