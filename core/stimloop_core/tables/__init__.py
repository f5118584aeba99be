"""Reads CSV, TSV and .xlsx tables as spreadsheets and devices export them, and writes CSV."""

from stimloop_core.tables.cells import normalize_column_name, normalize_label
from stimloop_core.tables.csv_writer import format_csv_lines, write_csv
from stimloop_core.tables.delimited import detect_layout, stream_rows
from stimloop_core.tables.layout import Layout
from stimloop_core.tables.reader import read_table
from stimloop_core.tables.table import Table

__all__ = [
    "Layout",
    "Table",
    "detect_layout",
    "format_csv_lines",
    "normalize_column_name",
    "normalize_label",
    "read_table",
    "stream_rows",
    "write_csv",
]
