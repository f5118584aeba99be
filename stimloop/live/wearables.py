"""Applies the options of a wearable sensor to a session's setup."""

from dataclasses import dataclass, replace
from pathlib import Path

from stimloop_core.errors import StimloopError, validate_user_input
from stimloop_core.exercises.sensor_kinds import Gestures
from stimloop_core.models.emg import EmgModel
from stimloop_core.station.setup import DISTANCE_RANGE_M, HEIGHT_RANGE_M, SampleFormat, Setup
from stimloop_core.tables import normalize_label

_TABLE_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")


@dataclass(frozen=True)
class Wearable:
    """The user's options for a sensor and its wearer. None means that an option was omitted."""

    height_m: float | None = None
    gesture: str | None = None
    """The target gesture, which overrides the exercise's."""
    rate_hz: float | None = None
    time_unit: str | None = None
    acc_unit: str | None = None
    gyro_unit: str | None = None
    channels: str | None = None
    """Comma-separated channel names or numbers."""
    baud: int | None = None

    @property
    def has_sensor_options(self) -> bool:
        return replace(self, height_m=None) != Wearable()

    def build_sample_format(self) -> SampleFormat:
        values = {name: getattr(self, name) for name in SampleFormat.model_fields}
        return validate_user_input(SampleFormat, **values)


def with_lengths(setup: Setup, height_m: float | None, distance_m: float | None = None) -> Setup:
    """Return `setup` with the patient's height and the camera's distance, once validated."""
    for name, metres, (minimum, maximum), example in (
        ("height", height_m, HEIGHT_RANGE_M, 1.72),
        ("distance", distance_m, DISTANCE_RANGE_M, 2.5),
    ):
        if metres is not None and not minimum <= metres <= maximum:
            raise StimloopError(
                f"A {name} of {metres:g} m cannot be: give metres, as in {example}."
            )
    return setup.model_copy(update={"height_m": height_m, "distance_m": distance_m})


def apply_wearable_options(setup: Setup, wearable: Wearable, model: Path | None) -> Setup:
    """Return `setup` with `wearable` applied. Raise if it conflicts with the source or exercise.

    `model` is loaded only as an EMG decoder. The caller loads a camera exercise's model.
    """
    exercise, source = setup.exercise, setup.source
    assert source
    if exercise.sensor:
        source = source.model_copy(update={"format": wearable.build_sample_format()})
    setup = with_lengths(setup.model_copy(update={"source": source}), wearable.height_m)
    if reason := setup.get_source_error():
        raise StimloopError(reason)
    if not exercise.sensor:
        is_table = source.capabilities.is_recording and source.location.lower().endswith(
            _TABLE_SUFFIXES
        )
        if is_table or wearable.has_sensor_options:
            raise StimloopError(
                f"{exercise.name} is an exercise for a camera. For a wearable sensor, give "
                "--exercise gait-strides, hold-gesture or strong-effort."
            )
        return setup
    if exercise.kind.needs_decoder:
        return _attach_decoder(setup, wearable.gesture, model)
    if model or wearable.gesture:
        raise StimloopError(f"{exercise.name} takes neither --model nor --gesture.")
    return setup


def _attach_decoder(setup: Setup, gesture: str | None, model: Path | None) -> Setup:
    rule = setup.exercise.repetition
    assert setup.source
    assert isinstance(rule, Gestures)
    target = gesture or rule.gesture
    decoder = EmgModel.load(model) if model else None
    if decoder is None and setup.source.capabilities.is_simulated:
        from stimloop.simulator.wearables import train_simulated_decoder

        decoder = train_simulated_decoder(rule.with_target(target))
    if decoder is None and setup.source.capabilities.is_recording:
        raise StimloopError("A recording of gestures needs --model, from `stimloop emg train`.")
    if decoder and normalize_label(target) not in map(normalize_label, decoder.gestures):
        raise StimloopError(
            f'The model has no gesture "{target}". Choose one with --gesture: '
            f"{', '.join(decoder.gestures)}."
        )
    exercise = setup.exercise.model_copy(update={"repetition": rule.with_target(target)})
    return setup.model_copy(update={"exercise": exercise, "decoder": decoder})
