"""A restore revives nothing that was corrected or removed, in whatever order backups arrive."""

import random
import shutil
from itertools import permutations

import pytest

from harness.dashboard import factories
from harness.research.record_fixtures import (
    add_patient,
    add_session,
    invoke_cli,
    open_record_and_store,
)
from stimloop_clinic.accounts import open_accounts
from stimloop_clinic.audit import write_audit_entry
from stimloop_clinic.labels.store import count_labels, remove_label
from stimloop_clinic.patients import store as patients
from stimloop_core.errors import StimloopError
from stimloop_core.settings import load_settings
from stimloop_core.station.prescription import Prescription
from tests.released.archive import extract_archive
from tests.storage.helpers import PASSWORD, delete_files, dump_record, erase_patient, run_restore

pytestmark = pytest.mark.usefixtures("recovery_key")


def execute_sql(*statements):
    with open_record_and_store() as (record, _), record.open_transaction() as database:
        for statement in statements:
            database.execute(statement)


def replace_scores(value):
    with open_record_and_store() as (record, _):
        for score in patients.list_scores(record, "P1"):
            patients.remove_score(record, "P1", score.id)
        patients.add_score(record, "P1", patients.Score(scale="FMA", value=value))


def read_scores():
    with open_record_and_store() as (record, _):
        return [score.value for score in patients.list_scores(record, "P1")]


def set_prescription(**fields):
    prescription = Prescription(**factories.make_prescription(patient="P1", **fields))
    with open_record_and_store() as (record, _):
        patients.change_patient(
            record, "P1", lambda patient: patient.model_copy(update={"prescription": prescription})
        )


def read_patient():
    with open_record_and_store() as (record, _):
        return patients.get_patient(record, "P1")


def read_roles():
    return {
        account.name: account.role for account in open_accounts(load_settings()).list_accounts()
    }


@pytest.fixture
def first_backup(home, tmp_path):
    with open_record_and_store() as (record, _):
        add_patient(record, "P1", "s1")
        write_audit_entry(record, "ada", "added a patient", "P1")
        patients.set_locked(record, "pilot", True)
    replace_scores(4)
    set_prescription()
    execute_sql(
        "INSERT INTO schedules VALUES ('P1', 3, 0)",
        "INSERT INTO chosen_models VALUES ('squat', '', 'old')",
    )
    for name in ("models/old.json", "exercises/removed.toml", "exercises/edited.toml"):
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text("first")
    for name in ("ada", "bo"):
        invoke_cli("accounts", "add", name, "--role", "operator", input=PASSWORD)
    invoke_cli("backup", tmp_path / "first")
    return tmp_path / "first"


def correct_everything(home):
    replace_scores(48)
    set_prescription(mode="sham")
    with open_record_and_store() as (record, _):
        remove_label(record, "s1", "@rater", "s1:5")
        patients.set_locked(record, "pilot", False)
    execute_sql(
        "DELETE FROM schedules",
        "DELETE FROM chosen_models",
        "UPDATE adverse_events SET description = 'amended', version = 2",
    )
    (home / "models/old.json").unlink()
    (home / "exercises/removed.toml").unlink()
    (home / "exercises/edited.toml").write_text("second")
    invoke_cli("accounts", "remove", "bo")
    invoke_cli("accounts", "role", "ada", "viewer")


def assert_corrected(home):
    assert (read_scores(), read_patient().prescription.mode) == ([48], "sham")
    with open_record_and_store() as (record, _):
        for table in ("labels", "locked_trials", "schedules", "chosen_models"):
            assert record.fetch_rows(f"SELECT * FROM {table}") == []
        assert record.fetch_rows("SELECT description FROM adverse_events") == [("amended",)]
        assert count_labels(record) == []
    files = [*home.glob("models/*"), *home.glob("exercises/*")]
    assert {path.name: path.read_text() for path in files} == {"edited.toml": "second"}
    assert read_roles() == {"ada": "viewer"}


def test_restore_revives_no_correction(home, first_backup):
    correct_everything(home)
    result = run_restore(first_backup)
    assert set(result["added"].values()) == {0}
    assert result["left_removed"] > 0
    assert_corrected(home)
    assert read_patient().prescription_confirmed


@pytest.mark.parametrize("order", list(permutations(["first", "second"])))
def test_new_computer_ends_with_the_newer_backup(home, first_backup, order, tmp_path, monkeypatch):
    correct_everything(home)
    invoke_cli("backup", tmp_path / "second")
    monkeypatch.setenv("STIMLOOP_HOME", str(tmp_path / "new"))
    for name in order:
        run_restore(tmp_path / name)
    assert_corrected(tmp_path / "new")
    assert not read_patient().prescription_confirmed


