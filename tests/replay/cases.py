"""The replay cases. After an intended change of verdicts, rewrite the expected outputs with:

python -m tests.replay.cases
"""

import json
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import stimloop
from tests.released.archive import extract_archive

STREAM_DIRECTORY = Path(__file__).with_name("streams")
EXPECTED_DIRECTORY = Path(__file__).with_name("expected")
VERDICT_FIELDS = {"start", "end", "decided", "side", "judged", "success", "score", "reasons"}
CRITERION_FIELDS = {"value", "minimum", "maximum", "passed"}
STORED_DECIMALS = 5


class ReplayCase(NamedTuple):
    exercise: str
    """Also the stem of the stream's file name."""
    model: str | None = None
    """The stem of a model file in the released data directory."""


CASES = {
    "step-tango": ReplayCase("tango-backward-step"),
    "step-walk": ReplayCase("backward-walk"),
    "step-stimloop-recipe": ReplayCase("tango-backward-step", "stimloop-recipe"),
    "step-paper-recipe": ReplayCase("tango-backward-step", "paper-recipe"),
    "excursion": ReplayCase("squat"),
    "hold": ReplayCase("standing-balance"),
    "ball": ReplayCase("ball-task"),
    "gait": ReplayCase("gait-strides"),
    "emg-effort": ReplayCase("strong-effort"),
    "emg-gesture-covariance": ReplayCase("hold-gesture", "emg-covariance"),
    "emg-gesture-hmm": ReplayCase("hold-gesture", "emg-hmm"),
    "emg-gesture-bayes": ReplayCase("hold-gesture", "emg-bayes"),
}


def serialize_verdict(verdict):
    return verdict.model_dump(mode="json", include=VERDICT_FIELDS | {"scores", "measures"}) | {
        "criteria": {
            criterion.name: criterion.model_dump(include=CRITERION_FIELDS)
            for criterion in verdict.criteria
        }
    }


def replay_case(case, model_directory):
    [stream_file] = STREAM_DIRECTORY.glob(f"{case.exercise}.*")
    model_file = case.model and model_directory / f"{case.model}.json"
    analysis = stimloop.analyze(stream_file, case.exercise, model=model_file)
    return {
        "frames": analysis.frames,
        "repetitions": [serialize_verdict(verdict) for verdict in analysis.repetitions],
    }


def write_expected_outputs():
    with tempfile.TemporaryDirectory() as directory:
        os.environ["STIMLOOP_HOME"] = directory
        model_directory = extract_archive(Path(directory)) / "home" / "models"
        for name, case in CASES.items():
            output = json.loads(
                json.dumps(replay_case(case, model_directory)),
                parse_float=lambda text: round(float(text), STORED_DECIMALS),
            )
            text = json.dumps(output, indent=1, sort_keys=True) + "\n"
            (EXPECTED_DIRECTORY / f"{name}.json").write_text(text, encoding="utf-8")
            successes = [verdict["success"] for verdict in output["repetitions"]]
            print(f"{name}: {sum(successes)} good of {len(successes)}")


if __name__ == "__main__":
    write_expected_outputs()
