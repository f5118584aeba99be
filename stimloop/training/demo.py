"""Writes a small simulated cohort as a training directory: pose files and labels.csv."""

from itertools import islice
from pathlib import Path

from stimloop.poses.stream import open_pose_writer
from stimloop.simulator import require_simulated_exercise
from stimloop.simulator.options import Options
from stimloop.simulator.patient import build_patient_scene
from stimloop.training.corpus import ProgressCallback
from stimloop_capture.engines import open_engine
from stimloop_capture.tracker import Tracker
from stimloop_capture.video.frames import Frame
from stimloop_core.errors import StimloopError
from stimloop_core.settings import Settings
from stimloop_core.station.setup import Setup
from stimloop_core.tables import write_csv

PERSON_COUNT = 12
PATIENT_OPTIONS = Options(
    seconds=36, opening_good=1, good_between=1, fault_rate=1, severity=(0.3, 1.0)
)
FRAME_STRIDE = 2
"""Gives 15 frames per second, because pose estimation dominates the run time."""
_FIRST_SEED = 100
_QUALITIES = {(True, False): "good", (False, True): "poor", (False, False): "unsure"}


def write_demo_cohort(
    output_directory: Path,
    setup: Setup,
    settings: Settings,
    progress: ProgressCallback,
    person_count: int = PERSON_COUNT,
    patient: Options = PATIENT_OPTIONS,
) -> None:
    require_simulated_exercise(setup.exercise.name)
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StimloopError(f"Cannot make {output_directory}: {error.strerror}.") from error
    engine, rows = open_engine(settings.engine, settings.weights), []
    for index in range(person_count):
        progress(index / person_count, f"Filming simulated patient {index + 1} of {person_count}")
        scene = build_patient_scene(setup.exercise.name, _FIRST_SEED + index, patient)
        person, tracker = f"simulated-{index + 1:02}", Tracker(setup, engine)
        with open_pose_writer(output_directory / f"{person}.jsonl.gz") as write_sample:
            for t, rgb in islice(scene.render_frames(), 0, None, FRAME_STRIDE):
                write_sample(tracker.process(Frame(t, rgb)))
        for repetition in scene.truth.repetitions:
            quality = _QUALITIES[repetition.success, bool(repetition.fault)]
            times = f"{repetition.start:.2f}", f"{repetition.end:.2f}"
            rows.append(
                [f"{person}.jsonl.gz", person, *times, quality, repetition.side, repetition.fault]
            )
    columns = "recording", "person", "start", "end", "quality", "side", "note"
    write_csv(output_directory / "labels.csv", columns, rows)
