"""Detects the header, units row and decimal mark in a table's first rows."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from stimloop_core.tables.cells import (
    find_decimal_marks,
    is_missing,
    normalize_column_name,
    parse_number,
)

Row = tuple[int, list[str]]
"""A line number, counted from 1, and that row's cells."""

SAMPLE_ROWS = 200
_STANDALONE_DIGIT = re.compile(r"(?<![\w^])\d")
_UNIT = re.compile(
    r"[(\[].*[)\]]|units?|-|%|1|°c?|n|g|kg|[kcmµμ]?[msv]|sec(onds)?|min|h|hz|deg|rad|dps|[µμu]t"
    r"|y|yrs?|years?|months?|days?|points?|count|pct|[a-z°]{1,5}/[a-z]{1,3}(\^?2|²)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Layout:
    separator: str
    """A space stands for any run of spaces. Empty for a workbook."""
    decimal: str | None
    """None if the first rows do not determine it."""
    header_line: int | None
    """None if the data start without a header, and the columns are then `column 1` and so on."""
    first_data_line: int
    columns: tuple[str, ...]
    units: tuple[str, ...] = ()
    """A row of units below the header, if there is one."""
    preamble: tuple[tuple[str, ...], ...] = ()
    """The title rows above the header."""


def find_layout(
    rows: Sequence[Row], separator: str, required_columns: Collection[str] = ()
) -> Layout:
    """Return the layout of nonempty `rows`. A row with all `required_columns` is the header."""
    numeric_columns = _find_numeric_columns(rows)
    required_keys = {normalize_column_name(name) for name in required_columns}
    matching_indices = (
        i
        for i, (_, row) in enumerate(rows)
        if required_keys <= set(map(normalize_column_name, row))
    )
    header_index = (
        next(matching_indices, None) if required_keys else _find_header_index(rows, numeric_columns)
    )
    units: list[str] = []
    if header_index is None:
        start = next(
            (i for i, (_, row) in enumerate(rows) if _has_numbers(row, numeric_columns)), 0
        )
        names = [""] * max(len(row) for _, row in rows[start:])
    else:
        names, start = rows[header_index][1], header_index + 1
        if start < len(rows) and numeric_columns and _is_units_row(rows[start][1], numeric_columns):
            units, start = rows[start][1], start + 1
    marks = find_decimal_marks(cell for _, row in rows[start:] for cell in row)
    if not marks and separator in (",", " ", ""):
        marks = {"."}
    return Layout(
        separator=separator,
        decimal=marks.pop() if len(marks) == 1 else None,
        header_line=None if header_index is None else rows[header_index][0],
        first_data_line=rows[start][0] if start < len(rows) else rows[-1][0] + 1,
        columns=tuple(name or f"column {i + 1}" for i, name in enumerate(names)),
        units=tuple(units),
        preamble=tuple(
            tuple(row) for _, row in rows[: start if header_index is None else header_index]
        ),
    )


def _find_numeric_columns(rows: Sequence[Row]) -> set[int]:
    filled_counts: Counter[int] = Counter()
    number_counts: Counter[int] = Counter()
    for _, row in rows[len(rows) // 2 :]:  # Skips any title rows.
        filled_counts.update(i for i, cell in enumerate(row) if not is_missing(cell))
        number_counts.update(i for i, cell in enumerate(row) if parse_number(cell))
    return {i for i in number_counts if 2 * number_counts[i] >= filled_counts[i]}


def _has_numbers(row: list[str], numeric_columns: set[int]) -> bool:
    return 2 * sum(
        bool(parse_number(cell)) for i, cell in enumerate(row) if i in numeric_columns
    ) > len(numeric_columns)


def _is_units_row(row: list[str], numeric_columns: set[int]) -> bool:
    if set(row) <= {"", "-", "–"}:  # No column has a unit.
        return True
    units = [cell for i, cell in enumerate(row) if i in numeric_columns and not is_missing(cell)]
    text_cells = [cell for cell in units if not parse_number(cell)]
    return bool(text_cells) and all(_UNIT.fullmatch(cell) for cell in units)


def _find_header_index(rows: Sequence[Row], numeric_columns: set[int]) -> int | None:
    """Return the first row that names most columns, unless a better one precedes the data."""
    width = Counter(sum(map(bool, row)) for _, row in rows[len(rows) // 2 :]).most_common(1)[0][0]
    best_index, best_name_count, data_row_count = None, 0, 0
    for i, (line, row) in enumerate(rows):
        names = {normalize_column_name(cell) for cell in row if cell}
        if _has_numbers(row, numeric_columns):
            data_row_count += 1
            if best_index is not None and (data_row_count > 2 or len(names) >= width > 2):
                break
        elif len(names) > width / 2 and not (
            best_index is not None and _is_units_row(row, numeric_columns)
        ):
            names_numeric_columns = all(
                j < len(row) and not is_missing(row[j]) for j in numeric_columns
            )
            follows_blank_line = (
                i > 0 and line > rows[i - 1][0] + 1 and len(names) == best_name_count
            )
            is_textual_header = (
                bool(numeric_columns)
                and names_numeric_columns
                and not any(map(_STANDALONE_DIGIT.search, row))
            )
            if best_index is None and data_row_count > 2 and not is_textual_header:
                break
            if (
                best_index is None
                or best_name_count < width <= len(names)
                or (is_textual_header and follows_blank_line)
            ):
                best_index, best_name_count, data_row_count = i, len(names), 0
            elif is_textual_header and len(names) > best_name_count:
                best_index, best_name_count = i, len(names)
    return best_index
