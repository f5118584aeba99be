"""The adverse event rule on a real record and state store, and the migration of version 1 rows."""

import json
import shlex
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from harness.dashboard import factories
from harness.research.record_fixtures import INJECTION_TEXT, invoke_cli
from stimloop_clinic.adverse_events import (
    AdverseEventReport,
    Amendment,
    StopFailedError,
    amend_adverse_event,
    list_adverse_events,
    list_blocking_events,
    report_adverse_event,
)
from stimloop_clinic.audit import list_audit_entries
from stimloop_clinic.context import ClinicContext, record_pending_falls
from stimloop_clinic.patients.erasure import compact_files, erase_rows
from stimloop_clinic.session_rules import get_session_refusal
from stimloop_clinic.storage import schema
from stimloop_clinic.storage.record import Record, RecordUnavailable
from stimloop_clinic.versions import StaleVersionError
from stimloop_core.errors import StimloopError
from stimloop_core.settings import load_settings
from stimloop_core.state.setups import end_session, write_setup
from stimloop_core.state.sqlite import SqliteStore
from stimloop_core.state.store import Change
from stimloop_core.station.commands import ADVERSE_EVENT_REASON
from stimloop_core.station.setup import Source
from stimloop_core.wire.events import ArmingChange
from tests.released.archive import extract_archive


class ClinicFixture:
    """P1 is in session s1 at east and P2 in s2 at west. Both setups are only in the journal."""

    def __init__(self, record, store):
        self.record, self.store, self.stopped_stations = record, store, []
        self.stop_station = self.stopped_stations.append
        write_setup(store, factories.make_setup(patient="P1", station="east", session="s1"))
        write_setup(store, factories.make_setup(patient="P2", station="west", session="s2"))

    def report_event(self, **fields):
        defaults = {"id": "e1", "patient": "p1", "session": "s1", "description": "Dizzy"}
        report = AdverseEventReport(**defaults | fields)
        return report_adverse_event(
            self.store, lambda: self.record, report, "ada", self.stop_station
        )

    def amend_event(self, version, **fields):
        amendment = Amendment(**fields)
        return amend_adverse_event(
            self.store, self.record, "e1", str(version), amendment, "bo", self.stop_station
        )


@pytest.fixture
def clinic(home):
    with Record(home / "record.sqlite") as record, closing(SqliteStore(home / "state.sqlite")) as s:
        yield ClinicFixture(record, s)


def build_arming_entry(event_id, reason, session="s1"):
    header = factories.HEADER | {"session": session}
    change = ArmingChange(**header, id=event_id, at=5, armed=False, why=reason, by="ada")
    return change.model_copy(update={"adverse": True}).model_dump_json()


@pytest.mark.parametrize("kind", ["fall", "symptom"])
def test_blocking_event_refuses_stimulation_until_it_is_cleared(clinic, kind):
    context = ClinicContext(load_settings(), clinic.record, clinic.store)
    setup = factories.make_setup(patient="P1")
    clinic.report_event(id="e0")
    assert get_session_refusal(context, setup) is None
    clinic.report_event(kind=kind)
    assert f"blocked for P1 after a {kind}" in get_session_refusal(context, setup)
    assert get_session_refusal(context, setup.model_copy(update={"practice": True})) is None
    assert get_session_refusal(context, factories.make_setup(patient="P2")) is None
    clinic.amend_event(1, cleared=True)
    assert get_session_refusal(context, setup) is None


@pytest.mark.parametrize(("kind", "event_count"), [("camera", 1), ("file", 0)])
def test_journalled_fall_is_an_adverse_event_before_the_next_clearance(clinic, kind, event_count):
    source = Source(kind=kind, location="0")
    setup = factories.make_setup(patient="P3", station="north", session="s3")
    setup = write_setup(clinic.store, setup.model_copy(update={"source": source}))
    fall = ArmingChange(**setup.build_header(), id="f", at=5, armed=False, why="", fall_at=3)
    clinic.store.commit(Change(journal=[fall.model_dump_json()]))
    for _ in range(2):
        record_pending_falls(ClinicContext(load_settings(), clinic.record, clinic.store))
    assert len(list_blocking_events(clinic.record, "p3")) == event_count
    entries = [(entry.by, entry.act) for entry in list_audit_entries(clinic.record, patient="P3")]
    assert entries == [("stimloop", "recorded an adverse event")] * event_count


