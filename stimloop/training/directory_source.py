"""Reads a corpus from a directory of recordings with a label table, or from a UI-PRMD file."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from stimloop.offline.recording import open_recording
from stimloop.poses import stream
from stimloop.training.corpus import Corpus, Label, LabelledRecording
from stimloop.training.labels import RecordingEntry, read_labels
from stimloop_core.errors import StimloopError
from stimloop_core.settings import Settings
from stimloop_core.station.setup import Setup
from stimloop_core.wire.messages import PoseSample

LABEL_TABLE_NAMES = ("labels.csv", "labels.xlsx", "labels.tsv")
POSE_CACHE_DIRECTORY = ".stimloop-poses"
"""Created next to the videos, so that their poses are moved and deleted with them."""


def read_directory_corpus(
    path: Path, setup: Setup, settings: Settings, scratch_directory: Path, fps: float | None = None
) -> Corpus:
    """Read the corpus at `path`: a directory, its label table or a UI-PRMD file.

    Poses are cached in `scratch_directory` if the recordings' directory is read-only.
    """
    if path.suffix.lower() == ".npz":
        return _read_uiprmd_corpus(path, setup)
    table = _find_label_table(path) if path.is_dir() else path
    entries, notes = read_labels(table)
    recordings, entries_by_path = [], dict[Path, RecordingEntry]()
    for entry in entries:
        file = _find_recording_file(entry, table.parent)
        if (first := entries_by_path.setdefault(file.resolve(), entry)) is not entry:
            raise StimloopError(
                f"{entry.location}: {entry.name} is the same recording as {first.name}. "
                "Use one spelling."
            )
        samples = partial(_read_samples, file, setup, settings, scratch_directory, fps)
        recordings.append(LabelledRecording(entry.name, entry.person, samples, entry.labels))
    return Corpus(str(table), recordings, notes)


def _find_label_table(directory: Path) -> Path:
    matches = sorted(path for path in directory.iterdir() if path.name.lower() in LABEL_TABLE_NAMES)
    if len(matches) > 1:
        raise StimloopError(
            f"{directory} has both {matches[0].name} and {matches[1].name}. Name one."
        )
    if not matches:
        raise StimloopError(
            f"{directory} has no labels.csv. Make one with the columns recording, person, start, "
            "end and quality; or, for StreamPoseML's labels, recording, person and annotations."
        )
    return matches[0]


def _find_recording_file(entry: RecordingEntry, directory: Path) -> Path:
    """Match `entry.name` exactly, or else case-insensitively and without an extension."""
    exact_path = directory / entry.name.replace("\\", "/")
    try:
        if exact_path.exists():
            return exact_path
        requested_name = exact_path.name.casefold()
        matches = [
            path
            for path in sorted(exact_path.parent.iterdir())
            if f"{path.name.casefold()}.".startswith(f"{requested_name}.")
        ]
    except OSError:
        matches = []
    if len(matches) > 1:
        names = " or ".join(path.name for path in matches[:2])
        raise StimloopError(f"{entry.location}: {entry.name} could be {names}. Give its full name.")
    if not matches:
        raise StimloopError(f"{entry.location}: there is no recording {entry.name} in {directory}.")
    return matches[0]


def _read_samples(
    file: Path, setup: Setup, settings: Settings, scratch_directory: Path, fps: float | None
) -> Iterator[PoseSample]:
    if file.name.lower().endswith(stream.SUFFIXES):
        fps = None
    elif file.is_file():
        return stream.read_poses(_cache_poses(file, setup, settings, scratch_directory, fps), setup)
    return (sample for _, sample in open_recording(file, setup, settings, fps).tracked)


def _cache_poses(
    file: Path, setup: Setup, settings: Settings, scratch_directory: Path, fps: float | None
) -> Path:
    """Return the pose file of the video `file`, estimating poses only on a cache miss."""
    file_stat = file.stat()
    cache_inputs = file_stat.st_size, file_stat.st_mtime_ns, fps, settings.mirrored, settings.engine
    key = hashlib.sha256(
        repr((file.name, *cache_inputs, setup.exercise.name)).encode()
    ).hexdigest()[:12]
    name = f"{file.stem[:40]}.{key}.jsonl.gz"
    for cache_file in (file.parent / POSE_CACHE_DIRECTORY / name, scratch_directory / name):
        if cache_file.exists():
            return cache_file
    with suppress(OSError):
        (file.parent / POSE_CACHE_DIRECTORY).mkdir(exist_ok=True)
    cache_file = (
        file.parent / POSE_CACHE_DIRECTORY
        if os.access(file.parent / POSE_CACHE_DIRECTORY, os.W_OK)
        else scratch_directory
    ) / name
    with stream.open_pose_writer(cache_file) as write_sample:
        for _, sample in open_recording(file, setup, settings, fps).tracked:
            write_sample(sample)
    return cache_file


def _read_uiprmd_corpus(path: Path, setup: Setup) -> Corpus:
    from stimloop.poses.uiprmd import read_trials

    recordings = []
    for trial in read_trials(path):
        name = f"subject {trial.subject}, {'correct' if trial.correct else 'incorrect'}"
        labels = [Label(*span, trial.correct, location=f"{path}, {name}") for span in trial.spans]
        samples = partial(trial.project_samples, setup)
        recordings.append(LabelledRecording(name, f"subject {trial.subject}", samples, labels))
    return Corpus(str(path), recordings)
