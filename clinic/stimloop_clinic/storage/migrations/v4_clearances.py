"""The record's identity, and the sessions that were cleared for arming."""

STATEMENTS = (
    "CREATE TABLE record_ids (id TEXT PRIMARY KEY)",
    "INSERT INTO record_ids VALUES (lower(hex(randomblob(16))))",
    """CREATE TABLE cleared_sessions (
        session TEXT PRIMARY KEY, patient TEXT NOT NULL COLLATE NOCASE, station TEXT NOT NULL,
        cleared_at REAL NOT NULL, per_session INTEGER NOT NULL, min_interval_s REAL NOT NULL,
        assumed_count INTEGER, assumed_at REAL)""",
)
