"""Finds the accelerometer and gyroscope columns, and the units that their names state."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from stimloop_capture.sensors.column_names import has_word, normalize_name
from stimloop_capture.sensors.sample_file import SampleFile
from stimloop_core.errors import StimloopError

G_M_S2 = 9.80665
ACCELERATION_UNITS = {"m/s2": 1.0, "g": G_M_S2, "mg": G_M_S2 / 1000}
ROTATION_UNITS = {"rad/s": 1.0, "deg/s": math.pi / 180}
_UNIT_WORDS = {
    "m/s2": "m_?s(?:ec)?_?2|mps2|m_s_s|mss",
    "rad/s": "rads?|radians?|rps",
    "deg/s": "degs?|degrees?|dps",
    "mg": "mg|milli_?g",
    "g": "g$",
}
_AXES = ("x|forward|ap", "y|vertical|v", "z|lateral|ml")
_JOINED_AXIS = re.compile(r"(^|_)(a|acc|accel|acceleration|g|gyr|gyro|w|gf|m|mag)([xyz])(?=_|$)")
_KINDS = {
    "other": "m|mag[a-z]*|[uμ]t|vel|ori|orientation|quat[a-z]*|euler|angle|pos[a-z]*|bias|mean|std",
    "gravity": "grav|gravity",
    "linear": "linear|lin|free|user",
    "rotation": "gyro?|gyroscope|rotation|angular|w|^g",
    "acceleration": "a|acc|accel[a-z]*|gf",
}
_TRUNK_PATTERN = "trunk|back|lowerback|lumbar|l5|lb|chest|sternum|waist|pelvis|sacrum"


@dataclass(frozen=True)
class Axes:
    """The x, y and z columns of one sensor."""

    file: SampleFile
    columns: tuple[int, ...]
    unit: str | None


def find_sensor_axes(file: SampleFile, default_kind: str) -> dict[str, Axes]:
    """Return each sensor's axes by kind. Columns named only x, y and z are `default_kind`."""
    groups: dict[str, dict[int, int]] = defaultdict(dict)
    duplicates: dict[str, str] = {}
    for column, name in enumerate(file.columns):
        normalized_name = _JOINED_AXIS.sub(r"\1\2_\3", normalize_name(name))
        for axis, pattern in enumerate(_AXES):
            if has_word(pattern, normalized_name):
                group_name = re.sub(
                    f"(^|_)(?:{pattern})(?=_|$)", r"\1axis", normalized_name, count=1
                )
                if groups[group_name].setdefault(axis, column) != column:
                    duplicates[group_name] = name
                break
    kinds: dict[str, list[tuple[str, Axes]]] = defaultdict(list)
    for normalized_name, axes in groups.items():
        if len(axes) == 3:
            sensor = Axes(file, (axes[0], axes[1], axes[2]), _parse_unit(normalized_name))
            kind = _classify_sensor(normalized_name, sensor.unit, default_kind)
            if kind != "other" and normalized_name in duplicates:
                raise StimloopError(
                    f"{file.path} has two columns {duplicates[normalized_name]!r}. Rename one."
                )
            kinds[kind].append((normalized_name, sensor))
    return {
        kind: _select_trunk_sensor(file, candidates)
        for kind, candidates in kinds.items()
        if kind != "other"
    }


def select_axes(file: SampleFile, names: Sequence[str]) -> Axes:
    """Return the columns that `names` gives, by name or by number from 1."""
    index_by_name = {str(i + 1): i for i in range(len(file.columns))}
    index_by_name |= {normalize_name(name): i for i, name in enumerate(file.layout.columns)}
    if missing := [name for name in names if normalize_name(name) not in index_by_name]:
        raise StimloopError(f"{file.path} has no column {missing[0]!r}. Check --columns.")
    columns = tuple(index_by_name[normalize_name(name)] for name in names)
    return Axes(file, columns, _parse_unit(normalize_name(file.columns[columns[0]])))


def _parse_unit(normalized_name: str) -> str | None:
    return next(
        (unit for unit, pattern in _UNIT_WORDS.items() if has_word(pattern, normalized_name)), None
    )


def _classify_sensor(normalized_name: str, unit: str | None, default_kind: str) -> str:
    normalized_name = re.sub(f"_(?:{_UNIT_WORDS['m/s2']})(?=_|$)", "", normalized_name)
    for kind, pattern in _KINDS.items():
        if has_word(pattern, normalized_name):
            return kind
    if unit in ROTATION_UNITS:
        return "rotation"
    return default_kind if unit or normalized_name == "axis" else "other"


def _select_trunk_sensor(file: SampleFile, candidates: list[tuple[str, Axes]]) -> Axes:
    if len(candidates) > 1:
        candidates = [
            (normalized_name, axes)
            for normalized_name, axes in candidates
            if has_word(_TRUNK_PATTERN, normalized_name)
        ]
    if len(candidates) != 1:
        raise StimloopError(
            f"{file.path} holds several sensors. Name the trunk's columns with --columns X,Y,Z."
        )
    return candidates[0][1]
