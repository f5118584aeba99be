"""`stimloop analyze` against mediapipe and OpenCV finding keypoints alone, each as a whole command.

    python -m benchmarks.analyze [VIDEO] [--seconds N] [--runs N] [--scaling]

Needs .venv-mediapipe, and a quiet machine for the wall times. Without a video, each of `CLIPS` is
looped into an H.264 file. --scaling compares one minute of video with ten, without mediapipe.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from benchmarks.meter import compile_bytecode, measure_command
from harness.clips import TANGO
from harness.needs import DATA, ROOT
from harness.stack import STIMLOOP
from stimloop_capture.video.frames import Pixels
from stimloop_capture.video.video_file import VideoFile
from stimloop_capture.video.video_writer import write_video

FPS = 30
TARGET_RATIO = 0.25
CLIPS = (
    ("video_more/sit_to_stand_front_1.mp4", "sit-to-stand", 360),
    (TANGO, "tango-backward-step", 720),
    ("video_more/full_turn_front_1.mp4", "standing-turn", 1080),
)
"""File, exercise and the shorter side in pixels. Only the tango clip was used in tuning."""
REFERENCE_PYTHON = ROOT / ".venv-mediapipe" / "bin" / "python"
KEYPOINTS_SCRIPT = """
import json, sys
import cv2
from mediapipe.python.solutions.pose import Pose

video, pose, frames = cv2.VideoCapture(sys.argv[1]), Pose(model_complexity=1), 0
while (bgr := video.read()[1]) is not None:
    pose.process(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))
    frames += 1
print(json.dumps({"frames": frames}))
"""


def write_looped_clip(directory: Path, name: str, short_side_px: int, seconds: float) -> Path:
    """Loop forward and backward, since a cut would make both trackers lose the person."""
    video, path = VideoFile(DATA / name), directory / f"{Path(name).stem}-{short_side_px}p.mp4"
    zoom = short_side_px / min(video.width, video.height)
    frames, size = list(video), (round(video.width * zoom), round(video.height * zoom))

    def generate_images() -> Iterator[tuple[float, Pixels]]:
        for n, frame in enumerate(islice(cycle(frames + frames[-2:0:-1]), round(seconds * FPS))):
            yield n / FPS, frame.to_rgb(size)

    write_video(path, generate_images(), FPS)
    return path


def time_command(command: list[str]) -> tuple[float, float, int]:
    """Return the wall seconds, CPU seconds and frame count of `command`."""
    cpu_s, start_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.monotonic()
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    wall_s = time.monotonic() - start_s
    if result.returncode:
        sys.exit(result.stderr)
    cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_s
    return wall_s, cpu_s, json.loads(result.stdout)["frames"]


def compare_commands(video: Path, exercise: str, run_count: int) -> float:
    """Print the medians, and return the larger of the wall and CPU time ratios."""
    commands = (
        [*STIMLOOP, "analyze", str(video), "--exercise", exercise, "--json"],
        [str(REFERENCE_PYTHON), "-c", KEYPOINTS_SCRIPT, str(video)],
    )
    runs = [[time_command(command) for command in commands] for _ in range(run_count)]
    (wall_s, cpu_s, frames), (reference_wall_s, reference_cpu_s, _) = np.median(runs, axis=0)
    print(
        f"{video.name}, {frames:.0f} frames: "
        f"CPU {cpu_s:.1f} of {reference_cpu_s:.1f} s ({cpu_s / reference_cpu_s:.2f}), "
        f"wall {wall_s:.1f} of {reference_wall_s:.1f} s ({wall_s / reference_wall_s:.2f})",
        flush=True,
    )
    return float(max(cpu_s / reference_cpu_s, wall_s / reference_wall_s))


def report_scaling(directory: Path) -> None:
    name, exercise, short_side_px = CLIPS[0]
    for minutes in (1, 10):
        video = write_looped_clip(directory, name, short_side_px, 60 * minutes)
        cpu_s, peak_mb = measure_command(["analyze", str(video), "--exercise", exercise])
        print(
            f"{minutes:2} min at {short_side_px}p: {cpu_s:.1f} CPU s, {peak_mb:.0f} MB", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", nargs="?", type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--scaling", action="store_true")
    arguments = parser.parse_args()
    compile_bytecode()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.scaling:
            report_scaling(Path(scratch))
            return
        if not REFERENCE_PYTHON.exists():
            sys.exit(f"There is no {REFERENCE_PYTHON}. Run `make .venv-mediapipe/installed`.")
        videos = [(arguments.video, "tango-backward-step")]
        if not arguments.video:
            videos = [
                (write_looped_clip(Path(scratch), name, short_side_px, arguments.seconds), exercise)
                for name, exercise, short_side_px in CLIPS
            ]
        ratio = max(compare_commands(*video, arguments.runs) for video in videos)
    print(f"The target of {TARGET_RATIO} is {'met' if ratio <= TARGET_RATIO else 'NOT met'}.")


if __name__ == "__main__":
    main()
