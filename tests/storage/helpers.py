import json
import sqlite3
from contextlib import closing

from harness.research.record_fixtures import invoke_cli, open_record_and_store
from stimloop_clinic.patients.erasure import erase_patient_data

PASSWORD = "a long enough password"


def run_restore(backup, *flags):
    return json.loads(invoke_cli("restore", backup, "--json", *flags).stdout)


def dump_record(home):
    """Returns the record's rows, without those that a backup or restore itself writes."""
    excluded = tuple(f'INSERT INTO "{table}"' for table in ("audit", "row_origins", "record_ids"))
    with closing(sqlite3.connect(home / "record.sqlite")) as database:
        return sorted(line for line in database.iterdump() if not line.startswith(excluded))


def delete_files(directory, pattern):
    for path in directory.glob(pattern):
        path.unlink()


def drain_journal(record, store):
    """Copies and trims the journal, as the dashboard does."""
    while entries := store.read_journal(100):
        record.add_entries(entry for _, entry in entries)
        store.trim_journal(entries[-1][0])


def erase_patient(code):
    with open_record_and_store() as (record, store):
        drain_journal(record, store)
        erase_patient_data(record, store, code)


def search_files(directory, *texts):
    """Returns (file name, text) for each of `texts` that occurs, in any case, in any file."""
    contents = {path: path.read_bytes().lower() for path in directory.rglob("*") if path.is_file()}
    return [
        (path.name, text)
        for path, content in contents.items()
        for text in texts
        if text.lower().encode() in content
    ]


def flip_bit(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0x10
    path.write_bytes(content)
