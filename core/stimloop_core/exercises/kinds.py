"""The registry of exercise kinds. Other code reads these declarations, never a kind's name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Union

from stimloop_core.exercises.arm import Reaches, TargetReaches
from stimloop_core.exercises.ball import Ball
from stimloop_core.exercises.camera_kinds import Excursions, Holds, Steps
from stimloop_core.exercises.measures import (
    BALL_MEASURES,
    EFFORT_MEASURES,
    EXCURSION_MEASURES,
    GESTURE_MEASURES,
    MEASURES,
    SIGNALS,
    STATISTICS,
    STEP_MEASURES,
    STRIDE_MEASURES,
    Quantity,
    format_suggestion,
    get_signal_unit,
)
from stimloop_core.exercises.schema import RepetitionRule
from stimloop_core.exercises.sensor_kinds import Efforts, Gestures, Strides
from stimloop_core.exercises.sensor_types import CAMERA, EMG, IMU, SensorType
from stimloop_core.exercises.timed_test import TimedTest


@dataclass(frozen=True, kw_only=True, eq=False)
class ExerciseKind:
    schema: type[RepetitionRule]
    """The `[repetition]` table of its exercise files."""
    sensor_type: SensorType
    measures: Mapping[str, Quantity] = field(default_factory=dict)
    """The measures that its detector computes in addition to the common `MEASURES`."""
    indicators: str | None = None
    """The `module:function` that computes its session indicators from an exercise and its
    verdicts. If None, the indicators are derived from the criteria."""
    needs_feet: bool = False
    """Whether an exercise file may not set `needs_feet = false`."""
    needs_height: bool = False
    """Whether its measures depend on `Setup.height_m`."""
    needs_decoder: bool = False
    """Whether the patient must calibrate `Setup.decoder` by following prompts."""
    needs_guard_criteria: bool = False
    """Whether only criteria reject an incomplete, poorly tracked or different movement."""
    is_game: bool = False
    """Whether the patient reacts to a generated scene, which levels and sessions configure."""
    is_slow: bool = False
    """Whether its measures tolerate a longer interval between pose inferences."""
    has_affected_side: bool = False
    """Whether its `affected` setting defaults to the patient's affected side."""
    is_trainable: bool = False
    """Whether `stimloop train` can fit a judge for it."""
    has_published_recipe: bool = False
    """Whether the training page offers the recipe `paper`."""
    has_fixed_duration: bool = False
    """Whether a timer ends the repetition, so that training must not stretch time."""
    is_assessment: bool = False
    """Whether it measures an outcome. Its sessions never stimulate, and are not therapy."""


KINDS = {
    "step": ExerciseKind(
        schema=Steps,
        sensor_type=CAMERA,
        measures=STEP_MEASURES,
        needs_feet=True,
        needs_guard_criteria=True,
        is_trainable=True,
        has_published_recipe=True,
    ),
    "excursion": ExerciseKind(
        schema=Excursions,
        sensor_type=CAMERA,
        measures=EXCURSION_MEASURES,
        needs_guard_criteria=True,
        is_slow=True,
        is_trainable=True,
    ),
    "hold": ExerciseKind(
        schema=Holds,
        sensor_type=CAMERA,
        needs_guard_criteria=True,
        is_slow=True,
        is_trainable=True,
        has_fixed_duration=True,
    ),
    "ball": ExerciseKind(
        schema=Ball,
        sensor_type=CAMERA,
        measures=BALL_MEASURES,
        indicators="stimloop_core.indicators.ball:compute_ball_indicators",
        is_game=True,
        has_affected_side=True,
    ),
    "timed": ExerciseKind(schema=TimedTest, sensor_type=CAMERA, is_assessment=True),
    "reach": ExerciseKind(schema=Reaches, sensor_type=CAMERA, needs_guard_criteria=True),
    "target": ExerciseKind(
        schema=TargetReaches, sensor_type=CAMERA, needs_guard_criteria=True, is_game=True
    ),
    "stride": ExerciseKind(
        schema=Strides,
        sensor_type=IMU,
        measures=STRIDE_MEASURES,
        indicators="stimloop_core.indicators.gait:compute_gait_indicators",
        needs_height=True,
    ),
    "gesture": ExerciseKind(
        schema=Gestures, sensor_type=EMG, measures=GESTURE_MEASURES, needs_decoder=True
    ),
    "effort": ExerciseKind(schema=Efforts, sensor_type=EMG, measures=EFFORT_MEASURES),
}
"""Keyed by the value of `repetition.kind`."""

if TYPE_CHECKING:  # mypy cannot evaluate a computed union.
    AnyRepetitionRule = RepetitionRule
else:
    AnyRepetitionRule = Union[*(kind.schema for kind in KINDS.values())]


@lru_cache(maxsize=1024)
def get_measure_unit(measure: str) -> str:
    """Return the unit of `measure`. Raise ValueError, with suggestions, if it is unknown."""
    signal, dot, statistic = measure.partition(".")
    if not dot:
        quantities = dict(MEASURES)
        for kind in KINDS.values():
            quantities |= kind.measures
        if measure not in quantities:
            if measure in SIGNALS:
                raise ValueError(f"{measure!r} is a signal; add a statistic, as in {measure}.max")
            raise ValueError(f"{measure!r} is no measure; {format_suggestion(measure, quantities)}")
        return quantities[measure].unit
    if statistic not in STATISTICS:
        raise ValueError(
            f"{statistic!r} is no statistic; {format_suggestion(statistic, STATISTICS)}"
        )
    return get_signal_unit(signal) + "/s" * (statistic == "speed")
