"""Analyzes many recordings into one table, joined with each person's metadata."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from stimloop.gait.analysis import ProgressCallback, analyze_export
from stimloop_capture.sensors.imu import ImuFormat
from stimloop_capture.sensors.imu_exports import Export
from stimloop_core.errors import StimloopError
from stimloop_core.tables import read_table, write_csv
from stimloop_core.tables.cells import normalize_column_name

Row = dict[str, object]
_SUFFIX_PATTERN = re.compile(r"\.(csv|tsv|txt|zip)(\.gz)?(?=$|/)", re.IGNORECASE)


class PeopleTable:
    """One row per recording: its `file`, an optional height, and any other columns."""

    def __init__(self, path: Path) -> None:
        self._path, table = path, read_table(path)
        if (file_column := table.find_column("file", "recording")) is None:
            raise StimloopError(f"{path} has no column `file`. Add one that names each recording.")
        other_columns = {
            column: table.parse_numbers(column)
            if table.is_numeric(column)
            else table.get_cells(column)
            for column in table.columns
            if column != file_column
        }
        self._rows: dict[str, Row] = {}
        for index, name in enumerate(table.get_cells(file_column)):
            if _normalize_name(name) in self._rows:
                raise StimloopError(f"{path} names {name!r} twice. Keep one row for it.")
            if name:
                self._rows[_normalize_name(name)] = {
                    column: cells[index] for column, cells in other_columns.items()
                }
        self._height_column = table.find_column("height_m", "height_cm", "height")
        if self._height_column:
            # Raises, with the line number, on a non-numeric height.
            table.parse_numbers(self._height_column)

    def get_row(self, name: str) -> Row:
        path = PurePosixPath(_normalize_name(name))
        for key in (path, *path.parents[:-1], path.name):
            if str(key) in self._rows:
                return self._rows[str(key)]
        raise StimloopError(f"{self._path} has no row for {name!r}. Add one.")

    def get_height_m(self, name: str) -> float | None:
        if self._height_column is None:
            return None
        height = self.get_row(name)[self._height_column]
        if not isinstance(height, float) or height != height:
            return None
        return height / 100 if normalize_column_name(self._height_column) == "height_cm" else height


def _normalize_name(name: str) -> str:
    return _SUFFIX_PATTERN.sub("", name.replace("\\", "/")).casefold()


def analyze_cohort(
    exports: Sequence[Export],
    height_m: float | None,
    people: PeopleTable | None,
    format: ImuFormat,
    progress: ProgressCallback,
) -> tuple[list[Row], dict[str, list[str]], dict[str, str]]:
    """Return the rows and notes of readable recordings, and the error of each unreadable one."""
    rows, notes, failures = [], {}, {}
    for index, export in enumerate(exports):
        progress(index, len(exports))
        try:
            metadata = people.get_row(export.name) if people else {}
            listed_height_m = people.get_height_m(export.name) if people else None
            gait = analyze_export(export, listed_height_m or height_m, format, None)
        except StimloopError as error:
            failures[export.name] = str(error)
            continue
        rows.append(build_table_row(gait.name, metadata, gait.flatten_measures()))
        notes[gait.name] = gait.notes
    return rows, notes, failures


def build_table_row(name: str, metadata: Row, measures: dict[str, float | None]) -> Row:
    renamed_metadata = {
        f"given {c}" if normalize_column_name(c) in measures else c: cell
        for c, cell in metadata.items()
    }
    metadata_cells = {
        column: None if cell != cell else cell for column, cell in renamed_metadata.items()
    }
    return {"file": name, **metadata_cells, **measures}


def write_rows(path: Path, rows: Sequence[Row], columns: Iterable[str] = ()) -> None:
    write_csv(path, list(rows[0] if rows else columns), (row.values() for row in rows))
