"""Record version 1."""

STATEMENTS = (
    """CREATE TABLE sessions (
        id TEXT PRIMARY KEY, station TEXT NOT NULL, patient TEXT NOT NULL COLLATE NOCASE,
        exercise TEXT NOT NULL, exercise_hash TEXT NOT NULL, software TEXT NOT NULL,
        started REAL NOT NULL, last_seen REAL NOT NULL,
        closed INTEGER NOT NULL DEFAULT 0, interrupted INTEGER NOT NULL DEFAULT 0)""",
    "CREATE INDEX sessions_by_time ON sessions (started)",
    "CREATE INDEX sessions_by_patient ON sessions (patient, started)",
    "CREATE INDEX sessions_by_station ON sessions (station, started)",
    "CREATE INDEX sessions_by_exercise ON sessions (exercise)",
    "CREATE INDEX open_sessions ON sessions (station) WHERE NOT closed",
    """CREATE TABLE setups (
        session TEXT NOT NULL, epoch INTEGER NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (session, epoch))""",
    """CREATE TABLE stimulations (
        id TEXT PRIMARY KEY, session TEXT NOT NULL, patient TEXT COLLATE NOCASE,
        at REAL NOT NULL, outcome TEXT NOT NULL, body TEXT NOT NULL)""",
    "CREATE INDEX stimulations_by_session ON stimulations (session)",
    "CREATE INDEX stimulations_by_patient ON stimulations (patient, at)",
    """CREATE TABLE arming_changes (
        id TEXT PRIMARY KEY, session TEXT NOT NULL, body TEXT NOT NULL)""",
    "CREATE INDEX arming_changes_by_session ON arming_changes (session)",
    "CREATE TABLE trial_acts (id TEXT PRIMARY KEY, trial TEXT NOT NULL, body TEXT NOT NULL)",
    "CREATE TABLE unreadable_entries (body TEXT PRIMARY KEY)",
    """CREATE TABLE sample_chunks (
        session TEXT NOT NULL, first_t REAL NOT NULL, last_t REAL NOT NULL,
        body BLOB NOT NULL)""",
    "CREATE INDEX sample_chunks_by_session ON sample_chunks (session, last_t, first_t)",
    """CREATE TABLE series_chunks (
        session TEXT NOT NULL, first_t REAL NOT NULL, last_t REAL NOT NULL,
        body BLOB NOT NULL)""",
    "CREATE INDEX series_chunks_by_session ON series_chunks (session, last_t, first_t)",
    "CREATE TABLE summaries (session TEXT PRIMARY KEY, body TEXT)",
    "CREATE INDEX stale_summaries ON summaries (session) WHERE body IS NULL",
    """CREATE TABLE patients (
        patient TEXT PRIMARY KEY COLLATE NOCASE, archived INTEGER NOT NULL, body TEXT NOT NULL)""",
    "CREATE INDEX patients_listed ON patients (archived, patient)",
    """CREATE TABLE scores (
        id INTEGER PRIMARY KEY, patient TEXT NOT NULL COLLATE NOCASE, body TEXT NOT NULL)""",
    "CREATE INDEX scores_by_patient ON scores (patient)",
    """CREATE TABLE visits (
        session TEXT PRIMARY KEY, patient TEXT NOT NULL COLLATE NOCASE, label TEXT NOT NULL)""",
    "CREATE INDEX visits_by_patient ON visits (patient)",
    "CREATE TABLE tolerability (session TEXT NOT NULL, body TEXT NOT NULL)",
    "CREATE INDEX tolerability_by_session ON tolerability (session)",
    "CREATE TABLE locked_trials (trial TEXT PRIMARY KEY COLLATE NOCASE)",
    """CREATE TABLE labels (
        session TEXT NOT NULL, repetition TEXT NOT NULL, rater TEXT NOT NULL COLLATE NOCASE,
        body TEXT NOT NULL, PRIMARY KEY (session, repetition, rater))""",
    """CREATE TABLE label_counts (
        exercise TEXT NOT NULL, patient TEXT NOT NULL COLLATE NOCASE, labels INTEGER NOT NULL,
        PRIMARY KEY (exercise, patient)) WITHOUT ROWID""",
    """CREATE TRIGGER label_is_counted AFTER INSERT ON labels BEGIN
        INSERT INTO label_counts (labels, exercise, patient)
        SELECT 1, exercise, patient FROM sessions WHERE id = new.session
        ON CONFLICT (exercise, patient) DO UPDATE SET labels = labels + 1; END""",
    """CREATE TRIGGER label_is_uncounted AFTER DELETE ON labels BEGIN
        UPDATE label_counts SET labels = labels - 1
        WHERE (exercise, patient) =
            (SELECT exercise, patient FROM sessions WHERE id = old.session); END""",
    """CREATE TABLE chosen_models (
        exercise TEXT NOT NULL, level TEXT NOT NULL, model TEXT NOT NULL,
        PRIMARY KEY (exercise, level))""",
    """CREATE TABLE audit (
        id INTEGER PRIMARY KEY, at REAL NOT NULL, by TEXT NOT NULL, act TEXT NOT NULL,
        patient TEXT COLLATE NOCASE, detail TEXT NOT NULL)""",
    "CREATE INDEX audit_by_time ON audit (at)",
    "CREATE INDEX audit_by_patient ON audit (patient, at)",
    """CREATE TRIGGER arming_is_audited AFTER INSERT ON arming_changes
        WHEN json_extract(new.body, '$.by') != '' BEGIN
        INSERT INTO audit (at, by, act, patient, detail)
        VALUES (json_extract(new.body, '$.at'), json_extract(new.body, '$.by'),
            CASE WHEN json_extract(new.body, '$.armed')
                THEN 'armed ' || json_extract(new.body, '$.station')
                WHEN json_extract(new.body, '$.adverse')
                THEN 'reported an adverse event at ' || json_extract(new.body, '$.station')
                ELSE 'left ' || json_extract(new.body, '$.station') || ' disarmed' END,
            (SELECT patient FROM sessions WHERE id = new.session),
            json_extract(new.body, '$.why')); END""",
    """CREATE TRIGGER trials_are_audited AFTER INSERT ON trial_acts BEGIN
        INSERT INTO audit (at, by, act, patient, detail)
        SELECT json_extract(new.body, '$.at'), json_extract(new.body, '$.by'),
            json_extract(new.body, '$.kind') || ' a patient in the trial ' || new.trial,
            value, json_extract(new.body, '$.why')
            FROM json_each(new.body, '$.patients'); END""",
    """CREATE TABLE schedules (
        patient TEXT PRIMARY KEY COLLATE NOCASE, days_a_week INTEGER NOT NULL,
        since REAL NOT NULL)""",
)
