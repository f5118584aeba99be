"""Detects a delimited text file's layout from its first lines, and streams its rows."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from stimloop_core.errors import StimloopError
from stimloop_core.tables.cells import normalize_whitespace
from stimloop_core.tables.layout import SAMPLE_ROWS, Layout, Row, find_layout

MAX_LINE_CHARACTERS = 100_000
_SEPARATORS = "\t;|,"  # A comma comes last, since it may also be a decimal mark.


def detect_layout(path: Path, required_columns: Collection[str] = ()) -> Layout:
    """Return the layout, from the first `SAMPLE_ROWS` lines of `path`."""
    with _open_lines(path) as lines:
        return detect_layout_from_lines(
            list(islice(lines, SAMPLE_ROWS)), str(path), required_columns
        )


def detect_layout_from_lines(
    lines: list[str], source: str, required_columns: Collection[str] = ()
) -> Layout:
    candidates: list[tuple[tuple[bool, bool, int], Layout]] = []
    for separator in _SEPARATORS + " ":
        rows = list(_parse_rows(lines, separator, source, strict=False))
        if not rows:
            continue
        layout = find_layout(rows, separator, required_columns)
        body = [row for line, row in rows if line >= layout.first_data_line]
        is_split_counts = Counter(len(row) > 1 for row in body)
        if len(layout.columns) > 1 and (separator != " " or not candidates):
            fitting_row_count = sum(1 < len(row) <= len(layout.columns) for row in body)
            has_header = layout.header_line is not None
            candidates.append(
                (
                    (
                        is_split_counts[True] >= is_split_counts[False],
                        has_header,
                        fitting_row_count,
                    ),
                    layout,
                )
            )
    if candidates and (best := max(candidates, key=lambda candidate: candidate[0]))[0][0]:
        return best[1]
    if rows := list(_parse_rows(lines, ";", source, strict=False)):
        return find_layout(rows, ";", required_columns)
    raise StimloopError(f"{source} is empty. Export it again.")


def stream_rows(path: Path, layout: Layout) -> Iterator[Row]:
    """Yield each nonempty data row with its line number, without trailing empty cells."""
    with _open_lines(path) as lines:
        skipped_line_count = layout.first_data_line - 1
        rows = _parse_rows(
            islice(lines, skipped_line_count, None),
            layout.separator,
            str(path),
            skipped_line_count=skipped_line_count,
        )
        yield from rows


def _parse_rows(
    lines: Iterable[str],
    separator: str,
    source: str,
    *,
    strict: bool = True,
    skipped_line_count: int = 0,
) -> Iterator[Row]:
    consumed_lines: list[str] = []

    def record_lines() -> Iterator[str]:
        for text in lines:
            consumed_lines.append(text)
            yield text
        # csv.reader requests a line past the end in mid-row only inside an open quote.
        if consumed_lines and strict:
            raise csv.Error("a quotation mark is never closed")

    reader = csv.reader(record_lines(), delimiter=separator, skipinitialspace=True)
    line = skipped_line_count + 1
    try:
        for cells in reader:
            row = [normalize_whitespace(cell) for cell in cells]
            while row and not row[-1]:
                row.pop()
            if row and not row[0].startswith("```"):
                yield line, row
            line += len(consumed_lines)
            consumed_lines.clear()
    except csv.Error as error:
        if strict:
            raise StimloopError(f"{source}, line {line}: {error}. Correct that line.") from error


@contextmanager
def _open_lines(path: Path) -> Iterator[Iterator[str]]:
    def limit_line_length(lines: Iterator[str]) -> Iterator[str]:
        for line, text in enumerate(lines, 1):
            if len(text) > MAX_LINE_CHARACTERS:
                raise StimloopError(
                    f"{path}, line {line} is longer than the limit of {MAX_LINE_CHARACTERS} "
                    "characters. Is it a table?"
                )
            yield text

    try:
        with path.open(encoding="utf-8-sig") as file:
            yield limit_line_length(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""))
    except OSError as error:
        raise StimloopError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise StimloopError(
            f"{path} is not UTF-8 text. Save it again as CSV UTF-8 or as .xlsx."
        ) from error
