from itertools import islice, pairwise

import numpy as np
import pytest

from stimloop.simulator import STEP_EXERCISES
from stimloop.simulator.demo import create_demo_person, generate_step_laps
from stimloop.simulator.kinds import simulate_source
from stimloop_core.errors import StimloopError
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.station.setup import Setup, Source


def build_setup(seed="0", name=STEP_EXERCISES[0]):
    exercise = load_exercise(STEP_EXERCISES[0]).model_copy(update={"name": name})
    source = Source(kind="simulator", location=seed)
    return Setup(station="a", session="b", source=source, exercise=exercise)


@pytest.mark.parametrize("exercise", STEP_EXERCISES)
@pytest.mark.parametrize("seed", range(4))
def test_the_demo_is_continuous_and_mostly_good_at_a_pace_that_can_be_stimulated(exercise, seed):
    person = create_demo_person(seed)
    laps = list(islice(generate_step_laps(exercise, person, seed), 8))
    times = np.concatenate([t for _, t in laps])
    assert times == pytest.approx(np.arange(len(times)) / 30)
    motions = [
        person.kinematic_model.compute_motion(generator.controls, t) for generator, t in laps
    ]
    assert all(np.abs(after[0] - before[-1]).max() < 0.003 for before, after in pairwise(motions))
    attempts = [attempt for generator, _ in laps for attempt in generator.attempts]
    good = [attempt for attempt in attempts if attempt.fault is None]
    assert attempts[0] is good[0]
    assert good[0].start < 1
    assert 0.75 < len(good) / len(attempts) < 1
    assert min(b.end - a.end for a, b in pairwise(good)) >= 2.2


def test_the_demo_yields_timestamped_images():
    frames = list(islice(simulate_source(build_setup()), 40))
    assert [t for t, _ in frames] == pytest.approx(np.arange(40) / 30)
    assert {(image.shape, image.dtype.name) for _, image in frames} == {((720, 1280, 3), "uint8")}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"name": "juggling"}, "no simulated patient"), ({"seed": "-1"}, "whole number")],
)
def test_the_demo_refuses_before_its_first_frame(overrides, message):
    with pytest.raises(StimloopError, match=message):
        simulate_source(build_setup(**overrides))
