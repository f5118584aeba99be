"""The scenes that accuracy is measured on, tracked by the real pose network and cached.

Tune on the `tune` split only. The `test` split has other seeds (so other people and rooms), other
cameras and, except for the six backward walks that exist, other motion-capture files.

    python -m harness.cohort [--share test] [--set tango] [--stale]

fills the cache and prints how accurately the network tracks the figure.
"""

import argparse
import gzip
import hashlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from platformdirs import user_cache_path
from rich.console import Console
from rich.progress import track
from rich.table import Table

import stimloop.simulator
import stimloop_capture
from harness.needs import DATA
from stimloop.poses.stream import open_pose_writer, read_poses
from stimloop.simulator.anatomy import compute_midpoint
from stimloop.simulator.ground_truth import Fault, GroundTruth
from stimloop.simulator.mocap import build_bvh_scene
from stimloop.simulator.options import Options, RenderOptions
from stimloop.simulator.patient import build_patient_scene
from stimloop.simulator.scene import Scene
from stimloop.simulator.step_sequencer import STEP_ROUTINES
from stimloop_capture.engines import open_engine
from stimloop_capture.tracker import Tracker
from stimloop_capture.video.frames import Frame
from stimloop_capture.video.video_file import VideoFile
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.files import replace_atomically
from stimloop_core.station.setup import Setup
from stimloop_core.wire.messages import PoseSample, Tracking

TANGO, WALK = "tango-backward-step", "backward-walk"
SPLITS = ("tune", "test")
DEFAULT_SETS = ("tango", "tango-hard", "walk", "unearned", "mocap-backward", "mocap-other")
ALL_SETS = (*DEFAULT_SETS, "tango-poor", "mocap-rest", "mocap-oblique")
"""With these the test split has 300 poor steps and 30 minutes of other movement."""
CACHE_DIRECTORY = user_cache_path("stimloop") / "cohort"

_FIRST_SEED = {"tune": 1000, "test": 5000}
_SEED_OFFSETS = {name: 500 * index for index, name in enumerate(ALL_SETS)} | {"mocap-oblique": 2250}
"""Each is under 4000, the difference between the splits' first seeds."""
_CAMERAS = {  # metres high, and from the person's nearest position
    "tune": ((1.1, 2.4), (0.5, 2.0), (1.6, 3.0), (0.8, 3.6), (1.4, 4.6)),
    "test": ((1.25, 2.8), (0.65, 2.2), (1.5, 2.1), (0.95, 4.2), (0.55, 3.3), (1.55, 5.0)),
}
_HARD_OPTIONS: dict[str, dict[str, Any]] = {
    "slow": {"slow": True, "seconds": 20},
    "small": {"small": True},
    "trembling": {"tremor": 1.0, "small": True},
    "blurred": {"blur": 0.6},
    "dim": {"light": 0.3},
    "far": {"distance_m": 5.5, "size": (960, 540)},
    "crossed-in-front": {"second_person": "crosses-in-front"},
    "crossed-behind": {"second_person": "crosses-behind"},
    "screen-passing": {"occlusion": "passing"},
}
_NEGATIVE_OPTIONS: dict[str, dict[str, Any]] = {
    "helper": {"second_person": "helper"},
    "hidden-legs": {"occlusion": "legs"},
}
_BACKWARD_FILES = ("B04", "B05", "B06", "B07", "B08", "09_12")
_OTHER_FILES = {
    "tune": (
        *("A02_Sway", "A07", "B01", "B03", "B09", "B15", "B22", "B24", "C07", "C25"),
        *("02_01", "16_17", "14_31", "salsa_10"),
    ),
    "test": (
        *("A03_Swing", "A05", "B02_WalkToStand", "B11", "B12", "B14", "B16", "B19", "B23", "C10"),
        *("C24", "D1", "D5", "05_01", "05_11", "14_07", "14_32", "16_19", "16_33", "29_01"),
        *("49_02", "salsa_18"),
    ),
}


@dataclass(frozen=True)
class SceneSpec:
    """The parameters that determine one scene."""

    split: str
    set: str
    label: str
    exercise: str
    seed: int
    options: RenderOptions
    bvh: Path | None = None

    @property
    def name(self) -> str:
        return f"{self.set}-{self.label}-{self.seed}"

    def build_scene(self) -> Scene:
        if self.bvh:
            return build_bvh_scene(self.bvh, self.exercise, self.seed, self.options)
        assert isinstance(self.options, Options)
        return build_patient_scene(self.exercise, self.seed, self.options)

    def build_setup(self, exercise: str | None = None) -> Setup:
        """The setup that the cached samples were made under, or the same with another exercise."""
        chosen = load_exercise(exercise or self.exercise)
        return Setup(station="cohort", session="cohort", exercise=chosen)


