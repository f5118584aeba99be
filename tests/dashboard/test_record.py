import hashlib
import sqlite3
import time
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.dashboard.factories import (
    HEADER,
    make_event,
    make_sample,
    make_setup,
    make_step_verdict,
    serialize_entries,
)
from stimloop_clinic.storage import schema
from stimloop_clinic.storage.chunks import pack_samples, unpack_samples
from stimloop_clinic.storage.record import SAMPLE_TIMEOUT_S, Record
from stimloop_clinic.storage.series import pack_series
from stimloop_core.errors import StimloopError
from stimloop_core.wire.events import ArmingChange

quick_settings = settings(max_examples=40, deadline=None, derandomize=True, database=None)
numbers = st.one_of(
    st.floats(allow_nan=False, allow_infinity=False),
    st.integers(-9999, 9999).map(lambda n: n / 10),
    st.sampled_from([0.0, -0.0, 0.001, 1e308, 5e-324]),
)
skeletons = st.none() | st.lists(st.tuples(*[numbers] * 3), min_size=3, max_size=3).map(
    lambda points: points * 11
)
samples = st.builds(
    make_sample,
    st.integers(0, 2**40),
    t=numbers,
    points=skeletons,
    world=skeletons,
    visibility=st.none() | st.lists(numbers, max_size=5),
    dropped=st.integers(0, 99),
    epoch=st.integers(0, 99),
    person=st.none() | st.integers(0, 9),
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "record.sqlite"


@pytest.fixture
def record(path):
    with Record(path) as opened_record:
        yield opened_record


@quick_settings
@given(st.lists(samples, min_size=1, max_size=5))
def test_samples_round_trip_exactly(published):
    assert serialize_entries(*unpack_samples(pack_samples(published).body)) == serialize_entries(
        *published
    )


def test_an_hour_takes_under_60_mb(path):
    Record(path).close()
    empty = path.stat().st_size
    seconds = [[make_sample(n) for n in range(k, k + 30)] for k in range(0, 1800, 30)]
    with Record(path) as record:
        entries = serialize_entries(*(make_event(end) for end in range(0, 60, 2)))
        record.add_entries(
            entries, list(map(pack_samples, seconds)), list(map(pack_series, seconds))
        )
    assert empty + (path.stat().st_size - empty) * 60 < 60e6


def test_samples_are_read_by_session_and_time(record):
    published = [make_sample(n) for n in range(90)]
    runs = [published[:30], [make_sample(40, session="other")], published[30:]]
    record.add_entries(chunks=[pack_samples(run) for run in runs])
    assert list(record.iter_samples("s1")) == published
    assert list(record.iter_samples("s1", 0.5, 2.0)) == published[15:61]
    assert list(record.iter_samples("s1", end=0)) == published[:1]


@pytest.mark.parametrize(
    ("journal", "expected_index"),
    [
        ([make_event(1, "unconfirmed")], 0),
        ([make_event(1, "unconfirmed"), make_event(1)], 1),
        ([make_event(1, "unconfirmed"), make_event(1, "withheld", refusal="disarmed")], 1),
        ([make_event(1, "unconfirmed"), make_event(1, "unconfirmed", why="No answer.")], 1),
        (
            [
                make_event(1, "unconfirmed"),
                make_event(1, "withheld", refusal="same_movement", at=2),
            ],
            0,
        ),
        ([make_event(1, "unconfirmed"), make_event(1, "withheld", refusal="disarmed", at=2)], 0),
        ([make_event(1), make_event(1, "withheld", refusal="same_movement", at=2)], 0),
        ([make_event(1, "withheld"), make_event(1, "unconfirmed", at=2), make_event(1, at=2)], 2),
    ],
)
def test_an_outcome_replaces_its_intent_and_no_duplicate_hides_a_pulse(
    record, journal, expected_index
):
    record.add_entries(serialize_entries(*journal))
    assert record.list_stimulations("s1") == [journal[expected_index]]
    for entry in reversed(journal):  # Copied again, in whatever order.
        record.add_entries(serialize_entries(entry))
        assert record.list_stimulations("s1")[0].stimulation == journal[expected_index].stimulation


@quick_settings
@given(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 4)), max_size=12))
def test_copying_again_after_any_crashes_changes_nothing(crashes):
    change = ArmingChange(**HEADER, id="a", at=1, armed=True, why="Armed.")
    journal = serialize_entries(
        *(
            make_setup(),
            change,
            make_event(2, "unconfirmed"),
            make_event(2),
            make_event(4, "unconfirmed"),
        ),
        *(
            make_event(4, "withheld"),
            make_event(6, "unconfirmed"),
            make_setup(session="s2", epoch=2),
        ),
    )
    with Record(":memory:") as record:
        for copied, trimmed in crashes:
            record.add_entries(journal[:copied])
            del journal[: min(copied, trimmed)]
        record.add_entries(journal)
        outcomes = [item.stimulation for item in record.list_stimulations("s1")]
        assert outcomes == ["delivered", "withheld", "unconfirmed"]
        assert record.list_arming_changes("s1") == [change]
        assert [record.get_session(name).state for name in ("s1", "s2")] == ["ended", "running"]


