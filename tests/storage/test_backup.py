import json
import random
import time
from zipfile import ZipFile

import pytest

from harness.dashboard import factories
from harness.research.record_fixtures import (
    add_patient,
    add_session,
    invoke_cli,
    open_record_and_store,
)
from harness.servers import start_redis_server
from stimloop_clinic.accounts import open_accounts
from stimloop_clinic.audit import list_audit_entries, write_audit_entry
from stimloop_clinic.context import ClinicContext
from stimloop_clinic.dose import reconcile_dose
from stimloop_clinic.patients.erasure import DOSE_RETENTION_S, drop_expired_doses, read_patient_rows
from stimloop_clinic.patients.store import change_patient, get_patient
from stimloop_core.errors import StimloopError
from stimloop_core.running import clock
from stimloop_core.settings import load_settings
from stimloop_core.state import keys
from stimloop_core.state.setups import write_setup
from stimloop_core.state.store import Change
from stimloop_core.station.dose import DAY_S, Ledger
from stimloop_core.station.trial import (
    allocate_patients,
    read_allocation,
    read_unblinded_arms,
    unblind_patients,
)
from tests.storage.helpers import PASSWORD, dump_record, erase_patient, run_restore

pytestmark = pytest.mark.usefixtures("recovery_key")
MODEL = keys.model("a" * 64)


def read_ledger(store, code):
    return Ledger.model_validate_json(store.get(keys.dose(code))[0] or "{}")


def count_daily_pulses(store, code):
    now = clock.now()
    return (
        read_ledger(store, code)
        .rebase_to_clock(now, now.monotonic)
        .count_recent_pulses(DAY_S, now.monotonic)
    )


def add_pulse(store, code, age_s):
    now = clock.now()
    ledger = (
        read_ledger(store, code)
        .rebase_to_clock(now, 0)
        .with_pulse(now.monotonic - age_s, "s1", None)
    )
    store.commit(Change(put={keys.dose(code): ledger.model_dump_json()}))


@pytest.fixture
def backup(home, tmp_path):
    """A backup of a clinic with a running session, whose setup is still in the journal."""
    with open_record_and_store() as (record, store):
        add_patient(record, "P1", "s1")
        allocate_patients(store, "pilot", {"P2": "sham", "P3": "paired"}, "statistician")
        write_setup(store, factories.make_setup(session="under-way"))
        store.commit(Change(put={MODEL: "{}", keys.command("main"): "arm"}))
        for age_s in (300, 200):
            add_pulse(store, "P2", age_s)
    (home / "models").mkdir()
    (home / "models" / "mine.json").write_text("{}")
    invoke_cli("accounts", "add", "ada", "--role", "operator", input=PASSWORD)
    invoke_cli("backup", tmp_path / "backup.zip")
    return tmp_path / "backup.zip"


@pytest.fixture(params=["sqlite", pytest.param("redis", marks=pytest.mark.system)])
def new_home(request, backup, tmp_path, monkeypatch):
    monkeypatch.setenv("STIMLOOP_HOME", str(tmp_path / "new"))
    if request.param == "sqlite":
        yield tmp_path / "new"
        return
    with start_redis_server(tmp_path) as server:
        monkeypatch.setenv("STIMLOOP_REDIS", server.url)
        yield tmp_path / "new"


def test_a_new_computer_gets_everything_but_a_session_to_arm(home, backup, new_home):
    assert backup.stat().st_mode & 0o077 == 0
    for _ in range(2):  # The second pass restores this store's own backup, which adds nothing.
        invoke_cli("restore", "-", input=backup.read_bytes())
        backup.write_bytes(invoke_cli("backup", "-").stdout_bytes)
    assert dump_record(new_home) == dump_record(home)
    assert (new_home / "models" / "mine.json").read_text() == "{}"
    assert open_accounts(load_settings()).verify_password("ada", PASSWORD) == "ada"
    with open_record_and_store() as (record, store):
        assert record.get_session("under-way")
        assert (count_daily_pulses(store, "P2"), read_allocation(store, "P2").arm) == (2, "sham")
        assert store.get(MODEL, keys.setup("main"), keys.command("main")) == ["{}", None, None]
        assert sum("adverse" in entry.act for entry in list_audit_entries(record)) == 1
        add_session(record, "later", "P1")
        assert sum("adverse" in entry.act for entry in list_audit_entries(record)) == 2


