"""Parses timestamps that are written as text: dates with times, and times of day."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime

DAY_S = 86_400
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_FIELD_ORDERS = ("dmy", "mdy", "ymd")
_MAX_LENGTH = 64
_MAX_CACHED_DATES = 1000
_TIMESTAMP = re.compile(
    r"(?:(?P<date>(?:\d{1,4}|[a-z]{3,9})[-/., ]+(?:\d{1,2}|[a-z]{3,9})[-/., ]+\d{1,4})[t_, ]+)?"
    r"(?:(?P<hour>\d{1,2}):)?(?P<minute>[0-5]?\d):(?P<second>[0-5]\d|60)"
    r"(?:[.,](?P<fraction>\d+)|:(?P<milliseconds>\d{1,3})|:(?P<microseconds>\d{6}))?"
    r" ?(?:(?P<meridiem>[ap])\.?m\.?)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?",
    re.ASCII | re.IGNORECASE,
)


class TimestampParser:
    """Converts the cells of one column to seconds, in file order.

    Only differences between timestamps matter, so an ambiguous date such as 03/04/2026 needs no
    option: at a change of date, the field order that gives the fewest elapsed days is used.
    """

    def __init__(self) -> None:
        self._first_ordinals: dict[str, int] = {}
        self._day_numbers: dict[str, int] = {}

    def parse_seconds(self, cell: str) -> float | None:
        """Return seconds since 1970, or since midnight without a date; None for other text."""
        if ":" not in cell or len(cell) > _MAX_LENGTH:
            return None
        match = _TIMESTAMP.fullmatch(cell)
        if not match or (match["date"] and not match["hour"]):
            return _parse_iso_seconds(cell)
        day_number = self._get_day_number(match["date"]) if match["date"] else 0
        hour = int(match["hour"] or 0)
        if day_number is None or hour > 24:
            return None
        if match["meridiem"]:
            hour = hour % 12 + (12 if match["meridiem"] in "pP" else 0)
        minutes = 60 * hour + int(match["minute"])
        if match["sign"]:
            offset_minutes = 60 * int(match["zone_hours"]) + int(match["zone_minutes"] or 0)
            minutes += offset_minutes if match["sign"] == "-" else -offset_minutes
        fraction = float(f"0.{match['fraction'] or match['microseconds'] or 0}")
        fraction += int(match["milliseconds"] or 0) / 1000
        return day_number * DAY_S + 60 * minutes + int(match["second"]) + fraction

    def _get_day_number(self, text: str) -> int | None:
        if text not in self._day_numbers:
            ordinals = _parse_ordinals(text)
            first = self._first_ordinals = self._first_ordinals or ordinals
            elapsed_days = [ordinals[order] - first[order] for order in ordinals if order in first]
            if not elapsed_days:
                return None
            if len(self._day_numbers) == _MAX_CACHED_DATES:
                self._day_numbers.clear()
            first_day_number = next(iter(first.values())) - _EPOCH_ORDINAL
            self._day_numbers[text] = first_day_number + min(elapsed_days, key=abs)
        return self._day_numbers[text]


def is_timestamp(cell: str) -> bool:
    return TimestampParser().parse_seconds(cell) is not None


def _parse_ordinals(text: str) -> dict[str, int]:
    """Return the date's ordinal under each field order in which it is valid."""
    fields = re.findall(r"\w+", text.lower())
    ordinals = {}
    for order in _FIELD_ORDERS:
        year, month, day = (fields[order.index(letter)] for letter in "ymd")
        if len(year) in (2, 4) and len(day) <= 2:
            with suppress(ValueError):
                month_number = int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
                year_number = int(year) + (2000 if len(year) == 2 else 0)
                ordinals[order] = date(year_number, month_number, int(day)).toordinal()
    return ordinals


def _parse_iso_seconds(cell: str) -> float | None:
    """Parse the remaining ISO 8601 forms, such as a date with hours and minutes only."""
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
