"""Maps the columns of a landmark table to landmarks, by their names or by their count."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from stimloop_core.tables import normalize_column_name
from stimloop_core.wire.landmarks import Landmark

MIN_COLUMN_COUNT = 2 * len(Landmark)
_FIELD_BY_TOKEN = {"x": "x", "y": "y", "z": "z"} | dict.fromkeys(
    ("v", "vis", "visibility"), "visibility"
)
_FILLER_TOKENS = {"pose", "poselandmark", "landmark", "landmarks", "lm", "keypoint", "kp", "point"}
_INDEX_BY_NAME = {landmark.name.lower().replace("_", ""): int(landmark) for landmark in Landmark}
_METADATA_NAME = re.compile(r"time|frame|width|height|^(t|ts|ms|sec|seconds)(_|$)")


@dataclass(frozen=True)
class LandmarkColumns:
    fields: dict[str, list[int]]
    """The column index of each landmark, for `x`, `y` and optionally `z` and `visibility`."""
    metadata: dict[int, str]
    """Normalized names, by index, of the columns that may hold a time, frame number or image
    size. A name is empty if the table has no header."""


def map_unnamed_columns(column_count: int) -> LandmarkColumns:
    """Expect up to two metadata columns, then x, y, z, visibility and presence per landmark.

    Trailing fields may be absent. Raise ValueError if `column_count` fits no such layout.
    """
    field_count, metadata_count = divmod(column_count, len(Landmark))
    if not 2 <= field_count <= 5 or metadata_count > 2:
        raise ValueError(f"its {column_count} columns have no names")
    names = ("x", "y", "z", "visibility")[:field_count]
    return LandmarkColumns(
        {
            name: list(range(metadata_count + offset, column_count, field_count))
            for offset, name in enumerate(names)
        },
        dict.fromkeys(range(metadata_count), ""),
    )


def map_named_columns(names: Sequence[str]) -> LandmarkColumns:
    """Accept names such as `LEFT_HIP_x`, `x23` and `landmark_23_x`, numbered from 0 or from 1.

    Raise ValueError if a landmark's column is missing or duplicated.
    """
    keys = [normalize_column_name(name) for name in names]
    parsed = {index: result for index, key in enumerate(keys) if (result := _parse_name(key))}
    first_number = int(all(label != "0" for _, label in parsed.values()))
    columns: dict[str, dict[int, int]] = {"x": {}, "y": {}}
    for index, (field, label) in parsed.items():
        landmark = int(label) - first_number if label.isdigit() else _INDEX_BY_NAME[label]
        if landmark >= len(Landmark):
            raise ValueError(f"column {names[index][:40]!r} is not one of 33 pose landmarks")
        if columns.setdefault(field, {}).setdefault(landmark, index) != index:
            raise ValueError(f"column {names[index][:40]!r} duplicates an earlier column")
    for field, indices in columns.items():
        if missing := [landmark for landmark in Landmark if landmark not in indices]:
            raise ValueError(f"it has no column for the {field} of {missing[0].name.lower()}")
    return LandmarkColumns(
        {field: [indices[landmark] for landmark in Landmark] for field, indices in columns.items()},
        {index: key for index, key in enumerate(keys) if _METADATA_NAME.search(key)},
    )


def _parse_name(key: str) -> tuple[str, str] | None:
    """Return the field and the landmark's name or number, or None for any other column."""
    tokens = re.findall(r"[^\W\d_]+|[0-9]{1,3}", key)
    fields = [_FIELD_BY_TOKEN[token] for token in tokens if token in _FIELD_BY_TOKEN]
    label = "".join(t for t in tokens if t not in _FIELD_BY_TOKEN and t not in _FILLER_TOKENS)
    if len(fields) != 1:
        return None
    if re.fullmatch(r"[0-9]{1,3}", label):
        return fields[0], str(int(label))
    return (fields[0], label) if label in _INDEX_BY_NAME else None