def test_s4_an_old_backup_lowers_no_dose_and_undoes_nothing(backup):
    with open_record_and_store() as (record, store):
        add_pulse(store, "P2", 100)
        add_session(record, "later", "P1", at=time.time() + 60)
        change_patient(record, "P1", lambda p: p.model_copy(update={"notes": "a pacemaker"}))
        unblind_patients(store, "pilot", "doctor", "fainted", "P2")
        invoke_cli("accounts", "add", "bo", input=PASSWORD)
        invoke_cli("accounts", "remove", "ada")
        added = json.loads(invoke_cli("restore", backup, "--json").stdout)["added"]
        assert set(added.values()) == {0}
        assert (
            count_daily_pulses(store, "P2"),
            read_ledger(store, "P2").get_session_dose("s1").pulses,
        ) == (
            3,
            3,
        )
        assert (len(record.get_pulse_times("P1", 0)), get_patient(record, "P1").notes) == (
            4,
            "a pacemaker",
        )
        assert (read_unblinded_arms(store, "pilot"), read_allocation(store, "P2")) == (
            {"p2": "sham"},
            None,
        )
    assert [account.name for account in open_accounts(load_settings()).list_accounts()] == ["bo"]


def test_s4_pulses_that_only_the_record_still_knows_are_counted(home, backup):
    with open_record_and_store() as (record, _):
        add_session(record, "later", "P2")
    for file in home.glob("state.sqlite*"):
        file.unlink()
    for _ in range(2):
        invoke_cli("restore", backup)
        with open_record_and_store() as (record, store):
            reconcile_dose(ClinicContext(load_settings(), record, store), "P2")
            assert count_daily_pulses(store, "P2") == 4


def test_another_allocation_under_the_same_name_is_refused(backup, new_home):
    with open_record_and_store() as (record, store):
        allocate_patients(store, "Pilot", {"p2": "paired"}, "statistician")
        with pytest.raises(StimloopError, match="another allocation") as refusal:
            invoke_cli("restore", backup)
        assert "p2" not in str(refusal.value).lower()
        assert (record.list_sessions(), count_daily_pulses(store, "P2")) == ([], 0)


@pytest.fixture
def backup_before_erasure(home, tmp_path):
    """A backup of two patients in one trial, after which Gone-1 is erased."""
    with open_record_and_store() as (record, store):
        allocate_patients(store, "pilot", {"Gone-1": "sham", "Kept-2": "paired"}, "statistician")
        for code in ("Kept-2", "Gone-1"):
            add_patient(record, code, f"of-{code}")
            write_audit_entry(record, "ada", "added a patient", code)
            store.commit(Change(put={keys.scores(code, "squat"): "[0.7]"}))
        add_pulse(store, "Gone-1", 100)
    invoke_cli("backup", tmp_path / "before.zip")
    erase_patient("Gone-1")
    return tmp_path / "before.zip"


@pytest.mark.parametrize("lost", ["nothing", "record.sqlite", "state.sqlite"])
def test_an_erased_patient_stays_erased_and_nobody_else_is_lost(
    home, backup_before_erasure, lost, monkeypatch
):
    original = dump_record(home)
    for file in home.glob(f"{lost}*"):
        file.unlink()
    for _ in range(2):
        assert run_restore(backup_before_erasure)["left_erased"] == 1
    assert dump_record(home) == original
    assert b"gone-1" not in b"".join(f.read_bytes() for f in home.glob("record.sqlite*")).lower()
    with open_record_and_store() as (record, store):
        assert {entry.patient for entry in list_audit_entries(record)} == {None, "Kept-2"}
        assert read_allocation(store, "Kept-2").arm == "paired"
        assert store.get(keys.scores("Kept-2", "squat")) == ["[0.7]"]
        assert count_daily_pulses(store, "Gone-1") == 1  # S4
        now = clock.now()
        later = clock.Instant(now.monotonic + DOSE_RETENTION_S + 1, now.wall, now.boot)
        monkeypatch.setattr(clock, "now", lambda: later)
        drop_expired_doses(store)
        assert "gone-1" not in str([(key, store.get(key)) for key in store.list_keys("")]).lower()


