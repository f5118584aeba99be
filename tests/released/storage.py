"""Prepares copies of the released storage. Its SQL and keys are version 1's, and never change."""

import json
import sqlite3
import time
from contextlib import closing
from zipfile import ZipFile

import redis

DOSE_PATIENT = "Mixed-Case.8"
"""Has received one pulse, and is prescribed one a day."""


def shift_ledger(ledger):
    """Returns the dose ledger with its last pulse dated one hour ago."""
    return ledger | {"wall_offset": time.time() - 3600 - ledger["edges"][-1]}


def update_dates_in_home(home):
    """Makes the API key unexpired, and DOSE_PATIENT's pulse recent, whatever today's date is."""
    with closing(sqlite3.connect(home / "accounts.sqlite")) as database, database:
        database.execute("UPDATE sign_ins SET until = ?", [time.time() + 3600])
    with closing(sqlite3.connect(home / "state.sqlite")) as database, database:
        key = f"dose/{DOSE_PATIENT.lower()}"
        [text] = database.execute("SELECT value FROM state WHERE key = ?", [key]).fetchone()
        text = json.dumps(shift_ledger(json.loads(text)))
        database.execute("UPDATE state SET value = ? WHERE key = ?", [text, key])


def update_dates_in_backup(backup_file):
    """Makes DOSE_PATIENT's pulse recent, whatever today's date is."""
    with ZipFile(backup_file) as archive:
        members = [(member, archive.read(member)) for member in archive.infolist()]
    with ZipFile(backup_file, "w") as archive:
        for member, content in members:
            if member.filename == "stimloop-backup.json":
                document = json.loads(content)
                ledgers, code = document["state"]["doses"], DOSE_PATIENT.lower()
                ledgers[code] = shift_ledger(ledgers[code])
                content = json.dumps(document)
            archive.writestr(member, content)


def move_state_to_redis(home, url):
    """Stores the non-expiring keys and the journal as version 1 does, and deletes the file."""
    state_file = home / "state.sqlite"
    with closing(sqlite3.connect(state_file)) as database, redis.Redis.from_url(url) as client:
        for key, value in database.execute("SELECT key, value FROM state WHERE until IS NULL"):
            client.set(f"stimloop:{key}", value)
        for [entry] in database.execute("SELECT entry FROM journal ORDER BY cursor"):
            client.xadd("stimloop:journal", {"entry": entry})
    state_file.unlink()
