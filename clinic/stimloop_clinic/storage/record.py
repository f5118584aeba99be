"""The record: every session's setups, verdicts, pulses and samples, in one SQLite file."""

import logging
import math
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Self

from stimloop_clinic.storage.chunks import Chunk, unpack_samples
from stimloop_clinic.storage.journal_entries import add_entry
from stimloop_clinic.storage.schema import IS_CLINIC_SESSION, apply_migrations
from stimloop_clinic.storage.sensor_chunks import SENSOR_MAGIC, unpack_sensor_samples
from stimloop_clinic.storage.series import Series, unpack_series
from stimloop_core.errors import StimloopError
from stimloop_core.indicators.session import Indicator
from stimloop_core.indicators.summary import SessionSummary, compute_summary, create_empty_summary
from stimloop_core.state.journal import Entry
from stimloop_core.station.setup import Setup, Source
from stimloop_core.station.setup_history import SetupHistory
from stimloop_core.wire.events import ArmingChange, Stimulation
from stimloop_core.wire.messages import Model, PoseSample
from stimloop_core.wire.sensors import SensorSample

log = logging.getLogger(__name__)

SAMPLE_TIMEOUT_S = 10.0
"""An open session that has stored no sample for this long reads as interrupted."""
IS_CLINIC_PULSE = (
    "outcome != 'withheld' AND NOT EXISTS"
    " (SELECT 1 FROM home_sessions home WHERE home.session = stimulations.session)"
)
"""An SQL condition on `stimulations`. Home pulses count as the kit's reserved share instead."""
_SUMMARY_FAILED = "null"
"""The `summaries.body` of a session whose summary raised an exception."""
_SUMMARY_BATCH_SIZE = 4


class RecordUnavailable(StimloopError):
    """The record could not be read or written. Nothing was changed."""


class Session(Model):
    id: str
    station: str
    patient: str
    exercise: str
    exercise_hash: str
    """SHA-256 of the first exercise's JSON. Each setup holds its own exercise whole."""
    software: str
    started: float
    ended: float | None
    """When its last samples were stored, in seconds since 1970; null while it runs."""
    state: Literal["running", "ended", "interrupted"]
    kit: str | None = None
    """The id of the home kit that recorded it. Null for a session in the clinic."""


