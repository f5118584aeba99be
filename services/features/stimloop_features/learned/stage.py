"""The features stage that a model needs."""

from stimloop_core.models.judge import JudgeModel
from stimloop_core.models.migrations import restore_segmentation
from stimloop_core.models.window_features import is_window_feature
from stimloop_core.running.stage import Stage
from stimloop_core.station.setup import Setup
from stimloop_features.stage import Features


def build_stage(setup: Setup, model: JudgeModel | None) -> Stage:
    if model is None:
        return Features(setup)
    from stimloop_features.learned.channels import WindowFeatures
    from stimloop_features.learned.finder import CheckedStepFinding, StepFinding

    exercise = restore_segmentation(setup.exercise, model.fit.fingerprint)
    setup = setup.model_copy(update={"exercise": exercise})
    if model.finder:
        return CheckedStepFinding(StepFinding(setup, model), Features(setup))
    names = model.judge.features
    measure_names = [name for name in names if not is_window_feature(name)]
    describe = WindowFeatures(names).describe if len(measure_names) < len(names) else None
    return Features(setup, describe, measure_names)
