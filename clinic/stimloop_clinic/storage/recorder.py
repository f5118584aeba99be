"""Copies the journal and the samples into the record, at moments when the loop is idle."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from itertools import groupby
from typing import TypeVar

from stimloop_clinic.storage.chunks import Chunk, FlatSample, flatten_sample, pack_flat_samples
from stimloop_clinic.storage.record import Record, RecordUnavailable
from stimloop_clinic.storage.sensor_chunks import pack_sensor_samples
from stimloop_clinic.storage.series import SeriesPoint, build_series_point, pack_series_points
from stimloop_clinic.store_ownership import ForeignStoreError, is_foreign_store
from stimloop_core.running import clock
from stimloop_core.state import Store, StoreUnavailable
from stimloop_core.state.journal import Entry
from stimloop_core.wire.messages import PoseSample, Progress
from stimloop_core.wire.sensors import SensorSample

log = logging.getLogger(__name__)

MIN_FLUSH_INTERVAL_S = 1.0
MAX_FLUSH_INTERVAL_S = 2.5
"""Applies even if the loop is never idle. It bounds the samples lost if the process is killed."""
MAX_UNSAVED_BYTES = 20_000_000
"""Samples kept in memory while the disk is full: over half an hour of one station."""
_MAX_QUEUE_LENGTH = 12_000
"""Bounds memory while a write hangs. It holds 6 s of 64 stations' poses, in about 30 MB."""
_MAX_BLOCK_COUNT = 4000
"""The same for sensor blocks, which are larger and a third as frequent."""
_ENTRY_BATCH_SIZE = 500
_POLL_INTERVAL_S = 0.2
"""Shorter than the idle interval that follows each verdict."""

M = TypeVar("M", FlatSample, SensorSample, SeriesPoint)


class Recorder:
    def __init__(
        self, record: Record, store: Store, on_entry_copied: Callable[[Entry], None]
    ) -> None:
        self._record = record
        self._store = store
        self._on_entry_copied = on_entry_copied
        self._samples: deque[FlatSample] = deque(maxlen=_MAX_QUEUE_LENGTH)
        self._blocks: deque[SensorSample] = deque(maxlen=_MAX_BLOCK_COUNT)
        self._unsaved: deque[Chunk] = deque()
        self._series_points: deque[SeriesPoint] = deque(maxlen=2 * _MAX_QUEUE_LENGTH)
        self._unsaved_series: deque[Chunk] = deque(maxlen=_MAX_QUEUE_LENGTH)
        self._has_interrupted_sessions = False
        self._is_foreign = False
        """Whether the journal is another record's, and so must not be copied or trimmed."""
        self.error_message = ""
        """Why the record cannot be written, or an empty string."""

    def enqueue_sample(self, sample: PoseSample | SensorSample) -> None:
        if isinstance(sample, PoseSample):
            self._samples.append(flatten_sample(sample))
        else:
            self._blocks.append(sample)

    def enqueue_series_point(self, message: PoseSample | Progress) -> None:
        """Queue the signal and timing of `message`, for the review and latency pages."""
        self._series_points.append(build_series_point(message))

    def run(self, stopping: threading.Event, is_idle: Callable[[], bool]) -> None:
        """Flush periodically until `stopping` is set, and then once more."""
        last_flush_at = clock.monotonic() - MAX_FLUSH_INTERVAL_S
        while not stopping.wait(_POLL_INTERVAL_S):
            elapsed_s = clock.monotonic() - last_flush_at
            if elapsed_s >= MAX_FLUSH_INTERVAL_S or (
                elapsed_s >= MIN_FLUSH_INTERVAL_S and is_idle()
            ):
                last_flush_at = clock.monotonic()
                self.flush()
            elif (
                max(len(self._samples) / _MAX_QUEUE_LENGTH, len(self._blocks) / _MAX_BLOCK_COUNT)
                > 0.5
            ):
                self._pack_queues()  # Many stations could fill a queue before the next flush.
        self.flush()

    def flush(self) -> None:
        """Write pending data to the record. After an error it stays in the journal or in memory."""
        self._pack_queues()
        try:
            if not self._has_interrupted_sessions:
                self._record.interrupt_open_sessions()
                self._has_interrupted_sessions = True
            while self._flush_batch() == _ENTRY_BATCH_SIZE:
                pass
            self._record.cache_summaries()
            self.error_message = str(ForeignStoreError()) if self._is_foreign else ""
        except RecordUnavailable as error:
            if not self.error_message:
                log.error("%s", error)
            self.error_message = f"{error} Verdicts and pulses wait in the state store."

    def _flush_batch(self) -> int:
        try:
            self._is_foreign = is_foreign_store(self._record, self._store)
            journal = [] if self._is_foreign else self._store.read_journal(_ENTRY_BATCH_SIZE)
        except StoreUnavailable:  # The runner and the page both report it.
            journal = []
        if journal or self._unsaved or self._unsaved_series:
            texts = [text for _, text in journal]
            entries = self._record.add_entries(texts, self._unsaved, self._unsaved_series)
            self._unsaved_series.clear()
            self._unsaved.clear()
            for entry in entries:
                self._on_entry_copied(entry)
        try:
            if journal:
                self._store.trim_journal(journal[-1][0])
        except StoreUnavailable:  # They will be copied again, which changes nothing.
            return 0
        return len(journal)

    def _pack_queues(self) -> None:
        self._unsaved.extend(map(pack_flat_samples, _drain_by_session(self._samples)))
        self._unsaved.extend(map(pack_sensor_samples, _drain_by_session(self._blocks)))
        self._unsaved_series.extend(map(pack_series_points, _drain_by_session(self._series_points)))
        excess = sum(len(chunk.body) for chunk in self._unsaved) - MAX_UNSAVED_BYTES
        while excess > 0:
            excess -= len(self._unsaved.popleft().body)


def _drain_by_session(queue: deque[M]) -> list[list[M]]:
    """Drain `queue` and group its messages by session. Another thread may append meanwhile."""
    messages = sorted((queue.popleft() for _ in range(len(queue))), key=lambda m: m.session)
    return [list(group) for _, group in groupby(messages, key=lambda message: message.session)]