class Record:
    """The record's readers and writers. Thread-safe; any process may read it.

    Only the dashboard writes sessions, events and samples.
    """

    def __init__(self, path: Path, *, must_open: bool = True) -> None:
        """If `must_open` is False, a failure to open `path` is retried by each later call."""
        self._path = path
        self._lock = threading.RLock()
        self._open_connection: sqlite3.Connection | None = None
        try:
            self.fetch_rows("SELECT 1")
        except RecordUnavailable:
            if must_open:
                raise

    @property
    def directory(self) -> Path:
        """The data directory that holds the record."""
        return self._path.parent

    @property
    def _connection(self) -> sqlite3.Connection:
        if self._open_connection is None:
            connection = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
            try:
                apply_migrations(connection, self._path)
                # The journal is trimmed after a commit, so a commit must be durable.
                connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
                connection.execute("PRAGMA secure_delete = ON")  # Zero the rows of erased patients.
            except BaseException:
                connection.close()
                raise
            self._open_connection = connection
        return self._open_connection

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            if self._open_connection:
                self._open_connection.close()

    def get_session(self, id: str) -> Session | None:
        """Return the session `id`, or None if it is unknown or never had a source."""
        return next(iter(self._select_sessions("WHERE id = ?", id)), None)

    def list_sessions(self, limit: int = 50, before: float = math.inf) -> list[Session]:
        """Return up to `limit` sessions that started before the time `before`, newest first."""
        return self._select_sessions(
            "WHERE started < ? ORDER BY started DESC LIMIT ?", before, limit
        )

    def list_patient_sessions(
        self, patient: str, limit: int = 50, before: float = math.inf, exercise: str | None = None
    ) -> list[Session]:
        """As `list_sessions`, for one `patient` and optionally one `exercise`."""
        clause = (
            "WHERE patient = ? AND started < ? AND exercise = coalesce(?, exercise)"
            " ORDER BY started DESC LIMIT ?"
        )
        return self._select_sessions(clause, patient, before, exercise, limit)

    def setups(self, session: str) -> list[Setup]:
        rows = self.fetch_rows("SELECT body FROM setups WHERE session = ? ORDER BY epoch", session)
        return [Setup.model_validate_json(body) for [body] in rows]

    def get_setup_history(self, session: str) -> SetupHistory:
        """Return the setups under which `session` ran, to look up each event's by its epoch."""
        history = SetupHistory(self.setups(session))
        if not history.setups:
            raise StimloopError(f"The record has no session {session}.")
        return history

    def get_last_source(self, station: str) -> Source | None:
        """Return the source that `station` used most recently, or None if it has no session."""
        query = (
            f"SELECT id FROM sessions WHERE station = ? AND {IS_CLINIC_SESSION}"
            " ORDER BY started DESC LIMIT 1"
        )
        setups = [
            setup for [session] in self.fetch_rows(query, station) for setup in self.setups(session)
        ]
        return next((setup.source for setup in reversed(setups) if setup.source), None)

    def get_summary(self, session: str) -> SessionSummary:
        """Return the summary of `session`: from the cache if it is there, else computed."""
        query = "SELECT body FROM summaries WHERE session = ? AND body IS NOT NULL"
        for [body] in self.fetch_rows(query, session):
            if body == _SUMMARY_FAILED:
                return create_empty_summary(self.get_setup_history(session), self.directory)
            return SessionSummary.model_validate_json(body)
        events = self.list_stimulations(session)  # First: a setup is stored before its events.
        return compute_summary(self.get_setup_history(session), events, self.directory)

    def get_indicators(self, session: str) -> list[Indicator]:
        """Return the indicators of the whole session."""
        return self.get_summary(session).indicators

    def list_stimulations(self, session: str, *, criteria: bool = True) -> list[Stimulation]:
        """Return the stimulation events of `session`, in order of source time.

        A manual pulse follows the verdict that was journalled before it. `criteria=False` omits the
        verdicts' criteria, which take most of the parsing time.
        """
        body_expression = (
            "body" if criteria else "json_replace(body, '$.verdict.criteria', json('[]'))"
        )
        query = f"SELECT {body_expression} FROM stimulations WHERE session = ? ORDER BY rowid"
        rows = self.fetch_rows(query, session)
        keyed_events, end = [], -math.inf
        for [body] in rows:
            event = Stimulation.model_validate_json(body)
            end = event.verdict.end if event.verdict else end
            keyed_events.append((end, event))
        return [event for _, event in sorted(keyed_events, key=lambda pair: pair[0])]

    def list_arming_changes(self, session: str) -> list[ArmingChange]:
        query = "SELECT body FROM arming_changes WHERE session = ? ORDER BY rowid"
        return [
            ArmingChange.model_validate_json(body) for [body] in self.fetch_rows(query, session)
        ]

    def get_pulse_times(self, patient: str, since: float) -> dict[str, float]:
        """Return the time of each clinic pulse after `since` that counts as dose, by event id."""
        query = (
            f"SELECT id, at FROM stimulations WHERE patient = ? AND at > ? AND {IS_CLINIC_PULSE}"
        )
        return dict(self.fetch_rows(query, patient, since))

    def iter_samples(
        self, session: str, start: float | None = None, end: float | None = None
    ) -> Iterator[PoseSample]:
        """Yield the pose samples from source time `start` to `end` inclusive, as published.

        One chunk is decoded at a time.
        """
        start, end = -math.inf if start is None else start, math.inf if end is None else end
        for chunk in self._iter_chunks(session, start, end):
            if not chunk.startswith(SENSOR_MAGIC):
                yield from (sample for sample in unpack_samples(chunk) if start <= sample.t <= end)

    def sensor_samples(
        self, session: str, start: float = -math.inf, end: float = math.inf
    ) -> Iterator[SensorSample]:
        """As `iter_samples`, for a wearable's blocks."""
        for chunk in self._iter_chunks(session, start, end):
            if chunk.startswith(SENSOR_MAGIC):
                yield from (
                    block for block in unpack_sensor_samples(chunk) if start <= block.t <= end
                )

    def _iter_chunks(self, session: str, start: float, end: float) -> Iterator[bytes]:
        query = (
            "SELECT rowid FROM sample_chunks WHERE session = ? AND last_t >= ? AND first_t <= ?"
            " ORDER BY rowid"
        )
        for [rowid] in self.fetch_rows(query, session, start, end):
            for [chunk] in self.fetch_rows("SELECT body FROM sample_chunks WHERE rowid = ?", rowid):
                yield chunk

    def get_series(self, session: str, start: float = -math.inf, end: float = math.inf) -> Series:
        """Return the signal and frame timings of all chunks that overlap `start` to `end`."""
        query = (
            "SELECT body FROM series_chunks WHERE session = ? AND last_t >= ? AND first_t <= ?"
            " ORDER BY last_t"
        )
        return unpack_series(body for [body] in self.fetch_rows(query, session, start, end))

    def get_time_range(self, session: str) -> tuple[float, float] | None:
        """Return the source times of the first and last sample. Reads only the indexes."""
        query = "SELECT min(first_t), max(last_t) FROM {} WHERE session = ?"
        for table in ("sample_chunks", "series_chunks"):
            [(first, last)] = self.fetch_rows(query.format(table), session)
            if first is not None:
                return first, last
        return None

    def add_entries(
        self,
        entries: Iterable[str] = (),
        chunks: Sequence[Chunk] = (),
        series: Sequence[Chunk] = (),
    ) -> list[Entry]:
        """Store journal entries and chunks in one durable commit. Return the parsed entries.

        Adding an entry is idempotent, since a crash before the journal is trimmed repeats it.
        """
        with self.open_transaction() as database:
            database.executemany("INSERT INTO sample_chunks VALUES (?, ?, ?, ?)", chunks)
            database.executemany("INSERT INTO series_chunks VALUES (?, ?, ?, ?)", series)
            # Before the entries, one of which may close a session that has new samples.
            database.executemany(
                "UPDATE sessions SET last_seen = ?, interrupted = interrupted AND closed"
                " WHERE id = ?",
                [(time.time(), chunk.session) for chunk in chunks],
            )
            return [entry for text in entries if (entry := add_entry(database, text))]

    def cache_summaries(self) -> int:
        """Cache up to `_SUMMARY_BATCH_SIZE` missing summaries. Return how many were cached."""
        stale_sessions = self.fetch_rows(  # This join order scans only the stale summaries.
            "SELECT summaries.rowid, session FROM summaries CROSS JOIN sessions ON id = session"
            " WHERE body IS NULL AND closed LIMIT ?",
            _SUMMARY_BATCH_SIZE,
        )
        rows = []
        for rowid, session in stale_sessions:
            try:
                rows.append((self.get_summary(session).model_dump_json(), rowid, session))
            except RecordUnavailable:
                raise
            except Exception:  # An error in an indicator must not stop the recording of pulses.
                log.exception("The session %s could not be summarised.", session)
                rows.append((_SUMMARY_FAILED, rowid, session))
        if rows:
            with self.open_transaction() as database:
                # A concurrent merge of a kit's events replaces the row, and so changes its rowid.
                query = "UPDATE summaries SET body = ? WHERE rowid = ? AND session = ?"
                database.executemany(query, rows)
        return len(rows)

    def interrupt_open_sessions(self) -> None:
        """Mark open sessions as interrupted, at a writer's startup. A new sample clears that."""
        with self.open_transaction() as database:
            database.execute(
                f"UPDATE sessions SET interrupted = 1 WHERE NOT closed AND {IS_CLINIC_SESSION}"
            )

    def _select_sessions(self, clause: str, *values: object) -> list[Session]:
        columns = ("id", "station", "patient", "exercise", "exercise_hash", "software", "started")
        query = (
            f"SELECT {', '.join(columns)}, last_seen, closed, interrupted,"
            f" (SELECT kit FROM home_sessions WHERE session = sessions.id) FROM sessions {clause}"
        )
        sessions = []
        for *column_values, last_seen, closed, interrupted, kit in self.fetch_rows(query, *values):
            fields = dict(zip(columns, column_values, strict=True), ended=last_seen, state="ended")
            if interrupted or (not closed and time.time() - last_seen > SAMPLE_TIMEOUT_S):
                fields.update(state="interrupted")
            elif not closed:
                fields.update(state="running", ended=None)
            sessions.append(Session.model_validate(fields | {"kit": kit}))
        return sessions

    def fetch_rows(self, query: str, *values: object) -> list[Any]:
        with self._lock, self._translate_errors():
            return self._connection.execute(query, values).fetchall()

    @contextmanager
    def open_transaction(self) -> Iterator[sqlite3.Connection]:
        """Open a transaction. A nested call or `fetch_rows` on the same thread joins it."""
        with self._lock, self._translate_errors():
            if self._connection.in_transaction:
                yield self._connection
                return
            with self._connection as database:
                database.execute("BEGIN IMMEDIATE")
                yield database

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise RecordUnavailable(
                f"The record {self._path} failed: {error}. Check the file and the disk's space."
            ) from error