def test_a_new_patient_who_reuses_an_erased_code_is_restored(home, backup_before_erasure, tmp_path):
    with open_record_and_store() as (record, store):
        allocate_patients(store, "later", {"gone-1": "paired"}, "statistician")
        add_patient(record, "gone-1", "another-person")
        write_audit_entry(record, "ada", "added a patient", "gone-1")
    invoke_cli("backup", tmp_path / "after.zip")
    original = dump_record(home)
    for file in home.glob("record.sqlite*"):
        file.unlink()
    assert run_restore(tmp_path / "after.zip")["left_erased"] == 0
    assert run_restore(backup_before_erasure)["left_erased"] == 1
    assert dump_record(home) == original


def test_a_patient_restored_with_erased_survives_later_restores(
    home, backup_before_erasure, tmp_path
):
    assert run_restore(backup_before_erasure, "--with-erased")["added"]["patients"] == 1
    invoke_cli("backup", tmp_path / "after.zip")
    for file in home.glob("record.sqlite*"):
        file.unlink()
    assert run_restore(tmp_path / "after.zip")["added"]["patients"] == 2
    with open_record_and_store() as (record, store):
        assert read_patient_rows(record, "Gone-1")["labels"]
        assert read_allocation(store, "Gone-1").arm == "sham"


def test_a_new_computer_learns_of_an_erasure_from_a_later_backup(
    backup_before_erasure, tmp_path, monkeypatch
):
    invoke_cli("backup", tmp_path / "after.zip")
    monkeypatch.setenv("STIMLOOP_HOME", str(tmp_path / "new"))
    run_restore(tmp_path / "after.zip")
    (tmp_path / "new" / "record.sqlite").unlink()
    assert run_restore(backup_before_erasure)["left_erased"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--unencrypted"]])
def test_a_damaged_backup_changes_nothing_or_loses_nothing(
    home, backup, flags, tmp_path, monkeypatch
):
    backup.write_bytes(invoke_cli("backup", "-", *flags).stdout_bytes)
    original, rng, refusal_count = backup.read_bytes(), random.Random(1), 0
    offsets = [*rng.sample(range(len(original)), 5), *range(0, 60, 14), *range(-220, 0, 18), -36]
    flipped = (original[:at] + bytes([original[at] ^ 0x55]) + original[at:][1:] for at in offsets)
    for n, content in enumerate([b"", original[:-30], b"patient,arm\n", *flipped]):
        monkeypatch.setenv("STIMLOOP_HOME", str(new := tmp_path / str(n)))
        try:
            invoke_cli("restore", "-", input=content)
        except StimloopError:
            refusal_count += 1
            assert [path.name for path in new.iterdir()] == [".backup.lock"]
        else:
            assert dump_record(new) == dump_record(home)
            assert (new / "models" / "mine.json").exists()
    assert refusal_count > 5


def test_only_models_and_exercises_are_unpacked(backup, tmp_path, monkeypatch):
    backup.write_bytes(invoke_cli("backup", "-", "--unencrypted").stdout_bytes)
    with ZipFile(backup, "a") as archive:
        for name in ("../outside", "models/../../outside", "stimloop.toml", "relays/key"):
            archive.writestr(name, "x")
    monkeypatch.setenv("STIMLOOP_HOME", str(tmp_path / "new"))
    invoke_cli("restore", backup)
    assert not {"outside", "stimloop.toml", "key"} & {path.name for path in tmp_path.rglob("*")}


def test_restore_leaves_a_damaged_local_record_unchanged(home, backup):
    (home / "record.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(StimloopError, match="move that file"):
        invoke_cli("restore", backup)
    assert (home / "record.sqlite").read_bytes() == b"not a database" * 100
