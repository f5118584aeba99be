"""The record's SQLite file: schema, sessions, events and samples."""
