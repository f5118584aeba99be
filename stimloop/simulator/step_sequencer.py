"""Sequences a stepping exercise: the next leg, fault, rest and return to the start."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from stimloop.simulator.anatomy import SIDES, get_opposite_side
from stimloop.simulator.ground_truth import EITHER_LEG_AFTER_S, Fault, build_unsupported_fault_error
from stimloop.simulator.options import Options
from stimloop.simulator.step_motion import StepGenerator
from stimloop_core.wire.messages import Side

_ALTERNATION_RESET_S = EITHER_LEG_AFTER_S + 0.5
"""After this pause either leg may lead. The extra 0.5 s avoids a borderline case."""

_UNAMBIGUOUS_SIDE_FAULTS = (None, Fault.SAME_LEG, Fault.LEAN_BACK, Fault.FREEZING)
"""After any other fault, two observers could disagree on which leg led last."""


class StepSequencer:
    def __init__(
        self, exercise: str, options: Options, generator: StepGenerator, rng: np.random.Generator
    ) -> None:
        self.generator = generator
        self.options = options
        self.rng = rng
        self.side: Side = SIDES[rng.integers(2)]
        """The leg that should lead the next step."""
        self._routine = STEP_ROUTINES[exercise]
        self._faults = self._cycle_shuffled_faults()
        self._next_fault = next(self._faults, None)
        self._good_remaining = options.opening_good
        self._after_good = self._has_faulted = False
        # Keep even a slow patient's step interval at least 1 s under EITHER_LEG_AFTER_S.
        self._rest_s = min(rng.uniform(0.7, 1.3), EITHER_LEG_AFTER_S - 1 - generator.step_s)

    @property
    def remaining_floor_m(self) -> float:
        """The distance that is still available behind the patient."""
        return self.options.room_m - self.generator.back_m

    @property
    def next_fault_needs_prior_step(self) -> bool:
        """Whether the next fault cannot occur at the start position."""
        needs_prior_step = self._next_fault in (Fault.SAME_LEG, Fault.FORWARD)
        return needs_prior_step and self.options.fault_rate > 0

    def add_next_attempt(self) -> bool:
        """Add the next attempt and its rest. Return True if the patient returned to the start."""
        generator = self.generator
        fault = self._take_due_fault()
        if fault is None:
            step_count = self._routine.add_good_steps(self)
            self._good_remaining -= step_count
            self.side = get_opposite_side(self.side) if step_count % 2 else self.side
        else:
            self._add_faulty_step(fault)
        self._after_good = fault is None
        is_side_ambiguous = fault not in _UNAMBIGUOUS_SIDE_FAULTS
        reset_time = generator.now + _ALTERNATION_RESET_S
        generator.now += self._rest_s * self.rng.uniform(0.85, 1.2)
        needed_m = 1.1 * generator.reach_m * self._routine.min_steps
        returning = self.remaining_floor_m < needed_m or (
            is_side_ambiguous and generator.back_m > self.remaining_floor_m
        )
        if returning:
            generator.add_walk_to(0, 0)
            generator.now += 1.2
            self._after_good = False
        if returning or is_side_ambiguous:
            generator.now = max(generator.now, reset_time)
        return returning

    def _take_due_fault(self) -> Fault | None:
        fault = self._next_fault
        # The first fault comes as soon as it may, so that even a short scene has one.
        rate = self.options.fault_rate if self._has_faulted else np.ceil(self.options.fault_rate)
        if self._good_remaining > 0 or self.rng.random() >= rate:
            return None
        # Defer a fault that needs a preceding step or space in front of the patient.
        if fault is Fault.SAME_LEG and not self._after_good:
            return None
        if fault is Fault.FORWARD and self.generator.back_m < 1.1 * self.generator.reach_m:
            return None
        self._next_fault = next(self._faults, None)
        self._good_remaining, self._has_faulted = self.options.good_between, True
        return fault

    def _add_faulty_step(self, fault: Fault) -> None:
        side = get_opposite_side(self.side) if fault is Fault.SAME_LEG else self.side
        severity = round(self.rng.uniform(*self.options.severity), 2)
        self.generator.add_step(side, fault, severity)
        self.side = get_opposite_side(side)

    def _cycle_shuffled_faults(self) -> Iterator[Fault]:
        """Cycle through the faults in random order, so that a few patients cover them all."""
        requested = self.options.faults
        supported = self._routine.faults
        if unsupported := [fault for fault in requested or () if fault not in supported]:
            raise build_unsupported_fault_error(unsupported[0], supported)
        faults = [fault for fault in supported if requested is None or fault in requested]
        return cycle([faults[index] for index in self.rng.permutation(len(faults))])


@dataclass(frozen=True)
class StepRoutine:
    """How one exercise is performed."""

    add_good_steps: Callable[[StepSequencer], int]
    """Adds good repetitions from standing to standing, and returns their count."""
    faults: tuple[Fault, ...]
    min_steps: int
    must_close: bool


def _add_tango_step(sequencer: StepSequencer) -> int:
    sequencer.generator.add_step(sequencer.side)
    return 1


def _add_backward_walk(sequencer: StepSequencer) -> int:
    generator = sequencer.generator
    step_count = int(
        np.clip(sequencer.remaining_floor_m // generator.reach_m, 2, sequencer.rng.integers(3, 8))
    )
    if sequencer.next_fault_needs_prior_step:
        step_count = max(2, step_count - 3)
    generator.add_backward_walk(
        sequencer.side, step_count, sequencer.options.walking_step_s or 0.5 * generator.step_s
    )
    return step_count


_STEP_FAULTS = (
    *(Fault.SHUFFLE, Fault.SAME_LEG, Fault.SIDEWAYS, Fault.SHORT, Fault.NO_CLOSING),
    *(Fault.REACH_AND_RETURN, Fault.STUMBLE, Fault.FORWARD, Fault.FREEZING, Fault.LEAN_BACK),
)

STEP_ROUTINES = {
    "tango-backward-step": StepRoutine(_add_tango_step, _STEP_FAULTS, min_steps=1, must_close=True),
    "backward-walk": StepRoutine(
        _add_backward_walk,
        tuple(fault for fault in _STEP_FAULTS if fault is not Fault.NO_CLOSING),
        min_steps=2,
        must_close=False,
    ),
}
