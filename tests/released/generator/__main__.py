"""Writes the released fixtures and the replay streams. It runs against commit 1e14641 only.

    git worktree add ../released 1e14641 && cd ../released
    python -m venv .venv && .venv/bin/pip install --editable '.[dev]' amqtt==0.12.1
    PYTHONPATH=PATH_TO_THIS_CHECKOUT .venv/bin/python -m tests.released.generator

The imports in this directory name the modules of 1e14641: leave them unchanged when modules move.
The sessions run in real time, so each run gives other ids, times and counts.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import tarfile
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import stimloop
from stimloop.offline.analysis import judging
from stimloop.poses.stream import read_poses
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.station.setup import Setup
from stimloop_core.wire.sensors import DeviceSamples
from tests.released.archive import ARCHIVE_FILE, FIXTURE_DIRECTORY
from tests.released.generator.data_directory import write_data_directory
from tests.released.generator.models import train_models
from tests.released.generator.relay import record_relay_exchange
from tests.released.generator.streams import write_streams
from tests.released.processes import run_command, run_json_command, start_clinic
from tests.released.snapshot import read_snapshot

RELEASED_COMMIT = "1e14641"
START_TIME = datetime(2026, 1, 5, 9, tzinfo=UTC)
STREAM_DIRECTORY = FIXTURE_DIRECTORY.parents[1] / "replay" / "streams"
PRESCRIPTION_EDITS = {
    '# patient = "P001"': 'patient = "P010"',
    'mode = "paired"': 'mode = "adaptive"',
    **{f"# {name} =": f"{name} = false" for name in ("implants", "arrhythmia", "ear_skin_damage")},
    **{f'# {name} = "': f'{name} = "' for name in ("ear", "site", "kind")},
    "frequency_hz = 30": "frequency_hz = 25",
    "per_day = 800": "per_day = 120",
    "percentile = 75": "percentile = 60",
}


def configure_environment():
    """Hides the login name from child processes, and starts their clocks at START_TIME."""
    checkout = Path(stimloop.__file__).parents[1]
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=checkout, text=True)
    if not commit.startswith(RELEASED_COMMIT):
        raise SystemExit(f"stimloop is imported from commit {commit[:7]}, not {RELEASED_COMMIT}.")
    os.environ["LOGNAME"] = "administrator"
    os.environ["PYTHONPATH"] = str(Path(__file__).with_name("site"))
    os.environ["FIXTURE_CLOCK_OFFSET_S"] = str(START_TIME.timestamp() - time.time())


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def write_prescription(home):
    path = FIXTURE_DIRECTORY / "prescription.toml"
    path.unlink(missing_ok=True)
    run_command(home, "prescription", "new", path)
    text = path.read_text()
    for template_text, replacement in PRESCRIPTION_EDITS.items():
        text = text.replace(template_text, replacement)
    path.write_text(text)


def build_offline_messages():
    """Returns the messages that no recorded session published: a device's, and a game's."""
    device = DeviceSamples(station="gym", t=1520.35, rate_hz=1000, rows=[[3, -1, 4], [1, None, -9]])
    setup = Setup(station="gym", session="game", exercise=load_exercise("ball-task"))
    judge = judging(setup)
    samples = read_poses(STREAM_DIRECTORY / "ball-task.jsonl.gz", setup)
    messages = (message for sample in samples for message in judge(sample))
    game = next(message for message in messages if getattr(message, "phase", "") == "flying")
    return [
        {"topic": f"stimloop/v1/gym/{topic}", "payload": message.model_dump_json()}
        for topic, message in [("device", device), ("progress", game)]
    ]


def write_expected_values(staging_directory, work_directory, api_key):
    """Stores what the released code reads from a copy of the data directory and of the backup."""
    output_directory = staging_directory / "expected"
    output_directory.mkdir()
    homes = {name: work_directory / f"opened-{name}" for name in ("home", "backup")}
    shutil.copytree(staging_directory / "home", homes["home"])
    run_command(homes["backup"], "restore", staging_directory / "backup.zip")
    for name, home in homes.items():
        with start_clinic(home) as clinic:
            write_json(output_directory / f"{name}.json", read_snapshot(clinic))
    exercise_file = FIXTURE_DIRECTORY / "knee-bend.toml"
    exercise = run_json_command(homes["home"], "exercises", "check", exercise_file)["exercise"]
    write_json(output_directory / "exercise.json", exercise)
    write_json(output_directory / "api-key.json", api_key)


def write_archive(staging_directory):
    def remove_owner(member):
        owner = {"uid": 0, "gid": 0, "uname": "", "gname": ""}
        return member.replace(**owner, mtime=int(START_TIME.timestamp()), deep=False)

    with tarfile.open(ARCHIVE_FILE, "w:xz", preset=8) as archive:
        for path in sorted(staging_directory.iterdir()):
            archive.add(path, path.name, filter=remove_owner)


def write_fixtures(work_directory):
    """Requires the streams, and the trained models in `work_directory`/models."""
    staging_directory = work_directory / "staging"
    home = staging_directory / "home"
    shutil.copytree(work_directory / "models", home / "models")
    write_prescription(home)
    write_json(FIXTURE_DIRECTORY / "relay.json", record_relay_exchange(home))
    api_key, messages = write_data_directory(home, staging_directory / "backup.zip")
    write_json(FIXTURE_DIRECTORY / "messages.json", messages + build_offline_messages())
    (staging_directory / "allocation.csv").unlink()
    for path in home.glob("*.sqlite"):
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    write_expected_values(staging_directory, work_directory, api_key)
    write_archive(staging_directory)


if __name__ == "__main__":
    configure_environment()
    with tempfile.TemporaryDirectory() as directory:
        write_streams(STREAM_DIRECTORY)
        train_models(Path(directory))
        write_fixtures(Path(directory))