@dataclass(frozen=True)
class Recording:
    spec: SceneSpec
    truth: GroundTruth
    samples: list[PoseSample]


def list_scene_specs(split: str, sets: Sequence[str] = DEFAULT_SETS) -> list[SceneSpec]:
    """Motion-capture scenes are left out where their files are absent."""
    specs: list[SceneSpec] = []
    cameras, repeats = _CAMERAS[split], 1 if split == "tune" else 2

    def add_spec(
        set_: str, label: str, exercise: str, bvh: Path | None = None, **overrides: Any
    ) -> None:
        n = sum(spec.set == set_ for spec in specs)
        height, distance = cameras[n % len(cameras)]
        if set_ in ("mocap-backward", "mocap-oblique"):  # These walks are up to 8 m long.
            distance = 2 + (distance - 2) / 4
        overrides = {"camera_height_m": height, "distance_m": distance, **overrides}
        if set_ in ("mocap-other", "mocap-rest"):  # Side steps need a camera that can stand back.
            del overrides["distance_m"]
        seed = _FIRST_SEED[split] + _SEED_OFFSETS[set_] + n
        options = (RenderOptions if bvh else Options)(**overrides)
        specs.append(SceneSpec(split, set_, label, exercise, seed, options, bvh))

    faulty: dict[str, Any] = {"opening_good": 1, "good_between": 1, "fault_rate": 1.0}
    for n in range(10 * repeats):
        label, severity = ("borderline", (0.0, 0.4)) if n % 10 >= 7 else ("clear", (0.4, 1.0))
        faults = _select_three_faults(TANGO, n)
        add_spec("tango", label, TANGO, seconds=36, faults=faults, severity=severity, **faulty)
    for n in range(4 * repeats):
        faults = _select_three_faults(WALK, n)
        add_spec("walk", "clear", WALK, seconds=34, faults=faults, severity=(0.4, 1.0), **faulty)
    for label, overrides in list(_HARD_OPTIONS.items()) * repeats:
        add_spec("tango-hard", label, TANGO, **{"seconds": 14, "opening_good": 3, **overrides})
    for label, overrides in list(_NEGATIVE_OPTIONS.items()) * 2 * repeats:
        add_spec("unearned", label, TANGO, seconds=9, fault_rate=0, **overrides)
    for set_, codes in (
        ("mocap-backward", sorted(_BACKWARD_FILES * (1 + repeats))),
        ("mocap-other", _OTHER_FILES[split]),
    ):
        for code in codes:
            for path in _find_bvh_files(code):
                add_spec(set_, code, WALK, path)
    for n, path in enumerate(_find_bvh_files(*_BACKWARD_FILES) * repeats):
        add_spec("mocap-oblique", path.stem, WALK, path, yaw_deg=45 * (-1) ** (n + n // 6))
    faulty["good_between"] = 0
    for n in range(8 if split == "tune" else 22):
        label, severity = ("borderline", (0.0, 0.4)) if n % 3 == 2 else ("clear", (0.4, 1.0))
        add_spec("tango-poor", label, TANGO, seconds=42, severity=severity, **faulty)
    if split == "test" and "mocap-rest" in sets:
        for path in _find_remaining_files():
            add_spec("mocap-rest", path.stem, WALK, path)
    return [spec for spec in specs if spec.set in sets]


def _find_bvh_files(*codes: str) -> list[Path]:
    return [path for code in codes for path in sorted(DATA.glob(f"mocap_*/*{code}*.bvh"))[:1]]


def _find_remaining_files() -> list[Path]:
    """With these, the test split renders twice every file that is not tuned on."""
    tuned = _find_bvh_files(*_BACKWARD_FILES, *_OTHER_FILES["tune"])
    untuned = [path for path in sorted(DATA.glob("mocap_*/*.bvh")) if path not in tuned]
    rendered = _find_bvh_files(*_OTHER_FILES["test"])
    return [path for path in untuned if path not in rendered] + untuned


def _select_three_faults(exercise: str, n: int) -> list[Fault]:
    """In rotation, so that a small split still contains every fault."""
    faults = STEP_ROUTINES[exercise].faults
    return [faults[(3 * n + k) % len(faults)] for k in range(3)]


def load_recordings(
    split: str, sets: Sequence[str] = DEFAULT_SETS, stale: bool = False
) -> Iterator[Recording]:
    """With `stale`, a cache made by older simulator or capture code is used as it is."""
    for spec in list_scene_specs(split, sets):
        yield load_recording(spec, stale)


def load_recording(spec: SceneSpec, stale: bool = False) -> Recording:
    options_hash = _hash_options(spec)
    path = CACHE_DIRECTORY / f"{spec.name}.{options_hash}.{_hash_source()}.jsonl.gz"
    older = sorted(CACHE_DIRECTORY.glob(f"{spec.name}.{options_hash}.*.jsonl.gz"))
    if not path.exists():
        if stale and older:
            path = older[0]
        else:
            _track_and_cache(spec, path)
            for superseded in older:
                superseded.unlink(missing_ok=True)
    truth, *samples = gzip.decompress(path.read_bytes()).splitlines()
    return Recording(
        spec,
        GroundTruth.model_validate_json(truth),
        [*map(PoseSample.model_validate_json, samples)],
    )


def is_tracked(spec: SceneSpec) -> bool:
    return any(CACHE_DIRECTORY.glob(f"{spec.name}.{_hash_options(spec)}.*.jsonl.gz"))


def get_clip_cache_path(name: str) -> Path:
    return CACHE_DIRECTORY / f"real-{Path(name).stem}.jsonl.gz"


def load_clip_poses(name: str) -> list[PoseSample]:
    """Return a real video's poses. They stay cached until the cache directory is removed."""
    path, setup = get_clip_cache_path(name), list_scene_specs("tune", ["tango"])[0].build_setup()
    if not path.exists():
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        tracker = Tracker(setup, _get_engine())
        with open_pose_writer(path) as write_sample:
            for frame in VideoFile(DATA / "video" / name):
                write_sample(tracker.process(frame))
    return list(read_poses(path, setup))


def _hash_options(spec: SceneSpec) -> str:
    return hashlib.sha256(spec.options.model_dump_json().encode()).hexdigest()[:8]


@cache
def _hash_source() -> str:
    digest = hashlib.sha256()
    for package in (stimloop.simulator, stimloop_capture):
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


_get_engine = cache(open_engine)


def _track_and_cache(spec: SceneSpec, path: Path) -> None:
    cv2.setNumThreads(1)
    scene, tracker = spec.build_scene(), Tracker(spec.build_setup(), _get_engine())
    samples = [tracker.process(Frame(t, rgb)) for t, rgb in scene.render_frames()]
    lines = "\n".join(model.model_dump_json() for model in (scene.truth, *samples))
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(gzip.compress(lines.encode(), compresslevel=3))


def _compute_errors_torsos(recording: Recording) -> np.ndarray:
    """Return each well-tracked landmark's distance from its rendered position, in torso lengths."""
    tracked = [sample for sample in recording.samples if sample.tracking is Tracking.OK]
    rendered = recording.spec.build_scene().project_landmarks()[
        [round(sample.t * recording.truth.fps) for sample in tracked]
    ]
    detected = np.array([sample.points for sample in tracked]).reshape(-1, rendered.shape[1], 3)[
        ..., :2
    ]
    torso = np.linalg.norm(
        compute_midpoint(rendered, "shoulder") - compute_midpoint(rendered, "hip"), axis=-1
    )
    return np.asarray(np.linalg.norm(detected - rendered, axis=-1) / torso[:, None])


def _measure_rendering_ms(spec: SceneSpec) -> float:
    cv2.setNumThreads(1)
    frames = spec.build_scene().render_frames()
    next(frames)  # The first also paints the room.
    start_s = time.process_time()
    frame_count = sum(1 for _ in islice(frames, 100))
    return 1000 * (time.process_time() - start_s) / frame_count


def main() -> None:
    parser = argparse.ArgumentParser(description="Fill the cohort's cache, and describe it.")
    parser.add_argument("--share", choices=SPLITS, default="tune")
    parser.add_argument("--set", choices=ALL_SETS, action="append", dest="sets")
    parser.add_argument("--stale", action="store_true", help="keep a cache made by older code")
    arguments = parser.parse_args()
    table = Table(
        "set", "scenes", "frames", "good", "poor", "tracked", "p50", "p95", "ms", box=None
    )
    table.caption = "p50, p95: landmark error in torso lengths. ms: CPU to draw a frame."
    for name in arguments.sets or ALL_SETS:
        specs = track(list_scene_specs(arguments.share, [name]), name, console=Console(stderr=True))
        recordings = [load_recording(spec, arguments.stale) for spec in specs]
        if not recordings:
            continue
        steps = [step for recording in recordings for step in recording.truth.repetitions]
        frames = sum(recording.truth.frames for recording in recordings)
        errors = np.concatenate([_compute_errors_torsos(recording) for recording in recordings])
        counts = (
            len(recordings),
            frames,
            sum(s.success for s in steps),
            sum(bool(s.fault) for s in steps),
        )
        fractions = len(errors) / frames, *np.quantile(errors, (0.5, 0.95))
        cost = f"{_measure_rendering_ms(recordings[0].spec):.2f}"
        table.add_row(name, *map(str, counts), *(f"{fraction:.1%}" for fraction in fractions), cost)
    Console().print(table)


if __name__ == "__main__":
    main()
