import io
import json
import subprocess
from zipfile import ZipFile

import pyrage
import pytest

from harness.research.record_fixtures import add_patient, invoke_cli, open_record_and_store
from harness.stack import STIMLOOP
from stimloop_clinic.backup import encryption
from stimloop_core.errors import StimloopError
from stimloop_core.station.trial import allocate_patients
from tests.storage.helpers import run_restore, search_files


@pytest.fixture(autouse=True)
def trial_patient(home):
    with open_record_and_store() as (record, store):
        add_patient(record, "Patient-1", "s1")
        allocate_patients(store, "pilot", {"Patient-1": "sham"}, "statistician")


def test_no_backup_is_made_before_a_key_was_shown(home, tmp_path):
    discarded = subprocess.run([*STIMLOOP, "recovery-key"], stdout=subprocess.DEVNULL, check=False)
    assert discarded.returncode == 2
    for path, cause in [(home / "key", "in the data directory"), (tmp_path / "a/key", "Cannot")]:
        with pytest.raises(StimloopError, match=cause):
            invoke_cli("recovery-key", path)
    with pytest.raises(StimloopError, match="stimloop recovery-key"):
        invoke_cli("backup", tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_backup_is_an_age_file_that_only_the_recovery_key_opens(home, tmp_path):
    [key] = encryption.parse_keys(invoke_cli("recovery-key").stdout)
    invoke_cli("backup", tmp_path)
    [backup] = tmp_path.glob("stimloop-backup-*.zip.age")
    assert search_files(tmp_path, "Patient-1", "record.sqlite") == []
    assert search_files(home, "AGE-SECRET-KEY") == []
    archive = ZipFile(io.BytesIO(pyrage.decrypt(backup.read_bytes(), [key])))
    [trial] = json.loads(archive.read("stimloop-backup.json"))["state"]["trials"]
    assert trial["arms"] == {"Patient-1": "sham"}


def test_restore_names_what_is_wrong_with_the_key(tmp_path, monkeypatch):
    invoke_cli("recovery-key", key_file := tmp_path / "key.txt")
    invoke_cli("backup", backup := tmp_path / "backup")
    text = key_file.read_text()
    for key_text, cause in [
        ("", "Give --key"),
        ("password", "not a recovery key"),
        (text.rstrip()[:-1], "mistyped"),
        (str(encryption.generate_key()), "does not open"),
    ]:
        monkeypatch.setenv("STIMLOOP_RECOVERY_KEY", key_text)
        with pytest.raises(StimloopError, match=cause):
            run_restore(backup)
    key_file.write_bytes(b"\xef\xbb\xbf" + text.lower().replace("\n", "\r\n").encode())
    assert run_restore(backup, "--key", key_file, "--check")["patients"] == 1


def test_key_is_replaced_only_on_request(tmp_path):
    invoke_cli("recovery-key", tmp_path / "old.txt")
    with pytest.raises(StimloopError, match="already"):
        invoke_cli("recovery-key")
    invoke_cli("recovery-key", tmp_path / "new.txt", "--replace")
    invoke_cli("backup", tmp_path / "backup")
    with pytest.raises(StimloopError, match="does not open"):
        run_restore(tmp_path / "backup", "--key", tmp_path / "old.txt")


def test_restored_directory_backs_up_under_the_same_key(recovery_key, tmp_path, monkeypatch):
    content = invoke_cli("backup", "-").stdout_bytes
    monkeypatch.setenv("STIMLOOP_HOME", str(tmp_path / "new"))
    subprocess.run([*STIMLOOP, "restore", "-"], input=content, check=True)
    assert pyrage.decrypt(invoke_cli("backup", "-").stdout_bytes, [recovery_key]).startswith(b"PK")
