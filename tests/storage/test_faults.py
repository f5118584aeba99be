"""Damaged files, failing disks and killed processes."""

import json
import os
import random
import resource
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from harness.dashboard import factories
from harness.research.record_fixtures import add_patient, invoke_cli, open_record_and_store
from harness.stack import STIMLOOP, run_stimloop
from stimloop_clinic.backup import creation
from stimloop_clinic.patients import store as patients
from stimloop_core.errors import StimloopError
from stimloop_core.state import keys
from stimloop_core.state.setups import end_session, write_setup
from stimloop_core.state.store import Change
from stimloop_core.station.trial import allocate_patients, read_allocation
from tests.released.processes import wait_until
from tests.storage.helpers import erase_patient, flip_bit, run_restore, search_files

pytestmark = pytest.mark.usefixtures("recovery_key")
PAGE_BYTES = 4096


@pytest.fixture
def backup(tmp_path):
    with open_record_and_store() as (record, store):
        for code in ("Erased-1", "Other-2"):
            add_patient(record, code, f"of-{code}")
        allocate_patients(store, "pilot", {"Other-2": "sham"}, "statistician")
    invoke_cli("backup", tmp_path / "backup")
    return tmp_path / "backup"


def get_root_page_offset(path, table):
    with closing(sqlite3.connect(path)) as database:
        query = "SELECT rootpage FROM sqlite_master WHERE name = ?"
        return (database.execute(query, [table]).fetchone()[0] - 1) * PAGE_BYTES


def overwrite_page(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xa5" * PAGE_BYTES)


def flip_sample_bit(path):
    with closing(sqlite3.connect(path)) as database:
        [body] = database.execute("SELECT body FROM sample_chunks").fetchone()
    flip_bit(path, path.read_bytes().index(body[:100]) + 50)


RECORD_FAULTS = {
    "zero bytes": lambda path: path.write_bytes(b""),
    "header": lambda path: overwrite_page(path, 0),
    "sample bit": flip_sample_bit,
    "scores page": lambda path: overwrite_page(path, get_root_page_offset(path, "scores")),
}


@pytest.mark.parametrize("fault", RECORD_FAULTS)
def test_damaged_record_is_refused_and_can_be_salvaged(home, backup, fault, tmp_path, monkeypatch):
    with open_record_and_store() as (record, _):
        add_patient(record, "Later-3", "of-Later-3")
    RECORD_FAULTS[fault](home / "record.sqlite")
    for _ in range(2):
        with pytest.raises(StimloopError, match=r"is damaged.*--salvage"):
            invoke_cli("backup", tmp_path / "refused")
    assert [path.name for path in tmp_path.iterdir()] == ["backup"]
    result = json.loads(invoke_cli("backup", tmp_path / "salvage", "--salvage", "--json").stdout)
    assert len(result["omitted"]) == 1
    monkeypatch.setenv("STIMLOOP_HOME", str(tmp_path / "new"))
    run_restore(tmp_path / "salvage")
    run_restore(backup)
    with open_record_and_store() as (record, store):
        assert bool(record.get_session("of-Later-3")) == (fault in ("sample bit", "scores page"))
        assert len(list(record.iter_samples("of-Erased-1"))) == 3
        assert len(patients.list_scores(record, "Other-2")) == 1
        assert read_allocation(store, "Other-2").arm == "sham"


def test_backup_that_reads_back_differently_is_not_published(backup, tmp_path, monkeypatch):
    def sync_to_faulty_disk(file):
        file.flush()
        os.pwrite(file.fileno(), b"\xa5" * 512, 100_000)

    monkeypatch.setattr(creation, "sync_file", sync_to_faulty_disk)
    for flags in ([], ["--unencrypted"]):
        with pytest.raises(StimloopError, match="did not read back"):
            invoke_cli("backup", tmp_path / "faulty", *flags)
    assert list(tmp_path.iterdir()) == [backup]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["header", "journal page", "schema", "value"])
