"""Renders the ball task's player: live for the demo, or as a scene with ground truth."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from stimloop.simulator.anatomy import FPS, SIDES, Array, compute_midpoint
from stimloop.simulator.ball_player import BallPlayer
from stimloop.simulator.camera import Camera
from stimloop.simulator.figure_drawing import RgbImage
from stimloop.simulator.ground_truth import (
    Fault,
    GroundTruth,
    Repetition,
    build_unsupported_fault_error,
)
from stimloop.simulator.options import Options
from stimloop.simulator.person import Person
from stimloop.simulator.renderer import Renderer, place_camera
from stimloop.simulator.scene import Scene
from stimloop_core.errors import StimloopError
from stimloop_core.exercises.ball import Ball
from stimloop_core.exercises.exercise import Exercise
from stimloop_core.wire.landmarks import Landmark
from stimloop_core.wire.messages import PoseSample, Progress, Side, Tracking, Window
from stimloop_features.ball.game import BallGame

DEMO_OPTIONS = Options(impairment=0.55, yaw_deg=0)


class BallSimulation:
    """One player and one camera. The player is seated for even seeds and stands for odd ones.

    The player reacts to a local `BallGame`. It receives the same samples as the services' game, and
    so has the same state.
    """

    def __init__(self, exercise: Exercise, seed: int, options: Options) -> None:
        assert isinstance(exercise.repetition, Ball)
        self._exercise, self._rule = exercise, exercise.repetition
        person_rng, motion_rng, camera_rng, self._room_rng = np.random.default_rng(seed).spawn(4)
        self.person = Person.create_random(person_rng, options)
        self.weak_side: Side = self._rule.affected or SIDES[seed // 2 % 2]
        self.player = BallPlayer(
            self.person.kinematic_model,
            motion_rng,
            self.weak_side,
            options.impairment,
            seed % 2 == 0,
        )
        self._extent_poses, self._options = self.player.compute_extent_poses(), options
        self.camera = _place_upper_body_camera(self._extent_poses, options, camera_rng)
        self.player.camera_m = np.array(self.camera.position_m)
        self.seat = compute_midpoint(self._extent_poses[0], "hip") if seed % 2 == 0 else None
        self._game: tuple[int, BallGame] | None = None

    def process_sample(self, sample: PoseSample) -> list[Progress | Window]:
        if self._game is None or self._game[0] != sample.epoch:
            self._game = sample.epoch, BallGame(self._exercise, self._rule)
        messages = list(self._game[1].process(sample))
        for message in messages:
            if isinstance(message, Progress):
                self.player.react_to_progress(message)
        return messages

    def render_frames(self) -> Iterator[tuple[float, RgbImage]]:
        appearances = [(self.person.kinematic_model.body, self.person.clothes)]
        renderer = Renderer(
            self.camera, appearances, self._extent_poses, self._options, self._room_rng, self.seat
        )
        return ((t, renderer.render_image(t, [pose])) for t, pose in self.player.generate_poses())


def build_exact_sample(camera: Camera, t: float, pose: Array) -> PoseSample:
    """Return the sample that an error-free tracker would report for `pose`."""
    camera_points = camera.to_camera_space(pose)
    return PoseSample(
        station="simulator",
        session="simulator",
        epoch=0,
        seq=round(t * FPS),
        t=round(t, 4),
        tracking=Tracking.FEET_OUT_OF_VIEW,
        person=0,
        width=camera.width,
        height=camera.height,
        points=np.pad(camera.to_pixels(camera_points), ((0, 0), (0, 1))).tolist(),
        world=(camera_points - compute_midpoint(camera_points, "hip")).tolist(),
    )


class LivePlayer:
    """The demo's endless frame iterator. Capture passes each resulting sample to `watch`."""

    def __init__(self, exercise: Exercise, seed: int) -> None:
        simulation = BallSimulation(exercise, seed, DEMO_OPTIONS)
        self.watch, self._frames = simulation.process_sample, simulation.render_frames()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[float, RgbImage]:
        return next(self._frames)


def build_ball_scene(exercise: Exercise, seed: int, options: Options) -> Scene:
    """Build a scene whose ground truth is the game's outcome on the exact landmarks."""
    if options.faults:
        raise build_unsupported_fault_error(options.faults[0], ())
    if options.second_person or options.slow or options.small or options.tremor:
        raise StimloopError(
            "The ball task's player takes only an impairment, which weakens an arm."
        )
    simulation, motion, throws = BallSimulation(exercise, seed, options), [], []
    for t, pose in simulation.player.generate_poses():
        motion.append(pose)
        *windows, progress = simulation.process_sample(
            build_exact_sample(simulation.camera, t, pose)
        )
        throws += [
            _window_to_repetition(window) for window in windows if isinstance(window, Window)
        ]
        is_flying = isinstance(progress, Progress) and progress.phase == "flying"
        if t >= options.seconds and not is_flying and not (throws and t < throws[-1].end + 0.5):
            break
    truth = GroundTruth(
        exercise=exercise.name,
        seed=seed,
        frames=len(motion),
        repetitions=throws,
        other_movement=[],
        camera=simulation.camera,
        body=simulation.person.kinematic_model.body,
        options=options.model_dump(mode="json", exclude_defaults=True)
        | {"weak": simulation.weak_side},
    )
    return Scene(
        [simulation.person.create_actor(np.array(motion))], options, truth, simulation.seat
    )


def _window_to_repetition(window: Window) -> Repetition:
    is_missed = not window.void and not window.measures["completed"]
    return Repetition(
        start=window.start,
        end=window.end,
        side=window.side,
        fault=Fault.MISSED if is_missed else None,
        unscored=window.void,
        amplitude=window.measures.get("hand_travel"),
    )


def _place_upper_body_camera(
    extent_poses: Array, options: Options, rng: np.random.Generator
) -> Camera:
    """Return a camera at desk height, with the feet outside the image."""
    height_m, distance_m = rng.uniform((1.0, 1.6), (1.3, 2.2))
    placement = {
        "camera_height_m": options.camera_height_m or height_m,
        "distance_m": options.distance_m or distance_m,
    }
    return place_camera(
        extent_poses[:, : Landmark.LEFT_KNEE], options.model_copy(update=placement), rng
    )
