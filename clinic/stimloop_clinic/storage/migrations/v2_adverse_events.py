"""Adds `adverse_events`, and moves into it the descriptions that `arming_changes` held.

A version 1 trigger journalled the description as the `why` of an arming change. Such an entry can
still arrive from the journal after this migration, so an SQL trigger converts each new row too.
The event takes the arming change's id, which makes the conversion idempotent across restores.
"""

_REASON = "'An adverse event was reported.'"
_HAS_DESCRIPTION = f"json_extract(body, '$.adverse') AND json_extract(body, '$.why') != {_REASON}"
_COPY_EVENTS = f"""INSERT OR IGNORE INTO adverse_events
    (id, patient, session, reported_at, reported_by, description)
    SELECT id,
        coalesce(
            (SELECT patient FROM sessions WHERE sessions.id = change.session),
            (SELECT json_extract(setups.body, '$.patient') FROM setups
                WHERE setups.session = change.session),
            ''),
        session, json_extract(body, '$.at'), coalesce(json_extract(body, '$.by'), ''),
        CASE WHEN substr(json_extract(body, '$.why'), 1, 15) = 'Adverse event: '
            THEN substr(json_extract(body, '$.why'), 16) ELSE json_extract(body, '$.why') END
    FROM arming_changes AS change WHERE {_HAS_DESCRIPTION}"""
_REMOVE_DESCRIPTIONS = f"""UPDATE arming_changes SET body = json_set(body, '$.why', {_REASON})
    WHERE {_HAS_DESCRIPTION}"""

STATEMENTS = (
    """CREATE TABLE adverse_events (
        id TEXT PRIMARY KEY, patient TEXT NOT NULL COLLATE NOCASE, session TEXT NOT NULL,
        reported_at REAL NOT NULL, reported_by TEXT NOT NULL, description TEXT NOT NULL,
        retracted INTEGER NOT NULL DEFAULT 0, version INTEGER NOT NULL DEFAULT 1,
        request_hash TEXT NOT NULL DEFAULT '')""",
    "CREATE INDEX adverse_events_by_patient ON adverse_events (patient, reported_at)",
    "CREATE INDEX adverse_events_by_session ON adverse_events (session)",
    _COPY_EVENTS,
    _REMOVE_DESCRIPTIONS,
    f"""CREATE TRIGGER adverse_arming_is_converted AFTER INSERT ON arming_changes
        WHEN json_extract(new.body, '$.adverse') BEGIN
        {_COPY_EVENTS} AND id = new.id;
        {_REMOVE_DESCRIPTIONS} AND id = new.id; END""",
    # An event that was moved between patients has audit entries under each. Erasing the patient
    # that it belongs to must remove its description from all of them.
    """CREATE TRIGGER adverse_description_is_erased AFTER DELETE ON adverse_events BEGIN
        UPDATE audit SET detail = ''
        WHERE instr(detail, 'Event ' || old.id || ':') = 1
            OR (at = old.reported_at AND instr(detail, 'Adverse event: ') = 1); END""",
)
