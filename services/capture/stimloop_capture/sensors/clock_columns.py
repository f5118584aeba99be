"""Finds what a file states about its sample clock: time columns, a sample counter and a rate."""

import re
from itertools import pairwise

from stimloop_capture.sensors.column_names import has_word, normalize_name
from stimloop_capture.sensors.sample_file import SampleFile
from stimloop_core.tables.cells import parse_number

_UNIT_WORDS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis|milliseconds?",
    "us": "[uμ]s|[uμ]secs?|micros|microseconds?",
    "ns": "ns|nsecs?|nanos|nanoseconds?",
}
# In order of preference. MetaMotion's files share only their epoch, and Sensor Logger's their
# seconds elapsed. Delsys names its time columns `X [s]`.
_TIME_WORDS = (
    "epoch?",
    "seconds_elapsed",
    "time|timestamps?|datetime|t|ts|elapsed|unix",
    f"^(?:{'|'.join(_UNIT_WORDS.values())}|x_s)$",
)
_COUNTER_NAME = re.compile(r"(?:packet_|sample_)?counter|sample_(?:index|count|number)|seq(uence)?")
_STATED_RATE = re.compile(
    r"(?:update|output|sampl(?:e|ing))[ _]?(?:rate|frequency)[ \t:=,;\"]{0,9}"
    r"(?:\(hz\)[ \t:=,;\"]{0,9}(\d+(?:\.\d+)?)|(\d+(?:[.,]\d+)?) ?hz)",
    re.IGNORECASE,
)


def find_time_columns(file: SampleFile, signal_column: int = 0) -> list[int]:
    """Return the columns that may hold time, in order of preference.

    Where each sensor has a time column of its own, that of `signal_column` is the nearest one on
    its left.
    """
    names = [normalize_name(name) for name in file.columns]
    ranks = dict.fromkeys(file.timestamp_columns, len(_TIME_WORDS))
    for rank, pattern in reversed(list(enumerate(_TIME_WORDS))):
        ranks |= {column: rank for column, name in enumerate(names) if has_word(pattern, name)}

    def get_sort_key(column: int) -> tuple[int, bool, int, int]:
        distance = sum(other not in ranks for other in range(column, signal_column))
        distance = distance if column <= signal_column else len(names)
        return ranks[column], get_named_unit(file.columns[column]) is None, distance, column

    return sorted(ranks, key=get_sort_key)


def get_named_unit(column_name: str) -> str | None:
    name = normalize_name(column_name)
    return next((unit for unit, pattern in _UNIT_WORDS.items() if has_word(pattern, name)), None)


def find_counter_column(file: SampleFile) -> int | None:
    """Return the column in which the device numbers its samples."""
    for column, name in enumerate(file.columns):
        if _COUNTER_NAME.fullmatch(normalize_name(name)) and increments_by_one(file, column):
            return column
    return None


def increments_by_one(file: SampleFile, column: int) -> bool:
    """Return whether most of the column's first values are one more than the previous value."""
    values = [
        parsed.value for cell in file.get_first_cells(column) if (parsed := parse_number(cell))
    ]
    increment_count = sum(after - before == 1 for before, after in pairwise(values))
    return increment_count > 0.75 * max(len(values) - 1, 1)


def find_stated_rate_hz(file: SampleFile) -> float | None:
    """Return the rate stated above the header, unless several different ones are."""
    matches = _STATED_RATE.findall(file.preamble)
    rates_hz = {float("".join(groups).replace(",", ".")) for groups in matches}
    return rates_hz.pop() if len(rates_hz) == 1 else None
