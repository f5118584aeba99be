"""Adds `row_origins`: the first backup that held each editable row, file and account."""

STATEMENTS = (
    """CREATE TABLE row_origins (
        digest BLOB PRIMARY KEY, patient TEXT COLLATE NOCASE, backup_at REAL NOT NULL)""",
)
