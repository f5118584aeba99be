import random
import subprocess
import sys
import threading
import time

import pytest

from harness.dashboard.factories import (
    HEADER,
    make_event,
    make_sample,
    make_setup,
    serialize_entries,
)
from stimloop_clinic.storage import recorder as recorder_module
from stimloop_clinic.storage.record import Record
from stimloop_clinic.storage.recorder import Recorder
from stimloop_core.running import clock
from stimloop_core.state.sqlite import SqliteStore
from stimloop_core.state.store import Change
from stimloop_core.wire.messages import Progress
from stimloop_dashboard.live.monitor import ClinicMonitor
from stimloop_dashboard.live.station_view import Cursor, StationView
from tests.memory import measure_memory_growth

RECORDER_SCRIPT = """
import sys
from stimloop_core.state.sqlite import SqliteStore
from stimloop_clinic.storage import record
from stimloop_clinic.storage import recorder
recorder._ENTRY_BATCH_SIZE = 3
copied = lambda entry: print(flush=True)
recorder.Recorder(record.Record(sys.argv[1]), SqliteStore(sys.argv[2]), copied).flush()
"""


@pytest.fixture
def store(tmp_path):
    opened = SqliteStore(tmp_path / "state.sqlite")
    yield opened
    opened.close()


@pytest.fixture
def record(tmp_path):
    with Record(tmp_path / "record.sqlite") as opened:
        yield opened


def test_stopping_drains_the_journal_and_the_samples(record, store):
    events = [make_event(n) for n in range(1200)]
    store.commit(Change(journal=serialize_entries(*events)))
    recorder, stop_event = Recorder(record, store, lambda _: None), threading.Event()
    recorder.enqueue_sample(make_sample(0))
    stop_event.set()
    recorder.run(stop_event, lambda: False)
    assert record.list_stimulations("s1") == events
    assert list(record.iter_samples("s1")) == [make_sample(0)]
    assert store.read_journal(1) == []


def test_a_full_disk_shows_and_loses_nothing(record, store):
    monitor = ClinicMonitor(record, store, ["main"], lambda: "")
    events, samples = [make_event(n) for n in range(50)], [make_sample(n) for n in range(60)]
    store.commit(Change(journal=serialize_entries(*events)))
    for pose in samples:
        monitor.recorder.enqueue_sample(pose)
    record._connection.execute("PRAGMA max_page_count = 1")
    monitor.recorder.flush()
    link = monitor.get_statuses()["main"].health[-1]
    assert (link.name, link.state) == ("record", "fault")
    assert "disk is full" in link.words
    assert len(store.read_journal(99)) == 50

    record._connection.execute("PRAGMA max_page_count = 100000")
    monitor.recorder.flush()
    assert monitor.recorder.error_message == ""
    assert (record.list_stimulations("s1"), list(record.iter_samples("s1"))) == (events, samples)


def test_samples_are_buffered_in_bounded_memory_until_the_record_opens(
    tmp_path, store, monkeypatch
):
    monkeypatch.setattr(recorder_module, "MAX_UNSAVED_BYTES", 5000)
    with Record(tmp_path / "later" / "record.sqlite", must_open=False) as record:
        recorder = Recorder(record, store, lambda _: None)
        for n in range(20):
            recorder.enqueue_sample(make_sample(n))
            recorder.flush()
        assert recorder.error_message
        (tmp_path / "later").mkdir()
        recorder.flush()
        recorded_seqs = [pose.seq for pose in record.iter_samples("s1")]
    assert recorded_seqs[0] > 0
    assert recorded_seqs[-1] == 19


def test_samples_are_recorded_while_the_store_is_unavailable(record, tmp_path):
    recorder = Recorder(record, SqliteStore(tmp_path / "no" / "state.sqlite"), lambda _: None)
    recorder.enqueue_sample(make_sample(0))
    recorder.flush()
    assert list(record.iter_samples("s1")) == [make_sample(0)]


@pytest.mark.slow
def test_killing_the_recorder_at_any_moment_loses_no_entry(record, store, tmp_path):
    entries = [
        make_event(n, outcome) for n in range(1500) for outcome in ("unconfirmed", "delivered")
    ]
    store.commit(Change(journal=serialize_entries(*entries)))
    command = [
        sys.executable,
        "-c",
        RECORDER_SCRIPT,
        tmp_path / "record.sqlite",
        tmp_path / "state.sqlite",
    ]
    for seed in range(5):
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            time.sleep(random.Random(seed).uniform(0, 0.01))
            process.kill()
    assert record.list_stimulations("s1")
    Recorder(record, store, lambda _: None).flush()
    assert record.list_stimulations("s1") == entries[1::2]


def test_a_station_is_not_idle_during_a_repetition_or_just_after_its_verdict(monkeypatch):
    view = StationView("main")
    view.handle_message(make_setup())

    def is_idle_at(now, *messages):
        monkeypatch.setattr(clock, "monotonic", lambda: now)
        for message in (make_sample(0), *messages):
            view.handle_message(message)
        return view.is_idle()

    stepping, ready = (Progress(**HEADER, t=0, phase=p, signal=0) for p in ("stepping", "ready"))
    assert is_idle_at(1)
    assert not is_idle_at(2, stepping)
    assert not is_idle_at(3)
    assert not is_idle_at(4, ready, make_event(4))
    assert not is_idle_at(4.1)
    assert is_idle_at(4.2)


def test_the_view_stores_a_repetition_in_under_twice_its_json_size():
    view = StationView("main")
    view.handle_message(make_setup())
    bytes_per_event = (
        measure_memory_growth(lambda index: view.handle_message(make_event(index + 1)), 100, 600)
        / 500
    )
    assert bytes_per_event < 2 * len(make_event(600).model_dump_json())
    assert [update["at"] for update in view.get_updates(Cursor())["events"]] == list(range(1, 601))
