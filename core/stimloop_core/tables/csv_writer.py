"""Writes CSV, escaping text that a spreadsheet would evaluate as a formula."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from types import SimpleNamespace

from stimloop_core.files import translate_write_errors

# Where lists are separated by semicolons, a spreadsheet also starts a cell after one.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[ "]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")
_ESCAPE_CACHE_SIZE = 1024
"""A long table repeats a few codes and names, and escaping them dominates its cost."""


def format_csv_lines(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> Iterator[str]:
    """Yield CSV lines. Only `str` values are escaped; None and NaN are empty cells."""
    escape_formula = lru_cache(_ESCAPE_CACHE_SIZE)(partial(_FORMULA.sub, r"\1'"))
    format_row = csv.writer(SimpleNamespace(write=str)).writerow  # It returns what `write` does.
    for row in chain([columns], rows):
        # Only NaN differs from itself.
        yield format_row(
            [escape_formula(v) if isinstance(v, str) else v if v == v else None for v in row]
        )


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    # Without the byte-order mark, Excel garbles accents.
    with translate_write_errors(path), path.open("w", encoding="utf-8-sig", newline="") as file:
        file.writelines(format_csv_lines(columns, rows))
