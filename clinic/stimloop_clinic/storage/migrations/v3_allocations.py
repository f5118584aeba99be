"""Trial membership moves from the patient's body to `allocations`. Trial locks get a version."""

STATEMENTS = (
    # `listed` is 1 for a row from an allocation list, and 0 for an open-label allocation.
    # A removed open-label allocation keeps its row with a null `trial`, so no restore revives it.
    """CREATE TABLE allocations (
        patient TEXT NOT NULL COLLATE NOCASE, trial TEXT COLLATE NOCASE,
        listed INTEGER NOT NULL, blind INTEGER NOT NULL, at REAL NOT NULL,
        UNIQUE (patient, trial, listed))""",
    "CREATE UNIQUE INDEX open_label_allocations ON allocations (patient) WHERE NOT listed",
    """INSERT INTO allocations
        SELECT value, trial, 1, min(json_extract(body, '$.kind') = 'allocated'),
            min(json_extract(body, '$.at'))
        FROM trial_acts, json_each(body, '$.patients') GROUP BY lower(value), lower(trial)""",
    """INSERT INTO allocations SELECT patient, json_extract(body, '$.trial'), 0, 0, 0
        FROM patients WHERE json_extract(body, '$.trial') IS NOT NULL""",
    "UPDATE patients SET body = json_remove(body, '$.trial')",
    # The result does not depend on the order in which acts are copied from the journal.
    """CREATE TRIGGER trial_act_updates_allocations AFTER INSERT ON trial_acts BEGIN
        INSERT INTO allocations
        SELECT value, new.trial, 1, json_extract(new.body, '$.kind') = 'allocated',
            json_extract(new.body, '$.at')
        FROM json_each(new.body, '$.patients') WHERE true
        ON CONFLICT (patient, trial, listed)
        DO UPDATE SET blind = min(blind, excluded.blind), at = min(at, excluded.at); END""",
    """CREATE TABLE trial_lock_versions (
        trial TEXT PRIMARY KEY COLLATE NOCASE, version TEXT NOT NULL)""",
)
