"""Writes the simulated sample streams that the replay tests and the model fixtures use."""

import gzip
from itertools import islice

import numpy as np
from stimloop_capture.pictures.frames import Frame

from stimloop.poses.stream import writing_poses
from stimloop.simulator.options import Options
from stimloop.simulator.patient import patient_scene
from stimloop.simulator.wearables import FOREARM, muscles, walk
from stimloop_capture.engines import open_engine
from stimloop_capture.tracker import Tracker
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.station.setup import Setup

ALTERNATING_FAULTS = {"opening_good": 1, "good_between": 1, "fault_rate": 1}
# Exercise name: (seed, scene options, frame stride). Scenes have 30 frames per second.
POSE_SCENES = {
    "tango-backward-step": (3, Options(seconds=36, fault_rate=1), 2),
    "backward-walk": (4, Options(seconds=20, **ALTERNATING_FAULTS), 2),
    "squat": (5, Options(seconds=13, **ALTERNATING_FAULTS), 2),
    "standing-balance": (6, Options(seconds=20, **ALTERNATING_FAULTS), 3),
    "ball-task": (2, Options(seconds=17, impairment=1), 2),
}
EMG_CHANNEL_COUNT = 4
EMG_SAMPLE_STRIDE = 2


def write_pose_stream(output_directory, exercise_name):
    """Renders a scene, runs the pose network on it, and writes a pose file."""
    seed, options, frame_stride = POSE_SCENES[exercise_name]
    setup = Setup(station="offline", session="offline", exercise=load_exercise(exercise_name))
    scene, tracker = patient_scene(exercise_name, seed, options), Tracker(setup, open_engine())
    path = output_directory / f"{exercise_name}.jsonl.gz"
    with writing_poses(path) as write_sample:
        for t, image in islice(scene.frames(), 0, None, frame_stride):
            write_sample(tracker.process(Frame(t, image)))
    write_gzip(path, gzip.decompress(path.read_bytes()))


def write_gzip(path, content):
    """Writes `content` with no file name or timestamp in the gzip header."""
    path.write_bytes(gzip.compress(content, mtime=0))


def write_gait_stream(path):
    """Writes three walking bouts: normal, short strides, and asymmetric."""
    bouts = [
        walk(12, 0.6, limp_s, lift_m, rest_s=1.5, seed=seed)
        for seed, (lift_m, limp_s) in enumerate([(0.04, 0.0), (0.015, 0.0), (0.04, 0.08)])
    ]
    rows = np.vstack([np.hstack([bout.acceleration, bout.rotation]) for bout in bouts])
    lines = ["time_s,acc_x,acc_y,acc_z,gyr_x,gyr_y,gyr_z"]
    for index, row in enumerate(rows):
        lines.append(",".join([f"{index / 100:.2f}", *(f"{value:.3f}" for value in row)]))
    write_gzip(path, "\n".join([*lines, ""]).encode())


def write_emg_stream(path, contractions, seed):
    """`contractions` holds (gesture, duration_s, force) tuples; a rest period surrounds each."""
    rng, rest = np.random.default_rng(seed), ("rest", 1.5, 1)
    segments = [rest, *(segment for active in contractions for segment in (active, rest))]
    lines = [",".join(["time_s", *FOREARM.channels[:EMG_CHANNEL_COUNT], "label"])]
    for gesture, duration_s, force in segments:
        samples = muscles(gesture, duration_s, rng, force)[::EMG_SAMPLE_STRIDE, :EMG_CHANNEL_COUNT]
        for row in samples.astype(int):
            t = (len(lines) - 1) * EMG_SAMPLE_STRIDE / FOREARM.rate_hz
            lines.append(",".join([f"{t:.3f}", *map(str, row), gesture]))
    write_gzip(path, "\n".join([*lines, ""]).encode())


def write_streams(output_directory):
    write_gait_stream(output_directory / "gait-strides.csv.gz")
    forces = [0.5, 0.6, 0.55, 0.65, 0.6, 0.9, 0.6, 1.2]
    efforts = [("effort", 1, force) for force in forces]
    write_emg_stream(output_directory / "strong-effort.csv.gz", efforts, seed=1)
    gestures = [("fist", 1.8, 1), ("open", 1.5, 1), ("fist", 0.6, 1), ("fist", 1.8, 1)]
    write_emg_stream(output_directory / "hold-gesture.csv.gz", gestures, seed=2)
    for exercise_name in POSE_SCENES:
        write_pose_stream(output_directory, exercise_name)
