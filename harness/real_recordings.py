"""The real, model-labelled recordings in the data directory, split by person."""

import csv
from dataclasses import dataclass
from pathlib import Path

from harness import cohort
from harness.needs import DATA
from harness.programme import build_setup
from stimloop.offline.recording import open_recording
from stimloop.poses.stream import open_pose_writer, read_poses
from stimloop_core.settings import load_settings
from stimloop_core.wire.messages import PoseSample

_TUNE_REPOSITORY_OWNERS = (
    *("Alex1661xd", "Herre1", "Seeeeeyo", "sagorghhj253", "luizfcharry"),
    *("ekramalam", "mukundan-chariar1"),
)
"""The people are not named, but nobody appears in two repositories. Patients alternate."""


@dataclass(frozen=True)
class RealRecording:
    path: Path
    split: str
    exercise: str
    view: str
    """`front`, `oblique`, `side`, `rear`, or `patient` for a clinic's film."""
    good_ends_s: tuple[float, ...]
    """When each good repetition of `exercise` ends."""

    @property
    def name(self) -> str:
        return f"{self.path.parent.name}/{self.path.name.partition('.')[0]}"

    def load_samples(self) -> list[PoseSample]:
        """A video's poses stay cached until the cache directory is removed."""
        setup = build_setup(cohort.TANGO)
        cache_path = cohort.get_clip_cache_path(f"{self.path.parent.name}-{self.path.name}")
        if cache_path.exists():
            return list(read_poses(cache_path, setup))
        recording = open_recording(self.path, setup, load_settings(), None)
        samples = [sample for _, sample in recording.tracked]
        if recording.has_frames:
            cache_path.parent.mkdir(parents=True, exist_ok=True)
            with open_pose_writer(cache_path) as write_sample:
                for sample in samples:
                    write_sample(sample)
        return samples


def _read_index(directory: str) -> list[dict[str, str]]:
    with (DATA / directory / "index.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _parse_times(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split()))


def list_real_recordings(split: str) -> list[RealRecording]:
    recordings = [
        RealRecording(
            DATA / directory / row["file"],
            "tune" if row["repo"].startswith(_TUNE_REPOSITORY_OWNERS) else "test",
            row["exercise"],
            row["view"],
            _parse_times(row["rep_ends_s"])[: int(row["good_reps"] or 0)],
        )
        for directory in ("real_poses", "video_more")
        for row in _read_index(directory)
    ]
    rows = _read_index("parkinson")
    patients = sorted({row["patient"] for row in rows})
    recordings += [
        RealRecording(
            DATA / "parkinson" / row["file"],
            cohort.SPLITS[patients.index(row["patient"]) % 2],
            "sit-to-stand" if row["task"] == "rise" else "none",
            "patient",
            _parse_times(row["rise_ends_s"]),
        )
        for row in rows
    ]
    return [recording for recording in recordings if recording.split == split]
