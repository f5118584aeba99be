"""Applies the condition columns of an exported or stored table to a study."""

from collections.abc import Iterator

from stimloop_core.indicators.conditions import (
    EASED_LIMITS_COLUMN,
    HEIGHT_ASSUMED_COLUMN,
    ORIGIN_COLUMN,
    Origin,
    select_origin,
)
from stimloop_core.tables import Table


def exclude_other_origins(table: Table) -> tuple[Table, list[str]]:
    """Return the rows of the preferred origin or of none, and a note if any row was excluded."""
    labels = _read_labels(table, ORIGIN_COLUMN)
    origins = {origin for origin in Origin if origin in labels}
    if len(origins) < 2:
        return table, []
    excluded = origins - {select_origin(origins)}
    indexes = [index for index, label in enumerate(labels) if label not in excluded]
    note = (
        f"Rows whose {ORIGIN_COLUMN} is {' or '.join(sorted(excluded))} are left out: "
        f"{len(table) - len(indexes)}. Use --where {ORIGIN_COLUMN}=VALUE to include them."
    )
    return table.select_rows(indexes), [note]


def list_condition_warnings(table: Table) -> Iterator[str]:
    """Yield a warning for each condition that affects any row of `table`."""
    origins = _read_labels(table, ORIGIN_COLUMN)
    eased_count = sum(map(bool, _read_labels(table, EASED_LIMITS_COLUMN)))
    assumed_count = [c.lower() for c in _read_labels(table, HEIGHT_ASSUMED_COLUMN)].count("true")
    for row_count, condition in (
        (origins.count(Origin.SIMULATED), "come from the simulator, not from a patient"),
        (origins.count(Origin.RECORDING), "come from a recording that was played back"),
        (eased_count, "were judged with eased limits, which raises their success rates"),
        (assumed_count, "use an assumed height for stride lengths and speeds"),
    ):
        if row_count:
            yield f"{row_count} of {len(table)} rows {condition}."


def _read_labels(table: Table, column: str) -> list[str]:
    return list(table.get_labels(column)) if table.find_column(column) else []