def test_damaged_store_names_its_remedy_and_is_kept(home, backup, fault, tmp_path):
    path = home / "state.sqlite"
    if fault == "value":
        with open_record_and_store() as (_, store):
            store.commit(Change(put={keys.dose("Other-2"): '{"edges": [1'}))
    elif fault == "schema":
        flip_bit(path, path.read_bytes().index(b"cursor INTEGER"))
    else:
        overwrite_page(path, 0 if fault == "header" else get_root_page_offset(path, "journal"))
    damaged_content = path.read_bytes()
    commands = [("backup", tmp_path / "next"), ("restore", backup)]
    for arguments in commands + [("export", tmp_path / "export")] * (fault != "value"):
        with pytest.raises(StimloopError, match="stimloop store repair"):
            invoke_cli(*arguments)
    assert "state store" in invoke_cli("backup", tmp_path / "salvage", "--salvage").stderr
    invoke_cli("store", "repair", tmp_path / "damaged")
    assert (tmp_path / "damaged/state.sqlite").read_bytes() == damaged_content
    with open_record_and_store() as (_, store):
        assert bool(read_allocation(store, "Other-2")) == (fault != "header")
    for arguments in commands:
        invoke_cli(*arguments)
    with open_record_and_store() as (_, store):
        assert read_allocation(store, "Other-2").arm == "sham"


@pytest.mark.parametrize("key", [keys.STATIONS, keys.setup("main"), keys.epoch("main")])
def test_unparseable_setup_names_its_remedy(key, tmp_path):
    with open_record_and_store() as (_, store):
        write_setup(store, factories.make_setup(station="main"))
        store.commit(Change(put={key: "{damaged"}))
        with pytest.raises(StimloopError, match="stimloop store repair"):
            end_session(store, "main")
    invoke_cli("store", "repair", tmp_path / "damaged")
    with open_record_and_store() as (_, store):
        assert write_setup(store, factories.make_setup(station="main")).epoch


@pytest.mark.parametrize("name", ["record.sqlite", "state.sqlite"])
def test_random_damage_gives_a_backup_or_a_message(home, backup, name, tmp_path):
    generator, original = random.Random(1), (home / name).read_bytes()
    offsets = [offset for offset, byte in enumerate(original) if byte]
    for index, offset in enumerate(generator.sample(offsets, 6)):
        (home / name).write_bytes(original)
        flip_bit(home / name, offset)
        try:
            invoke_cli("backup", tmp_path / str(index))
        except StimloopError as error:
            message = str(error)
        else:
            message = ""
        if message:
            assert "--salvage" in message or "store repair" in message
            invoke_cli("backup", tmp_path / str(index), "--salvage")
        assert run_restore(tmp_path / str(index), "--check")


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["restore", "backup"], ["backup", "next"]])
def test_failed_write_is_reported_as_such(backup, arguments, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    result = run_stimloop(*arguments, cwd=tmp_path, preexec_fn=limit_file_size)
    assert result.returncode == 2
    assert result.stderr.startswith("Error: Cannot write")
    assert "damaged" not in result.stderr


@pytest.mark.parametrize("arguments", [["backup", "-"], ["exercises", "list"]])
def test_full_standard_output_gives_one_message(backup, arguments):
    with open("/dev/full", "wb") as full:  # noqa: PTH123
        result = subprocess.run(
            [*STIMLOOP, *arguments], stdout=full, stderr=subprocess.PIPE, text=True, check=False
        )
    assert result.returncode == 2
    [line] = result.stderr.splitlines()
    assert "No space left" in line


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("name", ["backup", "restore"])
def test_killed_command_leaves_no_copy_after_erasure(home, backup, name, signal_number):
    """Each process blocks on a pipe, while its copy of the record is on the disk."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*STIMLOOP, name, "-"], **pipes) as process:
        if name == "backup":
            process.stdout.read(1000)
        else:
            process.stdin.write(backup.read_bytes()[:-1])
            process.stdin.flush()
        wait_until(lambda: any(search_files(path, "Erased-1") for path in home.glob(".backup-*")))
        process.send_signal(signal_number)
        assert process.wait(30) != 0
    assert bool(list(home.glob(".backup-*"))) == (signal_number == signal.SIGKILL)
    erase_patient("Erased-1")
    assert search_files(home, "Erased-1") == []


def test_draft_of_a_killed_backup_is_removed_by_erasure(backup, tmp_path):
    script = (
        "import os, stimloop.cli, stimloop_clinic.backup.creation as creation\n"
        "creation.sync_file = lambda file: os.kill(os.getpid(), 9)\n"
        "stimloop.cli.main()"
    )
    subprocess.run([STIMLOOP[0], "-c", script, "backup", tmp_path / "killed"], check=False)
    assert len(list(tmp_path.glob(".stimloop-*/killed"))) == 1
    erase_patient("Erased-1")
    assert list(tmp_path.iterdir()) == [backup]


def test_a_launcher_does_not_take_a_truncated_record_for_a_new_one(home, backup):
    (home / "record.sqlite").write_bytes(b"")
    with pytest.raises(StimloopError, match="zero bytes"):
        invoke_cli("clinic", "--headless")
    assert (home / "record.sqlite").stat().st_size == 0
