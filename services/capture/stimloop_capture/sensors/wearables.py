"""The table of per-sensor capture code: file reading, unit conversion and activity."""

import math
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import numpy as np

from stimloop_capture.sensors.blocks import Block
from stimloop_capture.sensors.emg import EmgFile
from stimloop_capture.sensors.imu import ImuFormat, ImuRecording, find_single_recording
from stimloop_capture.sensors.imu_columns import ACCELERATION_UNITS, ROTATION_UNITS
from stimloop_core.errors import StimloopError, validate_user_input
from stimloop_core.exercises.sensor_types import Sensor
from stimloop_core.models.emg import MAX_CHANNELS, WINDOW_S, Montage
from stimloop_core.station.setup import SampleFormat, Setup
from stimloop_core.tables import normalize_column_name
from stimloop_core.wire.sensors import IMU_CHANNELS

STANDING_M_S2 = 0.15
"""How much the trunk of someone standing still may sway and tremble."""
_IMU_DECIMALS = 6  # Far under any sensor's noise. A change of unit would otherwise leave 17 digits.
_REST_HISTORY_BLOCKS, _REST_PERCENTILE = 600, 10


class WearableHandler(Protocol):
    """An instance holds the state of one session's stream."""

    activity_window_s: float

    @staticmethod
    def read_file(
        path: Path, sample_format: SampleFormat, montage: Montage | None
    ) -> Iterator[Block]: ...

    @staticmethod
    def convert_live_block(block: Block, sample_format: SampleFormat) -> Block:
        """Validate the channel count, and convert to the units that are published."""

    def align_channels(self, block: Block, setup: Setup) -> Block:
        """Return `block` with the channel order that `setup` expects, or raise `StimloopError`."""

    def measure_activity(self, recent: Block) -> float | None:
        """Return the activity of the last `activity_window_s`, relative to that at rest."""

    def reset_baseline(self) -> None: ...


def build_imu_block(block: Block) -> Block:
    """Return `block`, already in m/s² and rad/s, rounded and with the IMU channel names."""
    with np.errstate(over="ignore", invalid="ignore"):
        values = block.values.round(_IMU_DECIMALS)
    return block._replace(values=values, channels=IMU_CHANNELS[: values.shape[1]])


class ImuHandler:
    activity_window_s = 0.5  # About one step.

    @staticmethod
    def read_file(
        path: Path, sample_format: SampleFormat, montage: Montage | None
    ) -> Iterator[Block]:
        imu_format = ImuFormat(
            sample_format.acc_unit,
            sample_format.gyro_unit,
            sample_format.time_unit,
            sample_format.rate_hz,
            tuple(sample_format.channels),
        )
        recording = ImuRecording(find_single_recording([path], imu_format), imu_format)
        for t, acceleration, rotation in recording:
            values = acceleration if rotation is None else np.hstack([acceleration, rotation])
            yield build_imu_block(Block(t, values, sample_format.rate_hz or 0.0))

    @staticmethod
    def convert_live_block(block: Block, sample_format: SampleFormat) -> Block:
        width = block.values.shape[1]
        if width not in (3, 6):
            raise StimloopError(
                f"The sensor sends {width} values, and gait needs the accelerometer's x, y and z, "
                "then any gyroscope's. Choose them with --channels, or give --time-unit if one is "
                "the time."
            )
        scales = [ACCELERATION_UNITS[sample_format.acc_unit or "m/s2"]] * 3
        if (
            width == 6 and sample_format.gyro_unit
        ):  # Its unit is never guessed, and only turns need it.
            scales += [ROTATION_UNITS[sample_format.gyro_unit]] * 3
        with np.errstate(over="ignore"):
            return build_imu_block(block._replace(values=block.values[:, : len(scales)] * scales))

    def align_channels(self, block: Block, setup: Setup) -> Block:
        return block

    def measure_activity(self, recent: Block) -> float | None:
        acceleration = recent.values[np.isfinite(recent.values[:, :3]).all(axis=1), :3]
        if len(acceleration) < 2:
            return None
        return round(math.sqrt(acceleration.var(axis=0).sum()) / STANDING_M_S2, 2)

    def reset_baseline(self) -> None:
        """The baseline is the constant `STANDING_M_S2`."""


class EmgHandler:
    activity_window_s = WINDOW_S

    def __init__(self) -> None:
        self._levels: deque[float] = deque(maxlen=_REST_HISTORY_BLOCKS)
        self._validated_layout: tuple[object, ...] = ()

    @staticmethod
    def read_file(
        path: Path, sample_format: SampleFormat, montage: Montage | None
    ) -> Iterator[Block]:
        file = EmgFile(
            path,
            rate_hz=sample_format.rate_hz,
            time_unit=sample_format.time_unit,
            channels=sample_format.channels or None,
            expected=montage,
        )
        for t, samples, _ in file.blocks():
            yield Block(t, samples, file.rate_hz, tuple(file.channels))

    @staticmethod
    def convert_live_block(block: Block, sample_format: SampleFormat) -> Block:
        if (width := block.values.shape[1]) > MAX_CHANNELS:
            raise StimloopError(
                f"The sensor has {width} channels. Choose up to {MAX_CHANNELS} with --channels."
            )
        return block

    def align_channels(self, block: Block, setup: Setup) -> Block:
        width = block.values.shape[1]
        expected = setup.decoder.montage.channels if setup.decoder else []
        numbered = [f"ch{number + 1}" for number in range(width)]
        names = list(block.channels or (expected if len(expected) == width else numbered))
        if expected and names != expected:
            keys, expected_keys = (
                [*map(normalize_column_name, names)],
                [*map(normalize_column_name, expected)],
            )
            if sorted(keys) == sorted(expected_keys):
                order = [keys.index(key) for key in expected_keys]
                block, names = block._replace(values=block.values[:, order]), expected
        if self._validated_layout != (layout := (setup.epoch, names, block.rate_hz)):
            validate_user_input(Montage, channels=names, rate_hz=block.rate_hz)
            if setup.decoder:
                setup.decoder.montage.require_compatible(names, block.rate_hz, "the sensor")
            self._validated_layout = layout
        return block._replace(channels=tuple(names))

    def measure_activity(self, recent: Block) -> float | None:
        # Differences, so that an electrode's drifting offset is no activity.
        changes = recent.values[1:] - recent.values[:-1]
        changes = changes[np.isfinite(changes)]
        if recent.t[-1] - recent.t[0] < WINDOW_S / 2 or not changes.any():
            return None
        self._levels.append(level := math.sqrt(changes @ changes / len(changes)))
        rest = sorted(self._levels)[len(self._levels) * _REST_PERCENTILE // 100]
        return round(level / rest, 2) if rest else None

    def reset_baseline(self) -> None:
        self._levels.clear()


WEARABLES: dict[Sensor, type[WearableHandler]] = {"imu": ImuHandler, "emg": EmgHandler}
