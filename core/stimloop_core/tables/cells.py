"""Normalizes and parses single cells: column names, labels, numbers and missing values."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

_MISSING_VALUES = frozenset(
    {"", "-", "--", "–", "—", ".", "?", "na", "n/a", "n.a.", "nan", "null", "missing", "#n/a"}
)
_UNGROUPED_NUMBER = re.compile(r"[+-]?(?:\d+(?:([.,])\d*)?|([.,])\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_GROUPED_NUMBER = re.compile(
    r"[+-]?[1-9]\d{0,2}([.,' ])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d+)?", re.ASCII
)
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}", re.ASCII)
_MAX_NUMBER_LENGTH = 64


class ParsedNumber(NamedTuple):
    value: float
    decimal: str = ""
    """The decimal mark that the cell shows or, by grouping its digits, implies."""
    grouped: bool = False
    ambiguous: bool = False
    """True for 1.234, where the mark may group thousands. `value` reads it as a decimal mark."""


def normalize_whitespace(cell: str) -> str:
    """Return `cell` in NFC, with each run of spaces or unprintable characters as one space."""
    if not cell.isprintable():
        cell = "".join(c if c.isprintable() else " " for c in cell)
    return " ".join(unicodedata.normalize("NFC", cell).split())


def normalize_column_name(name: str) -> str:
    """Return a comparison key, equal for `Gait speed (m/s)` and `gait_speed_m_s`."""
    normalized = unicodedata.normalize("NFKC", name).casefold().replace("%", " pct ")
    return "_".join(re.findall(r"[^\W_]+", normalized)) or normalized.strip()


def normalize_label(label: str) -> str:
    """Return a comparison key, equal for `Control` and ` control.`, and for `1` and `1.0`."""
    normalized = normalize_whitespace(unicodedata.normalize("NFKC", label)).casefold().rstrip(".")
    return integer[1] if (integer := re.fullmatch(r"(-?\d+)[.,]0{1,2}", normalized)) else normalized


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING_VALUES


def parse_number(cell: str) -> ParsedNumber | None:
    if len(cell) > _MAX_NUMBER_LENGTH:
        return None
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-").replace("\u2019", "'")
    if ungrouped := _UNGROUPED_NUMBER.fullmatch(cell):
        value = float(cell.replace(",", "."))
        mark = ungrouped[1] or ungrouped[2] or ""
        is_ambiguous = bool(_AMBIGUOUS_NUMBER.fullmatch(cell))
        return ParsedNumber(value, mark, ambiguous=is_ambiguous) if math.isfinite(value) else None
    if grouped := _GROUPED_NUMBER.fullmatch(cell):
        mark = grouped[2] or {".": ",", ",": "."}.get(grouped[1], "")
        return ParsedNumber(
            float(cell.replace(grouped[1], "").replace(",", ".")), mark, grouped=True
        )
    return None


def find_decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the decimal marks of the unambiguous numbers in `cells`."""
    numbers = (parse_number(cell) for cell in cells if "." in cell or "," in cell)
    return {
        parsed.decimal for parsed in numbers if parsed and parsed.decimal and not parsed.ambiguous
    }


def format_cell(value: object) -> str:
    """Return a Python or workbook value as cell text that is never an ambiguous number."""
    if value is None:
        return ""
    if isinstance(value, str):
        return normalize_whitespace(value)
    text = str(value)
    return text + "0" if _AMBIGUOUS_NUMBER.fullmatch(text) else text
