"""A synthetic corpus of stick figures, labelled by rules that differ from the rubric's."""

import random
from functools import cache

from harness.features.figure import HEADER, OPPOSITE_SIDE, TANGO, Camera, Figure
from stimloop.poses.stream import open_pose_writer
from stimloop.training.corpus import Corpus, Label, LabelledRecording
from stimloop.training.experiments import train_judge
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.station.setup import Setup
from stimloop_core.tables import write_csv

SETUP = Setup(**HEADER, exercise=load_exercise(TANGO))
STEP_KINDS = {
    "normal": (True, {}),
    "small": (True, {"back_m": 0.17}),  # Fails the rubric, but is labelled good.
    "slow": (False, {"seconds": 2.8}),  # Passes the rubric, but is labelled poor.
    "sideways": (False, {"back_m": 0.15, "out_m": 0.4}),
}
DEFAULT_STEP_KINDS = ("normal", "slow", "small", "slow", "normal", "sideways", "small")


@cache
def make_recording(seed, kinds=DEFAULT_STEP_KINDS):
    rng, figure, labels, side = random.Random(seed), Figure(), [], "left"
    for kind in kinds:
        good, overrides = STEP_KINDS[kind]
        start = figure.now
        figure.add_step(
            side,
            **{"back_m": rng.uniform(0.35, 0.45), "seconds": rng.uniform(1.2, 1.5)} | overrides,
        )
        labels.append(Label(start, figure.ends[-1], good, side))
        side = OPPOSITE_SIDE[side]
    height_m, distance_m = rng.uniform(1.1, 1.4), rng.uniform(2.3, 2.8)
    camera = Camera(height_m, distance_m, fps=15, size=(720, 1280), noise_m=0.002)
    samples = figure.generate_samples(camera, seed)
    return LabelledRecording(f"p{seed}.jsonl", f"P{seed}", lambda: samples, labels)


def make_corpus(person_count=5):
    return Corpus("The clinic", [make_recording(seed) for seed in range(person_count)])


@cache
def train_cached(recipe):
    return train_judge(make_corpus(), SETUP, recipe)


def write_corpus(directory, recordings):
    rows = []
    for recording in recordings:
        with open_pose_writer(directory / recording.name) as write_sample:
            for sample in recording.samples():
                write_sample(sample)
        for label in recording.labels:
            times = f"{label.start:.2f}", f"{label.end:.2f}"
            quality = "good" if label.good else "poor"
            rows.append([recording.name, recording.person, *times, quality, label.side])
    write_csv(
        directory / "labels.csv", ("recording", "person", "start", "end", "quality", "side"), rows
    )
    return directory