def test_report_stops_only_the_station_of_its_patient(clinic):
    event = clinic.report_event()
    assert (event.patient, event.session, event.reported_by) == ("P1", "s1", "ada")
    assert (list_adverse_events(clinic.record), clinic.stopped_stations) == ([event], ["east"])


def test_report_after_the_session_stops_nothing_until_the_patient_returns(clinic):
    end_session(clinic.store, "east")
    write_setup(clinic.store, factories.make_setup(patient="P3", station="east", session="s3"))
    clinic.report_event()
    assert clinic.stopped_stations == []
    write_setup(clinic.store, factories.make_setup(patient="P1", station="north", session="s4"))
    assert clinic.report_event(id="e2").session == "s1"
    assert clinic.stopped_stations == ["north"]


def test_concurrent_and_late_retries_record_one_event(clinic):
    with ThreadPoolExecutor(4) as pool:
        events = list(pool.map(lambda _: clinic.report_event(), range(4)))
    assert events == list_adverse_events(clinic.record) * 4
    amended = clinic.amend_event(1, description="Faint")
    assert [clinic.report_event()] == [amended] == list_adverse_events(clinic.record)
    assert [act.act for act in list_audit_entries(clinic.record)].count(
        "recorded an adverse event"
    ) == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"description": "Another"}, "An earlier report with the id e1"),
        ({"id": "e2", "session": "s2"}, "belongs to patient P2"),
        ({"id": "e2", "session": "s9"}, "no session s9"),
    ],
)
def test_inconsistent_report_stops_and_is_refused(clinic, fields, message):
    event = clinic.report_event()
    with pytest.raises(StimloopError, match=f"east is stopped.*NOT recorded.*{message}"):
        clinic.report_event(**fields)
    assert list_adverse_events(clinic.record) == [event]


def test_full_disk_stops_and_reports_that_nothing_is_recorded(clinic):
    clinic.report_event(id="e0")
    clinic.record.fetch_rows("PRAGMA max_page_count = 1")
    with pytest.raises(RecordUnavailable, match=r"east is stopped.*NOT recorded.*full"):
        clinic.report_event(description="頭" * 2000)
    assert (len(list_adverse_events(clinic.record)), clinic.stopped_stations) == (1, ["east"] * 2)
    clinic.record.fetch_rows("PRAGMA max_page_count = 100000")
    assert clinic.report_event(description="頭" * 2000) in list_adverse_events(clinic.record)


def test_failed_stop_is_reported_and_the_event_is_recorded(clinic):
    def fail_stop(station):
        raise StimloopError("Press the relay's button.")

    clinic.stop_station = fail_stop
    with pytest.raises(StopFailedError, match=r"STOP FAILED.*relay's button.*event is recorded"):
        clinic.report_event()
    assert len(list_adverse_events(clinic.record)) == 1


def test_report_without_a_state_store_finds_the_station_in_the_record(clinic, tmp_path):
    clinic.report_event(id="e0")
    clinic.store = SqliteStore(tmp_path / "missing" / "state.sqlite")
    assert clinic.report_event().id == "e1"
    assert clinic.stopped_stations == ["east", "east"]


def test_amendment_needs_the_current_version_and_audits_both_values(clinic):
    clinic.report_event()
    moved = clinic.amend_event(1, description="Faint", session="s2")
    assert (moved.patient, moved.version, clinic.stopped_stations) == ("P2", 2, ["east", "west"])
    [act] = list_audit_entries(clinic.record, patient="P2")
    assert 'patient from "P1" to "P2"' in act.detail
    assert 'description from "Dizzy" to "Faint"' in act.detail
    with pytest.raises(StaleVersionError):
        clinic.amend_event(1, retracted=True)
    with pytest.raises(StimloopError, match="belongs to patient P2"):
        clinic.amend_event(2, patient="P1")
    retracted = clinic.amend_event(2, retracted=True)
    assert list_adverse_events(clinic.record) == []
    assert list_adverse_events(clinic.record, include_retracted=True) == [retracted]


