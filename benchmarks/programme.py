"""How well the balance and strength exercises are counted, measured and scored.

    python -m benchmarks.programme [--share tune] [--exercise NAME] [--people N] [--skip N]
        [--stale]

Simulated patients pass through the real pose network, and their poses are cached as the cohort's
are. UI-PRMD's people are real, but their landmarks come from markers. The exercise files were
written on the `tune` split: UI-PRMD's first four people, and other seeds.
"""

import argparse
from collections import Counter
from collections.abc import Iterable, Iterator
from statistics import fmean, median, quantiles

from rich.console import Console
from rich.progress import track
from rich.table import Table

from harness.cohort import SPLITS, Recording, SceneSpec, load_recording
from harness.needs import DATA
from harness.programme import (
    PART_OF,
    UIPRMD_FILES,
    DetectionCounts,
    Pair,
    build_setup,
    compute_verdicts,
    get_amplitude,
    get_easiest_level,
    match_uiprmd_repetitions,
)
from stimloop.simulator.exercise_motion import EXERCISE_PROFILES
from stimloop.simulator.options import Options
from stimloop.training.metrics import match_intervals
from stimloop_core.exercises.measures import TOTAL

IMPAIRMENTS = (0.0, 0.5, 1.0)
_FIRST_SEED = {"tune": 20_000, "test": 30_000}
_SECONDS = {"sit-to-stand": 18, "standing-balance": 13}
_DEFAULT_SECONDS = 12


def generate_scene_specs(
    split: str, exercise: str, people: int = 1, skip: int = 0
) -> Iterator[SceneSpec]:
    """People at each impairment who make no other fault, then unimpaired ones who make many."""
    seconds = 1 if exercise.startswith("walk") else _SECONDS.get(exercise, _DEFAULT_SECONDS)
    variants = [
        Options(seconds=seconds, impairment=impairment, fault_rate=0) for impairment in IMPAIRMENTS
    ]
    if EXERCISE_PROFILES[exercise].faults:
        variants.append(Options(seconds=seconds, fault_rate=1, opening_good=0, good_between=0))
    for variant_index, options in enumerate(variants):
        for person in range(10)[skip : skip + people]:
            seed = (
                _FIRST_SEED[split]
                + 100 * list(EXERCISE_PROFILES).index(exercise)
                + 10 * variant_index
                + person
            )
            yield SceneSpec(split, "programme", exercise, exercise, seed, options)


def match_recordings(recordings: Iterable[Recording]) -> list[Pair]:
    return [
        pair
        for recording in recordings
        # The truth is made afresh, so that a stale cache holds nothing but old poses.
        for pair in match_intervals(
            compute_verdicts(recording.samples, recording.spec.exercise),
            recording.spec.build_scene().truth.repetitions,
        )
    ]


def _format_row(name: str, recordings: list[Recording]) -> list[str]:
    def match_subset(impairment: float, fault_rate: float = 0) -> list[Pair]:
        expected_options = {"impairment": impairment, "fault_rate": fault_rate}
        return match_recordings(
            m
            for m in recordings
            if m.spec.options.model_dump(include={*expected_options}) == expected_options
        )

    groups, faulty = [match_subset(impairment) for impairment in IMPAIRMENTS], match_subset(0, 1)
    pairs = [pair for group in (*groups, faulty) for pair in group]
    errors = [
        get_amplitude(verdict, build_setup(name).exercise) / expected.amplitude - 1
        for verdict, expected in pairs
        if verdict and verdict.judged and expected and expected.amplitude
    ]
    totals = [[v.scores[TOTAL] for v, _ in group if v and v.scores] for group in groups]
    good = [bool(v and v.success) for v, expected in groups[0] if expected and expected.success]
    poor = [bool(v and v.success) for v, expected in faulty if expected and expected.fault]
    return [
        name,
        *DetectionCounts.from_pairs(pairs).format_cells(),
        f"{median(map(abs, errors)):.0%}",
        f"{quantiles(map(abs, errors), n=10, method='inclusive')[-1]:.0%}",
        f"{median(errors):+.0%}",
        " ".join(f"{fmean(group):.1f}" if group else "-" for group in totals),
        f"{sum(good)}/{len(good)}",
        f"{sum(poor)}/{len(poor)}",
    ]


def count_cross_exercise_successes(
    recordings_by_exercise: dict[str, list[Recording]],
) -> Counter[tuple[str, str]]:
    """Judge every other exercise's recordings with each exercise, at its easiest level."""
    return Counter(
        (prescribed, performed)
        for prescribed in recordings_by_exercise
        for performed, recordings in recordings_by_exercise.items()
        if performed != prescribed and performed not in PART_OF.get(prescribed, ())
        for recording in recordings
        for verdict in compute_verdicts(
            recording.samples, prescribed, get_easiest_level(prescribed)
        )
        if verdict.success
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the balance and strength exercises.")
    parser.add_argument("--share", choices=SPLITS, default="test")
    parser.add_argument(
        "--exercise", choices=list(EXERCISE_PROFILES), action="append", dest="exercises"
    )
    parser.add_argument("--people", type=int, choices=range(1, 11), default=1, help="of each kind")
    parser.add_argument("--skip", type=int, choices=range(10), default=0, help="the first people")
    parser.add_argument("--stale", action="store_true", help="keep a cache made by older code")
    arguments = parser.parse_args()
    recordings_by_exercise = {
        name: [
            load_recording(spec, arguments.stale)
            for spec in generate_scene_specs(
                arguments.share, name, arguments.people, arguments.skip
            )
        ]
        for name in track(
            arguments.exercises or EXERCISE_PROFILES, "Tracking", console=Console(stderr=True)
        )
    }
    table = Table(
        *("exercise", "true", "missed", "false", "F1", "error", "p90", "bias", "scores"),
        *("good passed", "poor passed"),
        box=None,
        caption="error, p90, bias: of amplitude. scores: total at impairment 0, 0.5 and 1.",
    )
    for name, recordings in recordings_by_exercise.items():
        table.add_row(*_format_row(name, recordings))
    for name, file in UIPRMD_FILES.items():
        if name in recordings_by_exercise and (DATA / "uiprmd" / file).exists():
            table.add_row(
                f"{name}, UI-PRMD",
                *DetectionCounts.from_pairs(
                    match_uiprmd_repetitions(name, arguments.share)
                ).format_cells(),
            )
    console, false_successes = (
        Console(width=130),
        count_cross_exercise_successes(recordings_by_exercise),
    )
    minutes = (
        sum(
            m.truth.frames / m.truth.fps for group in recordings_by_exercise.values() for m in group
        )
        / 60
    )
    console.print(
        table, f"Successes in {minutes:.0f} minutes of other exercises: {false_successes.total()}"
    )
    for (name, performed), count in false_successes.items():
        console.print(f"  {count} of {name} during {performed}")


if __name__ == "__main__":
    main()
