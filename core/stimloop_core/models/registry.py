"""Locates and lists the named models in the data directory."""

import os
import re
from contextlib import suppress
from pathlib import Path

from stimloop_core.errors import StimloopError
from stimloop_core.exercises.exercise import Exercise
from stimloop_core.models.judge import JudgeModel, load_model
from stimloop_core.settings import Settings, load_settings

_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")


def get_model_path(settings: Settings, name: str) -> Path:
    """Return the path of the model `name`. Its report has the same stem and the suffix `.html`."""
    if not _NAME_PATTERN.fullmatch(name):
        raise StimloopError(
            f"{name[:40]!r} cannot name a model. Use up to 100 letters, digits, dots and dashes."
        )
    return settings.data_file("models") / f"{name}.json"


def find_model(path_or_name: str | os.PathLike[str], exercise: Exercise) -> JudgeModel:
    """Load `path_or_name` as a file, or else as a registered name, with or without `.json`."""
    path, name = Path(path_or_name), str(path_or_name).removesuffix(".json")
    if _NAME_PATTERN.fullmatch(name) and not path.is_file():
        registry_path = load_settings().home / "models" / f"{name}.json"
        path = registry_path if registry_path.exists() else path
    return load_model(path, exercise)


def list_models(settings: Settings) -> list[JudgeModel]:
    """Return models newest first, skipping invalid files and those not named after their model."""
    models = []
    for path in settings.data_file("models").glob("*.json"):
        with suppress(StimloopError, OSError):
            if (model := load_model(path)).name == path.stem:
                models.append((path.stat().st_mtime, model))
    return [model for _, model in sorted(models, key=lambda pair: -pair[0])]
