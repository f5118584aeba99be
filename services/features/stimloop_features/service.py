"""The features stage on MQTT."""

from contextlib import suppress
from importlib import import_module

from stimloop_core.errors import StimloopError
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.exercises.kinds import KINDS
from stimloop_core.running.runner import Runner
from stimloop_core.settings import Settings
from stimloop_core.state.models import PerModel
from stimloop_features.kinds import FEATURES, build_features_stage


def serve(settings: Settings) -> None:
    # Imports come first: SciPy's would delay the first samples or, if shared, other stations.
    is_shared = not settings.stations
    expects_wearable = is_shared
    with suppress(StimloopError):
        expects_wearable |= bool(load_exercise(settings.exercise, home=settings.home).sensor)
    for name, kind in KINDS.items():
        if expects_wearable or not kind.sensor_type.wearable:
            FEATURES[name].load_stage_factory()
    if is_shared:
        for module in ("channels", "finder"):
            import_module(f"stimloop_features.learned.{module}")
    runner = Runner("features", settings)
    runner.run(lambda station: PerModel(runner.store, station, build_features_stage))
