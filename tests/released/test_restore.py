"""Released tombstones and erased audit entries each keep an erased patient out of a restore."""

import sqlite3
from contextlib import closing

import pytest

from tests.released.archive import extract_archive
from tests.released.processes import run_json_command


@pytest.mark.slow
@pytest.mark.parametrize("lost_file", ["record.sqlite", "state.sqlite"])
def test_restore_omits_patient_erased_after_the_backup(tmp_path, lost_file):
    home = extract_archive(tmp_path) / "home"
    (home / lost_file).unlink()
    assert run_json_command(home, "restore", tmp_path / "backup.zip")["left_erased"] == 1
    patients = {session["patient"] for session in run_json_command(home, "session", "list")}
    assert patients == {"demo", "P01", "P02", "P03", "P06", "P09", "Mixed-Case.8"}


def test_fixture_has_journal_entries_that_the_record_lacks(tmp_path):
    """Without them, the tests of the opened copies would not exercise the journal's format."""
    home = extract_archive(tmp_path) / "home"
    with closing(sqlite3.connect(home / "state.sqlite")) as database:
        database.execute("ATTACH ? AS record", [str(home / "record.sqlite")])
        rows = database.execute(
            "SELECT DISTINCT json_extract(entry, '$.kind') FROM journal"
            " WHERE json_extract(entry, '$.id') NOT IN"
            " (SELECT id FROM record.stimulations UNION SELECT id FROM record.arming_changes)"
        ).fetchall()
    assert {kind for [kind] in rows} == {"stimulation", "arming"}
