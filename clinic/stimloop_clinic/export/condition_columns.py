"""The columns that state the conditions under which a row's figures were obtained."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from stimloop_clinic.export.tidy import Column
from stimloop_core.indicators.conditions import (
    EASED_LIMITS_COLUMN,
    HEIGHT_ASSUMED_COLUMN,
    ORIGIN_COLUMN,
    Conditions,
    EasedLimit,
)
from stimloop_core.indicators.summary import SessionSummary

T = TypeVar("T")

ORIGIN = Column(ORIGIN_COLUMN, str, "live, recording (a file was played) or simulated.")
EASED_LIMITS = Column(EASED_LIMITS_COLUMN, str, "The patient's own limits, where any applied.")
HEIGHT_ASSUMED = Column(
    HEIGHT_ASSUMED_COLUMN, bool, "Whether stride lengths and speeds use a default height."
)
PRACTICE = Column("practice", bool, "Whether it was practice, without a stimulator.")
RELAY = Column("relay", str, "The relay that pulses went to. `virtual` triggers no stimulator.")
CONDITION_COLUMNS = (ORIGIN, EASED_LIMITS, HEIGHT_ASSUMED, PRACTICE, RELAY)


def get_condition_values(
    conditions: Conditions | SessionSummary, relays: Sequence[str]
) -> tuple[object, ...]:
    """Return the values of `CONDITION_COLUMNS`."""
    return (
        conditions.origin.value,
        format_limits(conditions.eased_limits),
        conditions.assumed_height_m is not None,
        conditions.practice,
        "; ".join(relays) or None,
    )


def format_limits(limits: Iterable[EasedLimit]) -> str | None:
    return "; ".join(sorted({limit.format_text() for limit in limits})) or None


def get_common_value(values: Iterable[T], default: T | None = None) -> T | None:
    """Return the value that all of `values` share, or `default` if they differ or are empty."""
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else default
