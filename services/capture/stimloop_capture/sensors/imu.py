"""Reads an inertial sensor's recording as blocks of samples in SI units."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stimloop_capture.sensors import imu_units
from stimloop_capture.sensors.column_names import normalize_name
from stimloop_capture.sensors.imu_columns import (
    ACCELERATION_UNITS,
    ROTATION_UNITS,
    Axes,
    find_sensor_axes,
    select_axes,
)
from stimloop_capture.sensors.imu_exports import Export, find_exports
from stimloop_capture.sensors.sample_clock import SECONDS_PER_UNIT, SampleClock, check_rate
from stimloop_capture.sensors.sample_file import Floats, SampleFile
from stimloop_core.errors import StimloopError

MAX_TIME_MISMATCH_S = 2.0  # One recording's sensors start and stop closer together than this.
MAX_INTERPOLATION_GAP_S = 0.25
# The sensor kind of columns named only x, y and z, by file role, in order of preference.
_DEFAULT_KIND_BY_ROLE = {
    "table": "acceleration",
    "total": "acceleration",
    "acceleration": "acceleration",
    "gravity": "gravity",
    "uncalibrated": "acceleration",
    "linear": "linear",
    "rotation": "rotation",
    "uncalibrated_rotation": "rotation",
}


class NoAccelerometerError(StimloopError):
    """The files have no accelerometer columns. A directory may contain such files."""


@dataclass(frozen=True)
class ImuFormat:
    """Units, rate and columns that the user specifies where a file does not state them."""

    acc_unit: str | None = None
    gyro_unit: str | None = None
    time_unit: str | None = None
    rate_hz: float | None = None
    columns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for flag, unit, valid_units in (
            ("--acc-unit", self.acc_unit, ACCELERATION_UNITS),
            ("--gyro-unit", self.gyro_unit, ROTATION_UNITS),
            ("--time-unit", self.time_unit, SECONDS_PER_UNIT),
        ):
            if unit is not None and unit not in valid_units:
                raise StimloopError(
                    f"{flag} must be one of {', '.join(valid_units)}, not {unit!r}."
                )
        if self.rate_hz is not None:
            check_rate(self.rate_hz, "--rate")
        if len(self.columns) not in (0, 3, 6) or len(set(self.columns)) < len(self.columns):
            raise StimloopError("--columns takes the accelerometer's X,Y,Z, then any gyroscope's.")


class ImuBlock(NamedTuple):
    """NaN stands where a reading is missing."""

    t: Floats
    acceleration_m_s2: Floats  # With gravity.
    rotation_rad_s: Floats | None


class _Stream:
    """Selected columns of one file. `t` and `values` are its first block, for unit inference."""

    def __init__(self, imu_format: ImuFormat, *sensors: Axes) -> None:
        self.file = sensors[0].file
        columns = [column for axes in sensors for column in axes.columns]
        self.clock = SampleClock(self.file, columns, imu_format.time_unit, imu_format.rate_hz)
        blocks = iter(self)
        first = next((block for block in blocks if np.nan_to_num(block[1][:, :3]).any()), None)
        if first is None:
            raise StimloopError(f"{self.file.path} holds no readings. Export it again.")
        self.t, self.values = first
        self._end = self.t[-1] if next(blocks, None) is None else np.inf

    def __iter__(self) -> Iterator[tuple[Floats, Floats]]:
        return self.clock.read_blocks()

    def overlaps_in_time(self, other: "_Stream") -> bool:
        tolerance_s = MAX_TIME_MISMATCH_S + 0.1 * (other.t[-1] - other.t[0])
        early, late = sorted((self, other), key=lambda stream: stream._end)
        return bool(
            abs(self.t[0] - other.t[0]) < tolerance_s and late.t[-1] < early._end + tolerance_s
        )


class _Interpolator:
    """Streams a second sensor's file, and interpolates it at the first sensor's times."""

    def __init__(self, stream: _Stream) -> None:
        self._blocks = iter(stream)
        self._t, self._values = next(self._blocks)

    def interpolate_at(self, t: Floats) -> Floats:
        values = np.full((len(t), 3), np.nan)
        while True:
            after = np.searchsorted(self._t, t).clip(1, len(self._t) - 1)
            is_covered = (t >= self._t[0]) & (t <= self._t[-1])
            is_covered &= self._t[after] - self._t[after - 1] <= MAX_INTERPOLATION_GAP_S
            for axis in range(3):
                values[is_covered, axis] = np.interp(t[is_covered], self._t, self._values[:, axis])
            if self._t[-1] >= t[-1] or (next_block := next(self._blocks, None)) is None:
                return values
            self._t = np.concatenate([self._t[-1:], next_block[0]])
            self._values = np.concatenate([self._values[-1:], next_block[1]])


class ImuRecording:
    """An iterable of `ImuBlock`. `notes` lists what was inferred or omitted."""

    def __init__(self, export: Export, imu_format: ImuFormat | None = None) -> None:
        self.name, self.notes = export.name, list[str]()
        self._format = imu_format = imu_format or ImuFormat()
        axes, gravity, rotation = find_sensors(export, imu_format)
        if rotation and all(map(rotation.file.is_column_empty, rotation.columns)):
            rotation = None
        same_file_axes = [rotation] if rotation and rotation.file is axes.file else []
        self._main = main = _Stream(imu_format, axes, *same_file_axes)
        path, first_values = axes.file.path, main.values[:, :3]
        self.notes += main.clock.notes

        self._gravity = _Stream(imu_format, gravity) if gravity else None
        if self._gravity:
            if not self._gravity.overlaps_in_time(main):
                raise StimloopError(
                    f"{self._gravity.file.path} is not from the same recording as {path}. "
                    "Put each recording in its own directory."
                )
            first_values = first_values + _Interpolator(self._gravity).interpolate_at(main.t)
        stated_unit = (
            imu_format.acc_unit or axes.unit or ("m/s2" if _is_sensor_logger_linear(axes) else None)
        )
        unit, self._missing_gravity = imu_units.infer_acceleration_unit(
            main.t, first_values, stated_unit, str(path)
        )
        self._scale = ACCELERATION_UNITS[unit] * (-1 if _is_inverted(export, axes, unit) else 1)
        if not stated_unit and not _is_sensor_logger(axes):
            self.notes.append(f"Acceleration is in {unit}, by the size of gravity.")
        if self._missing_gravity.any():
            self.notes.append(
                "Gravity was taken out of this recording, so the vertical is estimated from the "
                "movement and the results are less sure. Record acceleration with gravity."
            )
        self._rotation: _Stream | None = None
        self._rotation_scale: float | None = None
        if rotation:
            self._open_gyroscope(rotation, bool(same_file_axes), first_values * self._scale)

    def _open_gyroscope(self, axes: Axes, is_same_file: bool, acceleration_m_s2: Floats) -> None:
        try:
            stream = self._main if is_same_file else _Stream(self._format, axes)
        except StimloopError as error:
            self.notes.append(f"The gyroscope is left out. {error}")
            return
        unit = self._format.gyro_unit or axes.unit or ("rad/s" if _is_sensor_logger(axes) else None)
        first_values = (
            stream.values[:, 3:]
            if is_same_file
            else _Interpolator(stream).interpolate_at(self._main.t)
        )
        unit = unit or imu_units.infer_rotation_unit(first_values, acceleration_m_s2)
        if not stream.overlaps_in_time(self._main):
            self.notes.append(f"{axes.file.path.name} covers another time, and is left out.")
        elif unit not in ROTATION_UNITS:
            self.notes.append(
                "The gyroscope is left out, as its unit cannot be inferred. "
                "Give --gyro-unit rad/s or deg/s to have turns found."
            )
        else:
            self._rotation = None if is_same_file else stream
            self._rotation_scale = ROTATION_UNITS[unit]

    def __iter__(self) -> Iterator[ImuBlock]:
        gravity = _Interpolator(self._gravity) if self._gravity else None
        gyroscope = _Interpolator(self._rotation) if self._rotation else None
        for t, values in self._main:
            acceleration = values[:, :3] + (
                gravity.interpolate_at(t) if gravity else self._missing_gravity
            )
            rotation = None
            if self._rotation_scale:
                rotation = (
                    gyroscope.interpolate_at(t) if gyroscope else values[:, 3:]
                ) * self._rotation_scale
            yield ImuBlock(
                self._main.clock.subtract_origin(t), acceleration * self._scale, rotation
            )


def find_single_recording(paths: Sequence[Path], format: ImuFormat | None) -> Export:
    exports = find_recordings(paths, format)
    if len(exports) > 1:
        raise StimloopError(f"These files hold {len(exports)} recordings. Give one at a time.")
    return exports[0]


def find_recordings(paths: Sequence[Path], format: ImuFormat | None) -> list[Export]:
    """Return the recordings in `paths`, without tables such as lists, notes and settings."""
    exports = find_exports(paths)
    if len(exports) > 1:
        exports = [export for export in exports if _may_be_recording(export, paths, format)]
    if not exports:
        raise StimloopError(
            f"No accelerometer recording is in {', '.join(map(str, paths))}. Export one as CSV."
        )
    return exports


def _may_be_recording(export: Export, paths: Sequence[Path], format: ImuFormat | None) -> bool:
    try:
        find_sensors(export, format or ImuFormat())
    except NoAccelerometerError:
        return any(path in paths for path in export.files.values())
    except StimloopError:
        pass  # A damaged recording is reported when it is read, not dropped here.
    return True


def _collect_sensor_axes(export: Export, imu_format: ImuFormat) -> dict[str, list[Axes]]:
    axes_by_kind: dict[str, list[Axes]] = defaultdict(list)
    for role, default_kind in _DEFAULT_KIND_BY_ROLE.items():
        if role not in export.files or (axes_by_kind["acceleration"] and role == "linear"):
            continue
        try:
            file = SampleFile(export.files[role])
        except StimloopError:
            if axes_by_kind[
                "acceleration"
            ]:  # Apps leave an empty file for a sensor that the phone lacks.
                continue
            raise
        if imu_format.columns and not axes_by_kind["acceleration"]:
            axes_by_kind["acceleration"].append(select_axes(file, imu_format.columns[:3]))
            axes_by_kind["rotation"] += (
                [select_axes(file, imu_format.columns[3:])] if imu_format.columns[3:] else []
            )
            continue
        for kind, axes in find_sensor_axes(file, default_kind).items():
            calibrated = role == "acceleration" and _is_sensor_logger(axes)
            axes_by_kind["linear" if calibrated and "gravity" in export.files else kind].append(
                axes
            )
    return axes_by_kind


def find_sensors(export: Export, imu_format: ImuFormat) -> tuple[Axes, Axes | None, Axes | None]:
    """Return the axes of the best accelerometer, the gravity to add, and the gyroscope."""
    axes_by_kind = _collect_sensor_axes(export, imu_format)
    rotation = next(iter(axes_by_kind["rotation"]), None)
    # Sensor Logger's own Accelerometer.csv has no gravity, so any other of its files is better.
    with_gravity = sorted(axes_by_kind["acceleration"], key=_is_sensor_logger_linear)
    if with_gravity:
        return with_gravity[0], None, rotation
    if axes_by_kind["linear"]:
        return axes_by_kind["linear"][0], next(iter(axes_by_kind["gravity"]), None), rotation
    raise NoAccelerometerError(
        f"{next(iter(export.files.values()))} has no accelerometer columns. Give the "
        "accelerometer's file, name them acc_x, acc_y and acc_z, or give --columns X,Y,Z."
    )


def _is_sensor_logger(axes: Axes) -> bool:
    return "seconds_elapsed" in map(normalize_name, axes.file.columns)


def _is_sensor_logger_linear(axes: Axes) -> bool:
    return _is_sensor_logger(axes) and axes.file.path.name.lower() == "accelerometer.csv"


def _is_inverted(export: Export, axes: Axes, unit: str) -> bool:
    """An iPhone reads gravity downwards. Left as it is, that would swap left and right."""
    if not _is_sensor_logger(axes):
        return False
    if "metadata" not in export.files:
        return unit == "g"  # Only an iPhone's files are in g.
    file = SampleFile(export.files["metadata"])
    metadata = dict(zip(file.columns, next(iter(file.first_rows), []), strict=False))
    return metadata.get("platform") == "ios" and metadata.get("standardisation") != "true"
