"""The exercises and trained models that the pages offer."""

from functools import lru_cache
from pathlib import Path

from stimloop_core.errors import StimloopError
from stimloop_core.exercises.exercise import (
    Exercise,
    get_custom_exercise_directory,
    list_exercises,
    load_exercise,
)
from stimloop_core.models.judge import JudgeModel, load_model
from stimloop_core.models.registry import get_model_path
from stimloop_core.settings import Settings


def get_exercises(settings: Settings) -> dict[str, Exercise]:
    """Return the built-in and custom exercises by name, in order of title."""
    custom_paths = get_custom_exercise_directory(settings.home).glob("*.toml")
    return _load_exercises(
        settings.home,
        frozenset((path, path.stat().st_mtime_ns) for path in custom_paths if path.exists()),
    )


@lru_cache(maxsize=1)
def _load_exercises(home: Path, _versions: object) -> dict[str, Exercise]:
    return {
        exercise.name: exercise
        for exercise in sorted(list_exercises(home), key=lambda exercise: exercise.title)
    }


def require_exercise(settings: Settings, name: str, level: str | None = None) -> Exercise:
    """Load the exercise `name` from the library. `name` is never interpreted as a path."""
    if name not in get_exercises(settings):
        raise StimloopError(f"There is no exercise {name}.")
    return load_exercise(name, level, settings.home)


def load_named_model(settings: Settings, name: str | None, exercise: Exercise) -> JudgeModel | None:
    return load_model(get_model_path(settings, name), exercise) if name else None
