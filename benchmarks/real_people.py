"""Counts the good repetitions of real people that pass, and the successes that nobody earned.

python -m benchmarks.real_people [--share test] [--verbose]
"""

import argparse
from collections import Counter

from harness.cohort import SPLITS, TANGO, WALK
from harness.programme import compute_verdicts, get_easiest_level
from harness.real_recordings import RealRecording, list_real_recordings
from stimloop_core.wire.messages import Verdict

TOLERANCE_S = 1.0
"""A verdict that ends this near a labelled end is that repetition's."""
EXERCISES = ("squat", "sit-to-stand", "sitting-head-turns", "standing-reach-up", "standing-bend")
NEGATIVE_EXERCISES = (TANGO, WALK, "squat", "sit-to-stand")
"""Run at the easiest level on every recording of something else."""
UNLABELLED_RISES = ("_gait",)
"""Some patients' walks begin with a rise that the index does not list."""


def find_verdict(verdicts: list[Verdict], end_s: float) -> Verdict | None:
    candidates = [verdict for verdict in verdicts if abs(verdict.end - end_s) <= TOLERANCE_S]
    return max(candidates, key=lambda verdict: verdict.success, default=None)


def count_outcomes(recording: RealRecording, verbose: bool) -> Counter[tuple[str, str, str]]:
    samples, counts = recording.load_samples(), Counter[tuple[str, str, str]]()
    if recording.exercise in EXERCISES:
        verdicts = compute_verdicts(samples, recording.exercise)
        view = recording.view if recording.view in ("front", "patient") else "other views"
        for end_s in recording.good_ends_s:
            verdict = find_verdict(verdicts, end_s)
            counts[view, recording.exercise, "good"] += 1
            counts[view, recording.exercise, "passed"] += bool(verdict and verdict.success)
            if verbose and not (verdict and verdict.success):
                print("missed", recording.name, end_s, verdict.reasons if verdict else "")
    for exercise in NEGATIVE_EXERCISES:
        may_rise = exercise == "sit-to-stand" and any(m in recording.name for m in UNLABELLED_RISES)
        if exercise != recording.exercise and not may_rise:
            verdicts = compute_verdicts(samples, exercise, get_easiest_level(exercise))
            ends_s = [round(verdict.end, 1) for verdict in verdicts if verdict.success]
            counts["other movement", exercise, "false"] += len(ends_s)
            counts["other movement", exercise, "seconds"] += round(samples[-1].t - samples[0].t)
            if verbose and ends_s:
                print("false", recording.name, exercise, ends_s)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", choices=SPLITS, default="test")
    parser.add_argument("--verbose", action="store_true", help="list each wrong result")
    arguments = parser.parse_args()
    counts = Counter[tuple[str, str, str]]()
    for recording in list_real_recordings(arguments.share):
        counts.update(count_outcomes(recording, arguments.verbose))
    for view, exercise in sorted({key[:2] for key in counts}):
        good, passed, false, seconds = (
            counts[view, exercise, name] for name in ("good", "passed", "false", "seconds")
        )
        outcome = f"{passed} of {good} pass" if good else f"{false} successes in {seconds} s"
        print(f"{view}, {exercise}: {outcome}")


if __name__ == "__main__":
    main()
