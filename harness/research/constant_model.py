"""A model that gives every repetition the same score."""

from harness.dashboard import factories
from stimloop_core.models.judge import Fit, JudgeModel
from stimloop_core.models.trees import Trees


def build_constant_model(probability):
    return JudgeModel(
        format="stimloop-model",
        name="constant",
        recipe="stimloop",
        fit=Fit.from_exercise(factories.make_setup().exercise),
        judge=Trees(kind="forest", features=[], trees=[[probability]]),
        threshold=0.5,
    )