def test_correction_on_a_new_computer_survives_a_newer_backup(first_backup, tmp_path, monkeypatch):
    with open_record_and_store() as (record, _):
        add_session(record, "later", "P1")
    invoke_cli("backup", tmp_path / "second")
    monkeypatch.setenv("STIMLOOP_HOME", str(tmp_path / "new"))
    run_restore(first_backup)
    correct_everything(tmp_path / "new")
    execute_sql("UPDATE adverse_events SET description = 'amended'")
    assert run_restore(tmp_path / "second")["added"]["sessions"] == 1
    execute_sql("DELETE FROM adverse_events WHERE session = 'later'")
    assert_corrected(tmp_path / "new")


def test_table_of_a_later_migration_is_covered(home, tmp_path):
    execute_sql("CREATE TABLE later (note TEXT)", "INSERT INTO later VALUES ('a'), ('a'), ('b')")
    invoke_cli("backup", tmp_path / "first")
    execute_sql("DELETE FROM later WHERE rowid != 1")
    expected = dump_record(home)
    assert run_restore(tmp_path / "first")["left_removed"] == 2
    assert dump_record(home) == expected


@pytest.mark.parametrize("target", ["home", "restored"])
def test_released_backup_revives_no_correction(target, tmp_path, monkeypatch):
    directory = extract_archive(tmp_path)
    monkeypatch.setenv("STIMLOOP_HOME", str(home := directory / target))
    if target == "restored":
        run_restore(directory / "backup.zip")
    tables = ("scores", "labels", "schedules", "locked_trials", "chosen_models")
    execute_sql(*(f"DELETE FROM {table}" for table in tables))
    (home / "exercises/knee-bend.toml").unlink()
    for name in read_roles():
        invoke_cli("accounts", "remove", name)
    run_restore(directory / "backup.zip")
    with open_record_and_store() as (record, _):
        assert [record.fetch_rows(f"SELECT * FROM {table}") for table in tables] == [[]] * len(
            tables
        )
    assert (list(home.glob("exercises/*")), read_roles()) == ([], {})


def test_lost_accounts_file_revives_no_changed_account(home, first_backup):
    invoke_cli("accounts", "role", "bo", "viewer")
    (home / "accounts.sqlite").unlink()
    run_restore(first_backup)
    assert read_roles() == {"ada": "operator"}


def test_lost_record_revives_no_removed_account(home, first_backup):
    for name in ("ada", "bo"):
        invoke_cli("accounts", "remove", name)
    delete_files(home, "record.sqlite*")
    run_restore(first_backup)
    assert read_roles() == {}


def test_lost_directory_is_restored(home, first_backup):
    shutil.rmtree(home / "exercises")
    assert run_restore(first_backup)["added"]["files"] == 2
    assert (home / "exercises/edited.toml").read_text() == "first"


def test_newer_backup_without_an_erased_patient_is_refused(first_backup, tmp_path, monkeypatch):
    erase_patient("P1")
    invoke_cli("backup", tmp_path / "second")
    monkeypatch.setenv("STIMLOOP_HOME", str(tmp_path / "new"))
    run_restore(first_backup)
    with pytest.raises(StimloopError, match="erased before the backup was made: p1"):
        run_restore(tmp_path / "second")
    run_restore(tmp_path / "second", "--with-erased")
    assert read_scores() == [4]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_backups_in_any_order_give_the_newest_state(seed, tmp_path, monkeypatch):
    generator = random.Random(seed)
    with open_record_and_store() as (record, _):
        add_patient(record, "P1", "s1")
    backups = [tmp_path / str(index) for index in range(5)]
    for backup in backups:
        replace_scores(expected_score := generator.choice([4, 48]))
        set_prescription(mode=(expected_mode := generator.choice(["sham", "paired"])))
        with open_record_and_store() as (record, _):
            patients.set_locked(record, "pilot", expected_lock := generator.random() < 0.5)
        invoke_cli("backup", backup)
    monkeypatch.setenv("STIMLOOP_HOME", str(tmp_path / "new"))
    for backup in generator.sample(backups, len(backups)):
        run_restore(backup)
    assert (read_scores(), read_patient().prescription.mode) == ([expected_score], expected_mode)
    with open_record_and_store() as (record, _):
        assert patients.is_locked(record, "pilot") == expected_lock
