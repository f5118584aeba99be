"""Removing free text about an erased patient from rows and files that are not their own."""

import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from stimloop_clinic.storage.record import Record
from stimloop_core.files import write_atomically
from stimloop_core.output_files import TEMPORARY_PREFIX

_ACTIONS_WITH_REASON = re.compile("the protocol of|in the trial|adverse event|disarmed$")
"""Matches the audit actions whose detail is a free-text reason."""
_UNLOCKS_FOR_PATIENT = """UPDATE audit AS unlock SET detail = ''
    WHERE lower(act) IN
        (SELECT 'unlocked the protocol of ' || lower(trial) FROM allocations WHERE patient = ?1)
    AND EXISTS (SELECT 1 FROM audit AS edit
        WHERE edit.patient = ?1 AND edit.at >= unlock.at
        AND (edit.act LIKE 'changed the %' OR edit.act LIKE '%own limits'
            OR edit.act = 'confirmed a level')
        AND NOT EXISTS (SELECT 1 FROM audit AS lock WHERE lock.at BETWEEN unlock.at AND edit.at
            AND lower(lock.act) = substr(lower(unlock.act), 3)))"""


def compile_mention_pattern(names: Sequence[str]) -> re.Pattern[str]:
    """Matches any of `names` in any case, unless it is a part of a longer code."""
    alternatives = "|".join(map(re.escape, names))
    return re.compile(rf"(?<![a-z0-9])(?<![a-z0-9][_.-])({alternatives})(?![_.-]?[a-z0-9])", re.I)


def redact_rows(record: Record, code: str, sessions: Sequence[str]) -> None:
    """Keep each entry's actor, action and time. Call before deleting the patient's rows."""
    mention = compile_mention_pattern([code, *sessions])
    with record.open_transaction() as database:
        # The reason for an unlock may describe the patient whose protocol was then changed.
        database.execute(_UNLOCKS_FOR_PATIENT, [code])
        database.execute("UPDATE audit SET patient = NULL, detail = '' WHERE patient = ?", [code])
        entry_ids = [
            entry_id
            for entry_id, act, detail in database.execute("SELECT id, act, detail FROM audit")
            # A code of digits alone would also match other patients' scores and doses.
            if mention.search(detail) and (not code.isdigit() or _ACTIONS_WITH_REASON.search(act))
        ]
        database.executemany("UPDATE audit SET detail = '' WHERE id = ?", zip(entry_ids))
        for table in ("trial_acts", "arming_changes"):
            query = f"SELECT id, json_extract(body, '$.why') FROM {table}"
            row_ids = [
                row_id for row_id, reason in database.execute(query) if mention.search(reason or "")
            ]
            query = f"UPDATE {table} SET body = json_set(body, '$.why', '') WHERE id = ?"
            database.executemany(query, zip(row_ids))


def redact_files(home: Path, code: str, sessions: Sequence[str]) -> None:
    """Covers the services' logs, training reports, and the drafts of killed exports."""
    mention = compile_mention_pattern([code, *sessions])
    for path in home.glob("logs/*.log"):
        # In place and at the same length, since a service may hold the file open.
        with path.open("r+b") as file:
            for offset, length in list(_find_lines(path, mention)):
                file.seek(offset)
                file.write(b"#" * length)
    if sessions:
        session_label = compile_mention_pattern([f"session {session}" for session in sessions])
        for path in home.glob("models/*.html"):
            text, count = session_label.subn("an erased session", path.read_text("latin-1"))
            if count:
                write_atomically(path, text.encode("latin-1"))
    for draft_directory in home.glob(f"{TEMPORARY_PREFIX}*"):
        shutil.rmtree(draft_directory)


def _find_lines(path: Path, mention: re.Pattern[str]) -> Iterator[tuple[int, int]]:
    """Yields the offset and length, without its line ending, of each line that matches."""
    offset = 0
    with path.open("rb") as file:
        for line in file:
            if mention.search(line.decode("latin-1")):
                yield offset, len(line.rstrip(b"\r\n"))
            offset += len(line)