def test_stimulations_are_in_source_order(record):
    manual = make_event(0, id="press", verdict=None)
    record.add_entries(serialize_entries(make_event(5), manual, make_event(3), make_event(9)))
    assert record.list_stimulations("s1") == [make_event(3), make_event(5), manual, make_event(9)]


def test_dose_counts_unconfirmed_pulses_under_any_spelling_of_the_patient(record):
    other_events = (
        make_event(4, "withheld"),
        make_event(5, patient="P2"),
        make_event(6, patient=None),
    )
    record.add_entries(
        serialize_entries(
            make_event(1), make_event(2), make_event(3, "unconfirmed", patient="p1"), *other_events
        )
    )
    assert record.get_pulse_times("P1", since=1) == {"s1:2": 2, "s1:3": 3}


def test_a_session_keeps_its_setups_and_ends_when_its_station_goes_idle(record):
    setups = [make_setup(source=None), make_setup(epoch=2), make_setup("sham", epoch=3)]
    record.add_entries(serialize_entries(setups[0]))
    assert record.get_session("s1") is None
    record.add_entries(
        serialize_entries(*setups[1:], make_setup(station="next-door", session="s2"))
    )
    session = record.get_session("s1")
    assert (session.state, session.ended, session.software) == ("running", None, "1.0+abc")
    exercise = setups[1].exercise.model_dump_json().encode()
    assert session.exercise_hash == hashlib.sha256(exercise).hexdigest()
    assert record.setups("s1") == setups
    record.add_entries(serialize_entries(make_setup(epoch=4, source=None)))
    assert [(item.id, item.state) for item in record.list_sessions()] == [
        ("s2", "running"),
        ("s1", "ended"),
    ]


def test_a_session_left_open_is_interrupted_even_after_its_station_moves_on(record, monkeypatch):
    record.add_entries(serialize_entries(make_setup()))
    with monkeypatch.context() as later:
        then = time.time() + SAMPLE_TIMEOUT_S + 1
        later.setattr(time, "time", lambda: then)
        assert record.get_session("s1").state == "interrupted"
    record.interrupt_open_sessions()
    record.add_entries(
        serialize_entries(make_setup(epoch=2, source=None), make_setup(epoch=3, session="s2"))
    )
    assert record.get_session("s1").state == "interrupted"


def test_a_session_outlives_a_restart_of_the_dashboard_alone(record):
    record.add_entries(serialize_entries(make_setup()))
    record.interrupt_open_sessions()
    record.add_entries(
        serialize_entries(make_setup(epoch=2, source=None)), [pack_samples([make_sample(1)])]
    )
    assert record.get_session("s1").state == "ended"


def test_an_unreadable_entry_is_kept_and_blocks_no_other(record, path):
    record.add_entries(['{"kind": "new"}', *serialize_entries(make_event(1))])
    assert record.list_stimulations("s1") == [make_event(1)]
    with closing(sqlite3.connect(path)) as database:
        assert list(database.execute("SELECT * FROM unreadable_entries")) == [('{"kind": "new"}',)]


def test_an_older_file_is_migrated_and_a_newer_one_refused_untouched(path, monkeypatch):
    with Record(path) as record:
        record.add_entries(serialize_entries(make_event(1)))
    with monkeypatch.context() as newer:
        newer.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, ["CREATE TABLE notes (text)"]))
        with Record(path) as record:
            assert record.list_stimulations("s1") == [make_event(1)]
    before = path.read_bytes()
    with pytest.raises(StimloopError, match=r"newer stimloop.*Upgrade"):
        Record(path, must_open=False)
    assert path.read_bytes() == before


def test_a_failed_migration_leaves_the_file_as_it_was(path, monkeypatch):
    with Record(path) as record:
        record.add_entries(serialize_entries(make_event(1)))
    with monkeypatch.context() as newer:
        newer.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, ["DROP TABLE stimulations", "?"]))
        with pytest.raises(StimloopError):
            Record(path)
    with Record(path) as record:
        assert record.list_stimulations("s1") == [make_event(1)]


@pytest.mark.parametrize("kind", ["text", "database"])
def test_a_file_that_is_not_a_record_is_refused_unmodified(path, kind):
    if kind == "text":
        path.write_text("notes\n" * 100)
    else:
        with closing(sqlite3.connect(path)) as database:
            database.execute("CREATE TABLE other (x)")
    before = path.read_bytes()
    with pytest.raises(StimloopError, match=r"record\.sqlite"):
        Record(path)
    assert path.read_bytes() == before


def test_stimulations_without_criteria_are_otherwise_the_same(tmp_path):
    events = [
        make_event(2, verdict=make_step_verdict(2)),
        make_event(3.1 / 3, id="by-hand", verdict=None),
    ]
    with Record(tmp_path / "record.sqlite") as record:
        record.add_entries(serialize_entries(make_setup(), *events))
        assert record.list_stimulations("s1") == events
        events[0].verdict.criteria.clear()
        assert record.list_stimulations("s1", criteria=False) == events
