"""Parses the label table, whose rows may refer to StreamPoseML annotation files."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from stimloop.poses.streamposeml import read_annotations
from stimloop.training.corpus import Label
from stimloop_core.errors import StimloopError
from stimloop_core.exercises.measures import FULL_MARKS, SCORES
from stimloop_core.tables import Table, normalize_label, read_table
from stimloop_core.wire.messages import Side

T = TypeVar("T")

_COLUMN_ALIASES = {
    "recording": ("file", "video", "filename"),
    "person": ("patient", "participant", "subject"),
    "start": ("start_s", "start_seconds", "start_time"),
    "end": ("end_s", "end_seconds", "end_time"),
    "quality": ("label", "verdict", "success", "good"),
    "side": ("leg",),
    "annotations": (),
}
_QUALITIES: dict[str, bool | None] = {
    **dict.fromkeys(("good", "success", "successful", "yes", "y", "true", "1"), True),
    **dict.fromkeys(("poor", "bad", "failure", "fail", "no", "n", "false", "0"), False),
    "unsure": None,
}
_SIDES: dict[str, Side | None] = {"left": "left", "l": "left", "right": "right", "r": "right"}
_ANNOTATED_SIDES: dict[str, Side] = {"left step": "left", "right step": "right"}
_ANNOTATED_QUALITIES = {"successful weight transfer": True, "failure weight transfer": False}
_TIMESTAMP_PATTERN = re.compile(r"(?:(\d{1,3}):)?(\d{1,3}):([0-5]\d(?:[.,]\d{1,6})?)")


@dataclass
class RecordingEntry:
    """The person and labels from all table rows of one recording."""

    name: str
    location: str
    person: str = ""
    labels: list[Label] = field(default_factory=list)


def read_labels(path: Path) -> tuple[list[RecordingEntry], tuple[str, ...]]:
    """The recordings in the order of their first rows, and the table reader's notes."""
    table = read_table(path)
    parser = _RowParser(table, path)
    entries: dict[str, RecordingEntry] = {}
    for row_index, name in enumerate(parser.cells["recording"]):
        if not name:
            raise StimloopError(
                f"{parser.format_location(row_index)} names no recording. Fill in every row's."
            )
        entry, person = (
            entries.setdefault(name, RecordingEntry(name, parser.format_location(row_index))),
            parser.people[row_index],
        )
        if person and entry.person not in ("", person):
            raise parser.build_error(
                row_index, "person", f"differs from {entry.person}, given earlier for {name}"
            )
        entry.person = entry.person or person
        entry.labels += parser.parse_labels(row_index)
    if not entries:
        raise StimloopError(f"{table.source} has no rows. Add one for each repetition.")
    for entry in entries.values():
        if not entry.person:
            raise StimloopError(f"{entry.location}: say which person is in {entry.name}.")
    return list(entries.values()), table.notes