@pytest.mark.parametrize("is_migrated", [False, True])
def test_erasure_removes_the_description_of_a_moved_event_everywhere(clinic, home, is_migrated):
    clinic.report_event(id="other", description="Cough")
    if is_migrated:
        clinic.record.add_entries([build_arming_entry("e1", "Adverse event: Dizzy")])
    else:
        clinic.report_event()
    clinic.amend_event(1, session="s2")
    erase_rows(clinic.record, "P2")
    compact_files(clinic.record, clinic.store)
    content = b"".join(path.read_bytes() for path in home.glob("record.sqlite*"))
    assert (b"Dizzy" in content, b"Cough" in content) == (False, True)


def test_version_1_events_migrate_once_from_the_record_and_the_journal(tmp_path, monkeypatch):
    path = tmp_path / "record.sqlite"
    stored_entry = build_arming_entry("stored", f"Adverse event: {INJECTION_TEXT}")
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:1])
        Record(path).close()
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("INSERT INTO sessions VALUES ('s1', 'main', 'P1', '', '', '', 0, 0, 1, 0)")
        database.execute("INSERT INTO arming_changes VALUES ('stored', 's1', ?)", [stored_entry])
    journal = [
        stored_entry,
        factories.make_setup(patient="P2", session="s2").model_dump_json(),
        build_arming_entry("pending", "Adverse event: Headache", session="s2"),
        build_arming_entry("idle", "Adverse event: Fall", session="never-started"),
        build_arming_entry("current", ADVERSE_EVENT_REASON),
    ]
    with Record(path) as record:
        record.add_entries(journal * 2)
        events = [(e.id, e.patient, e.description) for e in list_adverse_events(record)]
        assert events == [
            ("stored", "P1", INJECTION_TEXT),
            ("pending", "P2", "Headache"),
            ("idle", "", "Fall"),
        ]
        changes = {(change.adverse, change.why) for change in record.list_arming_changes("s1")}
        assert changes == {(True, ADVERSE_EVENT_REASON)}


def test_commands_add_list_and_amend(clinic):
    arguments = ("adverse", "add", "--patient", "P1", "--session", "s1", "--id", "e1", "Dizzy")
    for _ in range(2):
        assert invoke_cli(*arguments).stdout.startswith("Recorded: e1 (version 1)")
    invoke_cli("adverse", "amend", "e1", "--version", 1, "--session", "s2", "--retract")
    with pytest.raises(StaleVersionError):
        invoke_cli("adverse", "amend", "e1", "--version", 1, "--reinstate")
    [event] = json.loads(invoke_cli("adverse", "list", "--patient", "p2", "--json").stdout)
    assert (event["session"], event["retracted"], event["version"]) == ("s2", True, 2)


def test_add_in_an_empty_directory_is_refused_and_creates_nothing(home):
    with pytest.raises(StimloopError, match="holds no record"):
        invoke_cli("adverse", "add", "--patient", "P1", "--session", "s1", "Dizzy")
    assert list(home.iterdir()) == []


def test_stop_with_nothing_running_gives_the_command_that_records(clinic):
    invoke_cli("session", "list")
    with pytest.raises(StimloopError, match=r"NOT recorded\. No patient") as raised:
        invoke_cli("stop", "--adverse", "-it's bad")
    assert list_adverse_events(clinic.record) == []
    [line] = [line for line in str(raised.value).splitlines() if "--patient P1" in line]
    invoke_cli(*shlex.split(line)[1:])
    [event] = list_adverse_events(clinic.record)
    assert (event.patient, event.description) == ("P1", "-it's bad")


@pytest.mark.parametrize("home_name", ["home", "new"])
def test_restoring_a_released_backup_duplicates_no_event(tmp_path, monkeypatch, home_name):
    extract_archive(tmp_path)
    monkeypatch.setenv("STIMLOOP_HOME", str(tmp_path / home_name))
    expected = [("P01", "Dizzy after a pulse")]
    if home_name == "home":
        expected.append(("P02", "Headache"))  # In the released state store's journal only.
    for _ in range(2):
        invoke_cli("restore", tmp_path / "backup.zip")
        events = json.loads(invoke_cli("adverse", "list", "--json").stdout)
        assert [(event["patient"], event["description"]) for event in events] == expected
