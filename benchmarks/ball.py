"""How well the ball task is judged and measured through the real pose network.

    python -m benchmarks.ball [--first-seed N] [--players N]

Each simulated player is rendered for one round, five balls to each arm. The game on the tracked
poses is compared with the game on the landmarks exactly as they were drawn.
"""

import argparse
from collections.abc import Iterable
from statistics import median

from rich.console import Console
from rich.progress import track
from rich.table import Table

from stimloop.offline.analysis import judging
from stimloop.simulator.ball import build_ball_scene, build_exact_sample
from stimloop.simulator.options import Options
from stimloop_capture.engines import open_engine
from stimloop_capture.tracker import Tracker
from stimloop_capture.video.frames import Frame
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.indicators.ball import GAME, compute_ball_indicators, is_catch
from stimloop_core.station.setup import Setup
from stimloop_core.wire.messages import PoseSample, Verdict

IMPAIRMENTS = (0.4, 0.7, 1.0)
SETUP = Setup(station="bench", session="bench", exercise=load_exercise("ball-task"))


def compute_verdicts(samples: Iterable[PoseSample]) -> list[Verdict]:
    judge = judging(SETUP)
    return [message for s in samples for message in judge(s) if isinstance(message, Verdict)]


def play_round(seed: int) -> tuple[str, list[Verdict], list[Verdict]]:
    """Return the weak side, the verdicts on exact landmarks and those on tracked ones."""
    options = Options(impairment=IMPAIRMENTS[seed % len(IMPAIRMENTS)], seconds=48)
    scene = build_ball_scene(SETUP.exercise, seed, options)
    poses = zip(scene.times.tolist(), scene.actors[0].motion, strict=True)
    tracker = Tracker(SETUP, open_engine())
    return (
        scene.truth.options["weak"],
        compute_verdicts(build_exact_sample(scene.truth.camera, t, pose) for t, pose in poses),
        compute_verdicts(tracker.process(Frame(t, rgb)) for t, rgb in scene.render_frames()),
    )


def count_outcomes(
    exact: list[Verdict], tracked: list[Verdict], caught: bool
) -> tuple[int, int, int]:
    """Count true catches or misses, those displayed as catches, and those that succeeded."""
    truth = [v for v in exact if v.judged and bool(v.measures["completed"]) == caught]
    matches = [
        v
        for v in tracked
        if any(v.side == true.side and v.start < true.end < v.end + 1 for true in truth)
    ]
    displayed_count = sum(is_catch(v.measures) for v in matches)
    return len(truth), displayed_count, sum(v.success for v in matches)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--players", type=int, default=6)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.players)

    outcomes = Table("seed", "true catches", "shown", "pulses", "true misses", "shown caught")
    for column in ("pulses", "not judged", "weak arm", "slower arm"):
        outcomes.add_column(column)
    values: dict[str, list[tuple[float, float]]] = {}
    for seed in track(seeds, "Playing"):
        weak_side, exact, tracked = play_round(seed)
        truth, measured = (
            {
                i.name: i
                for i in compute_ball_indicators(SETUP.exercise, verdicts)
                if i.group != GAME
            }
            for verdicts in (exact, tracked)
        )
        for name in (name for name in truth if name in measured):
            label = f"{truth[name].label} ({truth[name].unit})"
            values.setdefault(label, []).append((truth[name].value, measured[name].value))
        counts = [
            *count_outcomes(exact, tracked, caught=True),
            *count_outcomes(exact, tracked, caught=False),
        ]
        slower = next((i.group.split()[2].strip(",") for i in measured.values()), "none")
        unjudged = sum(not v.judged for v in tracked)
        outcomes.add_row(*map(str, (seed, *counts, unjudged, weak_side, slower)))

    errors = Table("indicator", "median size", "median error", "worst error")
    for label, pairs in values.items():
        absolute_errors = [abs(measured_value - true) for true, measured_value in pairs]
        statistics = (
            median(abs(true) for true, _ in pairs),
            median(absolute_errors),
            max(absolute_errors),
        )
        errors.add_row(label, *(f"{value:.2f}" for value in statistics))
    Console(width=130).print(outcomes, errors)


if __name__ == "__main__":
    main()
