"""Runs the classifier stage as an MQTT service."""

from functools import partial
from importlib import import_module

from stimloop_classifier.custom_classifier import load_classifier
from stimloop_classifier.kinds import build_classifier_stage
from stimloop_core.running.runner import Runner
from stimloop_core.settings import Settings
from stimloop_core.state.models import PerModel


def serve(settings: Settings) -> None:
    custom_judge = load_classifier(settings.classifier) if settings.classifier else None
    if not settings.stations:  # Preload: a lazy import for one station would block the others.
        import_module("stimloop_classifier.emg.stage")
    runner = Runner("classifier", settings)
    runner.run(
        lambda station: PerModel(
            runner.store, station, partial(build_classifier_stage, custom_judge=custom_judge)
        )
    )
