"""A simulated person: body, clothes, pace and reach."""

from dataclasses import dataclass

import numpy as np

from stimloop.simulator.anatomy import Array, Body
from stimloop.simulator.appearance import Clothes
from stimloop.simulator.kinematic_model import KinematicModel
from stimloop.simulator.options import Options
from stimloop.simulator.scene import Actor
from stimloop.simulator.step_motion import StepGenerator

STEP_DURATION_S, SLOW_STEP_DURATION_S = (1.3, 2.1), (2.5, 3.2)
"""From the first foot leaving to the second at rest. A walking step takes half as long."""
REACH_LEGS, SMALL_REACH_LEGS = (0.42, 0.64), (0.3, 0.37)


@dataclass(frozen=True)
class Person:
    kinematic_model: KinematicModel
    clothes: Clothes
    step_s: float
    reach_legs: float

    @classmethod
    def create_random(cls, rng: np.random.Generator, options: Options) -> "Person":
        return cls(
            KinematicModel.create_random(rng, Body.create_random(rng), options.tremor),
            Clothes.create_random(rng),
            rng.uniform(*(SLOW_STEP_DURATION_S if options.slow else STEP_DURATION_S)),
            rng.uniform(*(SMALL_REACH_LEGS if options.small else REACH_LEGS)),
        )

    def create_step_generator(self, rng: np.random.Generator) -> StepGenerator:
        return StepGenerator(self.kinematic_model, rng, self.step_s, self.reach_legs)

    def create_actor(self, motion: Array) -> Actor:
        return Actor(self.kinematic_model.body, self.clothes, motion)
