"""Judges with a researcher's Python function, subject to the same vetoes as a trained model."""

import hashlib
import logging
import runpy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from stimloop_classifier.model import apply_probability
from stimloop_core.errors import StimloopError
from stimloop_core.files import read_text
from stimloop_core.running.stage import Stage
from stimloop_core.station.setup import Setup
from stimloop_core.wire.messages import Verdict, Window

log = logging.getLogger(__name__)

THRESHOLD = 0.5
FAILURE_REASON = "Your classifier failed on this repetition. See the classifier's log."


class CustomJudge(NamedTuple):
    name: str
    """Its file's name and hash, which each verdict carries."""
    judge: Callable[[Window], float]


def load_classifier(path: Path) -> CustomJudge:
    """Run `path`, which must define `judge(window)` returning the probability of success."""
    digest = hashlib.sha256(read_text(path).encode()).hexdigest()
    try:
        judge = runpy.run_path(str(path)).get("judge")
    except Exception as error:
        raise StimloopError(f"{path} failed: {type(error).__name__}: {error}") from error
    if not callable(judge):
        raise StimloopError(f"{path} must define judge(window), giving a number from 0 to 1.")
    return CustomJudge(f"{path.name}@{digest[:12]}", judge)


class CustomClassifier:
    def __init__(self, rubric_stage: Stage, setup: Setup, custom_judge: CustomJudge) -> None:
        self._rubric_stage = rubric_stage
        self._rules = setup.exercise.criteria
        self._custom_judge = custom_judge

    def process(self, window: Window) -> Iterator[Verdict]:
        for rubric_verdict in self._rubric_stage.process(window):
            assert isinstance(rubric_verdict, Verdict)
            verdict = (
                self._apply_custom_judge(window, rubric_verdict)
                if rubric_verdict.judged
                else rubric_verdict
            )
            yield verdict.model_copy(update={"classifier": self._custom_judge.name})

    def _apply_custom_judge(self, window: Window, rubric_verdict: Verdict) -> Verdict:
        try:
            probability = float(self._custom_judge.judge(window.model_copy(deep=True)))
            if not 0 <= probability <= 1:
                raise ValueError(f"judge gave {probability}, which is not from 0 to 1")
        except Exception:
            log.exception("%s failed.", self._custom_judge.name)
            unjudged = {
                "judged": False,
                "success": False,
                "score": 0.0,
                "reasons": [FAILURE_REASON],
            }
            return rubric_verdict.model_copy(update=unjudged)
        return apply_probability(rubric_verdict, self._rules, probability, THRESHOLD, "classifier")
