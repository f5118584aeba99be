"""Reads a text table of samples, of any length, in blocks of numbers."""

import csv
import gzip
import io
import math
import re
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from stimloop_capture.sensors.timestamps import TimestampParser, is_timestamp
from stimloop_core.errors import StimloopError
from stimloop_core.tables.cells import is_missing, normalize_whitespace, parse_number
from stimloop_core.tables.delimited import MAX_LINE_CHARACTERS, detect_layout_from_lines
from stimloop_core.tables.layout import SAMPLE_ROWS

Floats = NDArray[np.float64]
FilePath = Path | zipfile.Path

BLOCK_ROWS, BLOCK_CHARACTERS = 50_000, 8_000_000
MAX_CHARACTERS = 10**10  # A fortnight at 100 Hz; an archive may unpack to any size.
# Not a spreadsheet's #N/A or #DIV/0!: to drop that row would move every later sample.
_COMMENT = re.compile(r"//|```|#(?!N/A\b|[A-Z/0]+[!?])")
_SWAPPED_MARKS = str.maketrans(",.", ".,")  # Beside decimal commas, 1.250 must not pass for 1.25.


class SampleFile:
    """Plain or gzipped, on disk or inside a zip. Opening it reads only the first lines."""

    def __init__(self, path: FilePath) -> None:
        self.path = path
        if path.name.lower().endswith((".xls", ".xlsx")):
            raise StimloopError(f"{path} is a workbook. Export it as CSV.")
        with closing(self._read_lines()) as lines:
            head = list(islice(lines, SAMPLE_ROWS))
        self.layout = detect_layout_from_lines(head, str(path))
        self.preamble = "".join(head[: self.layout.first_data_line - 1])
        units = dict(enumerate(self.layout.units))
        self.columns = [
            f"{name} {units.get(i, '')}".strip() for i, name in enumerate(self.layout.columns)
        ]
        body = (self._split_line(line) for line in head[self.layout.first_data_line - 1 :])
        self.first_rows = [row for row in body if any(row)]
        self.timestamp_columns = [
            column
            for column in range(len(self.columns))
            if any(map(is_timestamp, self.get_first_cells(column)[:3]))
        ]
        """The columns that hold dates or times of day as text."""
        self._first_block: tuple[Sequence[int], Floats] | None = None
        self._parsers = {column: TimestampParser() for column in self.timestamp_columns}

    def get_first_cells(self, column: int) -> list[str]:
        """Return the column's cells in `first_rows`, without the missing ones."""
        cells = (normalize_whitespace(row[column]) for row in self.first_rows if column < len(row))
        return [cell for cell in cells if not is_missing(cell)]

    def is_column_empty(self, column: int) -> bool:
        """Return whether the column has no value in the first block."""
        if self.get_first_cells(column):
            return False
        return all(np.isnan(block).all() for block in islice(self.read_blocks([column]), 1))

    def read_blocks(self, columns: Sequence[int]) -> Iterator[Floats]:
        """Yield blocks of `columns`: NaN for an empty cell, and seconds for a timestamp."""
        line = self.layout.first_data_line
        with closing(self._read_lines()) as lines:
            block: list[str] = []
            size = 0
            for text in islice(lines, line - 1, None):
                block.append(text)
                size += len(text)
                if len(block) == BLOCK_ROWS or size > BLOCK_CHARACTERS:
                    yield self._parse_block(block, columns, line)
                    block, size, line = [], 0, line + len(block)
            if block:
                yield self._parse_block(block, columns, line)

    def _parse_block(self, lines: list[str], columns: Sequence[int], first_line: int) -> Floats:
        """The first block is cached, because the clock and the units are also fitted to it."""
        if first_line != self.layout.first_data_line:
            return self._parse_lines(lines, columns, first_line)
        if self._first_block is None or self._first_block[0] != columns:
            self._first_block = columns, self._parse_lines(lines, columns, first_line)
        return self._first_block[1].copy()

    def _parse_lines(self, lines: list[str], columns: Sequence[int], first_line: int) -> Floats:
        separator, text = self.layout.separator, "".join(lines)
        is_rectangular = text.count(separator) == len(lines) * (len(self.columns) - 1)
        if is_rectangular and separator != " " and '"' not in text:
            normalized_text = text.translate(_SWAPPED_MARKS) if self.layout.decimal == "," else text
            with suppress(ValueError):  # Then each cell is read by itself, to name the faulty one.
                return np.loadtxt(
                    io.StringIO(normalized_text),
                    delimiter=separator,
                    usecols=columns,
                    converters={c: f for c, f in self._get_converters().items() if c in columns},
                    ndmin=2,
                    comments=None,
                )
        rows = (self._parse_row(text, columns, line) for line, text in enumerate(lines, first_line))
        return np.array([row for row in rows if row], np.float64).reshape(-1, len(columns))

    def _get_converters(self) -> dict[int | str, Callable[[str], float]]:
        """Return `np.loadtxt` converters for text columns, which avoid the slow path."""
        return {column: partial(self._parse_timestamp, column) for column in self._parsers}

    def _parse_timestamp(self, column: int, cell: str) -> float:
        if (seconds := self._parsers[column].parse_seconds(cell.strip())) is None:
            raise ValueError(cell)
        return seconds

    def _split_line(self, text: str) -> list[str]:
        reader = csv.reader([text.rstrip()], delimiter=self.layout.separator, skipinitialspace=True)
        return next(reader, [])

    def _parse_row(self, text: str, columns: Sequence[int], line: int) -> list[float]:
        cells = self._split_line(text)
        if not "".join(cells).strip() or _COMMENT.match(text):
            return []
        if "".join(cells[len(self.columns) :]).strip():
            raise StimloopError(
                f"{self.path}, line {line} has more cells than the header. Correct that line."
            )
        cells += [""] * (len(self.columns) - len(cells))
        if normalize_whitespace(cells[columns[0]]) == self.layout.columns[columns[0]]:
            return []  # A repeated header, in concatenated exports.
        return [self._parse_cell(cells[column], column, line) for column in columns]

    def _parse_cell(self, cell: str, column: int, line: int) -> float:
        if self.layout.decimal != "," or "." not in cell:
            with suppress(ValueError):
                return float(cell)
        cell = normalize_whitespace(cell)
        if is_missing(cell):
            return math.nan
        parsed = parse_number(cell)
        if parsed and not (parsed.ambiguous and self.layout.decimal not in (None, parsed.decimal)):
            return parsed.value
        if column in self._parsers:
            with suppress(ValueError):
                return self._parse_timestamp(column, cell)
            raise StimloopError(
                f"{self.path}, line {line}: {cell[:40]!r} under {self.columns[column]!r} is not a "
                "valid date or time. Correct that line, or give the sampling rate with --rate."
            )
        raise StimloopError(
            f"{self.path}, line {line}: {cell[:40]!r} under {self.columns[column]!r} is not "
            "plainly a number. Correct or delete that line."
        )

    def _read_lines(self) -> Generator[str, None, None]:
        try:
            with self.path.open("rb") as binary_file:
                is_gzipped = self.path.name.lower().endswith(".gz")
                raw: IO[bytes] | gzip.GzipFile = (
                    gzip.GzipFile(fileobj=binary_file) if is_gzipped else binary_file
                )
                file, size = io.TextIOWrapper(raw, encoding="utf-8-sig"), 0
                while text := file.readline(MAX_LINE_CHARACTERS + 1):
                    size += len(text)
                    if len(text) > MAX_LINE_CHARACTERS or size > MAX_CHARACTERS:
                        raise StimloopError(
                            f"{self.path} is past the limit of {MAX_LINE_CHARACTERS} characters "
                            "a line or 10 GB in all. Is it a table of samples?"
                        )
                    yield text
        except UnicodeDecodeError as error:
            raise StimloopError(
                f"{self.path} is not UTF-8 text. Save it again as CSV UTF-8."
            ) from error
        except (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile) as error:
            reason = getattr(error, "strerror", None) or error
            raise StimloopError(f"Cannot read {self.path}: {reason}. Export it again.") from error
