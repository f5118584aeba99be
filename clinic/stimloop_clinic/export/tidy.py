"""A tidy table with typed, documented columns, and its CSV and Parquet writers."""

import codecs
import datetime
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import IO, Any, Literal, NamedTuple

from stimloop_core.tables import format_csv_lines

Format = Literal["csv", "parquet"]
Row = Sequence[object]
_BATCH_ROWS = 2000
_ROW_GROUP_ROWS = 20_000
"""The Parquet writer holds one row group in memory."""


class Column(NamedTuple):
    name: str
    value_type: type[str | int | float | bool]
    description: str
    unit: str = ""


class Table(NamedTuple):
    name: str
    description: str
    columns: Sequence[Column]
    rows: Iterable[Row]
    """May be a generator: `write_table` iterates it once."""


def format_timestamp(unix_time: float) -> str:
    """Return `unix_time` in ISO 8601, in the local time zone."""
    return (
        datetime.datetime.fromtimestamp(unix_time).astimezone().isoformat(timespec="milliseconds")
    )


def write_table(table: Table, format: Format, file: IO[bytes]) -> None:
    if format == "csv":
        file.write(codecs.BOM_UTF8)  # Without it, Excel garbles accents.
        lines = format_csv_lines([column.name for column in table.columns], table.rows)
        file.writelines(map(str.encode, lines))
    else:
        _write_parquet(table, file)


def _write_parquet(table: Table, file: IO[bytes]) -> None:
    from arro3.core import Array, DataType, Field, RecordBatch, RecordBatchReader, Schema
    from arro3.io import write_parquet

    types: dict[type, Any] = {
        str: DataType.string(),
        int: DataType.int64(),
        float: DataType.float64(),
        bool: DataType.bool(),
    }
    schema = Schema([Field(column.name, types[column.value_type]) for column in table.columns])
    errors: list[BaseException] = []

    def iter_batches() -> Iterator[RecordBatch]:
        rows = iter(table.rows)
        try:
            while batch_rows := list(islice(rows, _BATCH_ROWS)):
                columns = zip(zip(*batch_rows, strict=True), table.columns, strict=True)
                arrays = [Array(values, types[column.value_type]) for values, column in columns]
                yield RecordBatch.from_arrays(arrays, schema=schema)
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            errors.append(error)  # Arrow's C stream interface would reduce it to a string.

    reader = RecordBatchReader.from_batches(schema, iter_batches())
    write_parquet(reader, file, compression="snappy", max_row_group_size=_ROW_GROUP_ROWS)
    if errors:
        raise errors[0]