class _RowParser:
    def __init__(self, table: Table, path: Path) -> None:
        self._table, self._path = table, path
        self._column_names = {
            key: table.find_column(key, *aliases) for key, aliases in _COLUMN_ALIASES.items()
        }
        required_keys = () if self._column_names["annotations"] else ("start", "end", "quality")
        for key in ("recording", "person", *required_keys):
            table.require_column(self._column_names[key] or key)
        self.cells = {
            key: table.get_cells(name) if name else [""] * len(table)
            for key, name in self._column_names.items()
        }
        self.people = table.get_labels(self._column_names["person"] or "")
        self._starts, self._ends = self._parse_seconds("start"), self._parse_seconds("end")
        self._scores = {
            name: table.parse_numbers(name) for name in SCORES if table.find_column(name)
        }

    def format_location(self, row_index: int) -> str:
        return f"{self._table.source}, line {self._table.lines[row_index]}"

    def build_error(self, row_index: int, key: str, problem: str) -> StimloopError:
        name = self._column_names[key] or key
        return self._table.build_cell_error(
            self._table.lines[row_index], name, self.cells[key][row_index], problem
        )

    def parse_labels(self, row_index: int) -> list[Label]:
        start, end, cells = self._starts[row_index], self._ends[row_index], self.cells
        if cells["annotations"][row_index]:
            if cells["start"][row_index] or cells["end"][row_index]:
                raise self.build_error(
                    row_index, "annotations", "has its own times. Leave start and end empty"
                )
            return read_annotation_labels(self._path.parent / cells["annotations"][row_index])
        if normalize_label(cells["quality"][row_index]) == "none":
            return []
        for key, value in (("start", start), ("end", end)):
            if math.isnan(value):
                raise self.build_error(row_index, key, "is no time. Give seconds, such as 12.5")
        if end <= start:
            raise self.build_error(row_index, "end", f"is not after the start, {start:g}")
        good = self._parse_choice(row_index, "quality", _QUALITIES, "good, poor, unsure or none")
        side = self._parse_choice(row_index, "side", _SIDES | {"": None}, "left, right or empty")
        return [
            Label(
                start,
                end,
                good,
                side,
                self._parse_scores(row_index),
                self.format_location(row_index),
            )
        ]

    def _parse_choice(self, row_index: int, key: str, choices: Mapping[str, T], expected: str) -> T:
        try:
            return choices[normalize_label(self.cells[key][row_index])]
        except KeyError:
            raise self.build_error(row_index, key, f"is not {expected}") from None

    def _parse_scores(self, row_index: int) -> dict[str, int]:
        scores = {
            name: row[row_index]
            for name, row in self._scores.items()
            if not math.isnan(row[row_index])
        }
        for name, score in scores.items():
            if score not in range(FULL_MARKS + 1):
                problem = f"is not a whole score from 0 to {FULL_MARKS}"
                raise self._table.build_cell_error(
                    self._table.lines[row_index], name, f"{score:g}", problem
                )
        return {name: int(score) for name, score in scores.items()}

    def _parse_seconds(self, key: str) -> list[float]:
        """Parse the column `key` as seconds, m:ss or h:mm:ss."""
        timestamps = [_TIMESTAMP_PATTERN.fullmatch(cell) for cell in self.cells[key]]
        numeric_rows = [
            row_index for row_index, timestamp in enumerate(timestamps) if not timestamp
        ]
        name = self._column_names[key]
        numbers = iter(
            self._table.select_rows(numeric_rows).parse_numbers(name)
            if name
            else [math.nan] * len(numeric_rows)
        )
        return [
            3600 * int(timestamp[1] or 0)
            + 60 * int(timestamp[2])
            + float(timestamp[3].replace(",", "."))
            if timestamp
            else next(numbers)
            for timestamp in timestamps
        ]


def read_annotation_labels(path: Path) -> list[Label]:
    """Merge each step's two annotations, side and weight transfer, which share one span."""
    spans: dict[tuple[float, float], list[tuple[int, str]]] = defaultdict(list)
    for number, entry in enumerate(read_annotations(path), 1):
        label_name = normalize_label(entry.label)
        if label_name not in _ANNOTATED_SIDES | _ANNOTATED_QUALITIES:
            raise StimloopError(
                f'{path}, annotation {number}: "{entry.label[:60]}" is not Left Step, Right Step, '
                "Successful Weight Transfer or Failure Weight Transfer."
            )
        if entry.end <= entry.start:
            raise StimloopError(f"{path}, annotation {number} does not end after it starts.")
        spans[entry.start, entry.end].append((number, label_name))
    labels = []
    for (start, end), entries in sorted(spans.items()):
        location = f"{path}, annotation {entries[0][0]}"
        qualities = {_ANNOTATED_QUALITIES[w] for _, w in entries if w in _ANNOTATED_QUALITIES}
        sides = {_ANNOTATED_SIDES[w] for _, w in entries if w in _ANNOTATED_SIDES}
        if len(qualities) > 1 or len(sides) > 1:
            raise StimloopError(f"{location} is contradicted by another with the same times.")
        good, side = next(iter(qualities), None), next(iter(sides), None)
        labels.append(Label(start, end, good, side, location=location))
    definite_labels = [label for label in labels if label.good is not None]
    # A side annotation that is slightly offset from its weight transfer is not a separate
    # repetition.
    return [
        label
        for label in labels
        if label.good is not None
        or not any(
            other.start < (label.start + label.end) / 2 < other.end for other in definite_labels
        )
    ]
