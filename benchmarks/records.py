"""Records of any size, made from one simulated patient, for `pages` and `commands`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import groupby

from harness.dashboard import factories, stored_sessions
from stimloop_clinic.audit import write_audit_entry
from stimloop_clinic.patients import store as patients
from stimloop_clinic.storage.chunks import Chunk, pack_samples
from stimloop_clinic.storage.record import Record
from stimloop_clinic.storage.series import pack_series
from stimloop_core.station.prescription import Prescription
from stimloop_core.wire.events import ArmingChange
from stimloop_core.wire.messages import PoseSample, Progress

FIRST_PATIENT, TRIAL = "P0000", "pilot"
RECORDING_DURATION_S, FPS = 20, 30


def format_patient_code(index: int) -> str:
    return f"P{index:04}"


@contextmanager
def disable_fsync(record: Record) -> Iterator[None]:
    record.fetch_rows("PRAGMA synchronous = OFF")
    yield
    record.fetch_rows("PRAGMA wal_checkpoint(TRUNCATE)")
    record.fetch_rows("PRAGMA synchronous = FULL")


def add_first_patient(record: Record) -> None:
    exercises = (stored_sessions.TANGO, stored_sessions.HEAD_TURNS)
    patient = patients.Patient(
        code=FIRST_PATIENT,
        trial=TRIAL,
        prescription=Prescription(**factories.make_prescription(patient=FIRST_PATIENT)),
        programme=[patients.Assignment(exercise=name) for name in exercises],
    )
    patients.add_patient(record, patient)


def add_sessions(record: Record, indices: range, recording_count: int = 1) -> None:
    """Add the first patient's sessions, with visits, scores, arming changes and labels."""
    for index in indices:
        recording = stored_sessions.simulate_recording(
            (stored_sessions.TANGO, stored_sessions.HEAD_TURNS)[index % 2]
        )
        session, visit = f"{FIRST_PATIENT}-{index:02}", f"Visit {index // 2}"
        events = stored_sessions.store_session(
            record, recording, session, FIRST_PATIENT, 2 * index + 1, stored_s=1
        )
        stored_sessions.label_from_ground_truth(record, recording, events)
        for shift_s in range(
            2 * RECORDING_DURATION_S,
            2 * RECORDING_DURATION_S * recording_count,
            2 * RECORDING_DURATION_S,
        ):
            record.add_entries(
                factories.serialize_entries(
                    *stored_sessions.generate_events(recording, session, FIRST_PATIENT, 0, shift_s)
                )
            )
        patients.write_visit_label(record, session, FIRST_PATIENT, visit)
        patients.add_score(
            record, FIRST_PATIENT, patients.Score(scale="Berg", value=40, visit=visit)
        )
        header = factories.HEADER | {"session": session}
        arming_change = ArmingChange(**header, id=session, at=1, armed=True, why="Armed.", by="ann")
        record.add_entries(factories.serialize_entries(arming_change))
        write_audit_entry(record, "ann", "began a session", FIRST_PATIENT)
        record.cache_summaries()


def copy_first_patient(record: Record, count: int) -> None:
    """Copy each row of the first patient and their sessions, up to `count` patients."""
    filled_by_triggers = ("label_counts",)
    with record.open_transaction() as database:
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        for [table] in sorted(tables, key=lambda row: (row != ("audit",), row != ("sessions",))):
            table_info = database.execute(f"PRAGMA table_info({table})").fetchall()
            columns = {
                name: column_type
                for _, name, column_type, _, _, key in table_info
                if (column_type, key) != ("INTEGER", 1)
            }
            if table in filled_by_triggers or not columns.keys() & {"patient", "session"}:
                continue
            values = [
                f"replace({name}, '{FIRST_PATIENT}', :code)"
                if column_type == "TEXT"
                else f"{name} - :earlier_s * {name in ('started', 'last_seen', 'at')}"
                if column_type == "REAL"
                else name
                for name, column_type in columns.items()
            ]
            database.execute(f"CREATE TEMP TABLE first AS SELECT * FROM {table}")
            database.executemany(
                f"INSERT INTO {table} ({', '.join(columns)}) SELECT {', '.join(values)} FROM first",
                ({"code": format_patient_code(n), "earlier_s": 60 * n} for n in range(1, count)),
            )
            database.execute("DROP TABLE first")


def generate_looped_poses(seconds: int, **fields: object) -> Iterator[PoseSample]:
    """Yield one recording's poses in a loop, for `seconds`."""
    poses = stored_sessions.simulate_recording().filter_messages(PoseSample)
    for seq in range(seconds * FPS):
        overrides = {"seq": seq, "t": round(seq / FPS, 4)}
        yield poses[seq % len(poses)].model_copy(update=overrides | fields)


def add_replayable_session(record: Record, session: str, seconds: int) -> None:
    setup = factories.make_setup(patient="LONG", session=session, station="past")
    poses = generate_looped_poses(seconds, session=session)
    chunks = [pack_samples(list(second)) for _, second in groupby(poses, lambda pose: int(pose.t))]
    record.add_entries(factories.serialize_entries(setup), chunks)
    record.add_entries(
        factories.serialize_entries(setup.model_copy(update={"source": None, "epoch": 2}))
    )
    record.cache_summaries()


@cache
def _pack_noisy_seconds() -> list[tuple[Chunk, list[PoseSample | Progress]]]:
    """Pack one-second chunks. They jitter more than a real pose does, so they compress less."""
    signal = [
        message.signal for message in stored_sessions.simulate_recording().filter_messages(Progress)
    ]
    packed = []
    for second in range(len(signal) // FPS):
        frames = [factories.make_sample(FPS * second + n) for n in range(FPS)]
        progress_messages = [
            Progress(**f.build_header(), t=f.t, phase="", signal=signal[f.seq]) for f in frames
        ]
        for message in progress_messages:
            message.timing.stages_ms["features"] = message.timing.captured % 1
        packed.append((pack_samples(frames), [*frames, *progress_messages]))
    return packed


def add_long_session(record: Record, session: str, seconds: int) -> None:
    """Add a fully labelled latest session for the first patient, from one looped recording."""
    recording, packed, started = (
        stored_sessions.simulate_recording(),
        _pack_noisy_seconds(),
        time.time() - 2 * seconds,
    )
    setup = factories.make_setup(
        patient=FIRST_PATIENT, session=session, station="past", started=started
    )
    record.add_entries(factories.serialize_entries(setup))
    for second in range(seconds):
        chunk, messages = packed[second % len(packed)]
        shifted_messages = [m.model_copy(update={"t": second + m.t % 1}) for m in messages]
        shifted_chunk = chunk._replace(session=session, first_t=second, last_t=second + 1 - 1 / FPS)
        events = (
            []
            if second % 10
            else [
                *stored_sessions.generate_events(recording, session, FIRST_PATIENT, started, second)
            ]
        )
        record.add_entries(
            factories.serialize_entries(*events),
            [shifted_chunk],
            [pack_series(shifted_messages)._replace(session=session)],
        )
        stored_sessions.label_from_ground_truth(record, recording, events)
    record.add_entries(
        factories.serialize_entries(setup.model_copy(update={"source": None, "epoch": 2}))
    )
    record.cache_summaries()
