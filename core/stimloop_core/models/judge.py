"""The model file: a trained judge, its compatibility data and its metrics, as one JSON document."""

import hashlib
import json
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self

from pydantic import Field, ValidationError, model_validator

from stimloop_core.errors import StimloopError, format_validation_error
from stimloop_core.exercises.exercise import Exercise
from stimloop_core.exercises.kinds import get_measure_unit
from stimloop_core.files import read_text
from stimloop_core.models.migrations import MIGRATIONS
from stimloop_core.models.trees import Trees
from stimloop_core.models.window_features import RATE_HZ, is_window_feature
from stimloop_core.station.setup import ModelRef
from stimloop_core.wire.messages import Model, Name

FORMAT: Final = "stimloop-model"
DETECTED_BY_MODEL = "found_by_model"
"""The measure that a repetition has only if the model's own detector found it too."""
MAX_FILE_BYTES = 4_000_000


def get_minor_version() -> str:
    """Return MAJOR.MINOR. Measures, and so models, are compatible within a minor version."""
    return ".".join(version("stimloop").split(".")[:2])


def compute_fingerprint(exercise: Exercise) -> str:
    """Hash the segmentation settings and measure names, excluding wording and limits."""
    measures = sorted({rule.measure for rule in exercise.criteria.values()})
    segmentation = exercise.repetition.model_dump(mode="json", exclude_defaults=True)
    return hashlib.sha256(
        json.dumps([segmentation, measures], sort_keys=True).encode()
    ).hexdigest()[:12]


class Fit(Model):
    """What a model was made for."""

    exercise: Name
    level: Name | None
    fingerprint: str
    release: str
    rate_hz: int

    @classmethod
    def from_exercise(cls, exercise: Exercise) -> Self:
        return cls(
            exercise=exercise.name,
            level=exercise.level,
            fingerprint=compute_fingerprint(exercise),
            release=get_minor_version(),
            rate_hz=RATE_HZ,
        )

    def get_incompatibility(self, exercise: Exercise) -> str | None:
        current = self.from_exercise(exercise)
        if (self.release, self.rate_hz) != (current.release, current.rate_hz):
            return (
                f"was made by stimloop {self.release}, and this is {current.release}. "
                "Train it again"
            )
        if self.exercise != current.exercise:
            return f"judges {self.exercise}, not {current.exercise}. Choose that exercise"
        if self.level != current.level:
            return f"was trained for the level {self.level}, not {current.level}. Choose that level"
        migration = MIGRATIONS.get(self.fingerprint)
        if current.fingerprint not in (self.fingerprint, migration and migration.fingerprint):
            return f"was trained on another version of {current.exercise}. Train it again"
        return None


class StepFinder(Model):
    """The paper's detector: trees over fixed windows, and a majority vote over their answers."""

    trees: Trees
    vote_windows: Annotated[int, Field(ge=1, le=101)]


class JudgeModel(Model):
    format: Literal["stimloop-model"]
    name: Annotated[str, Field(max_length=200)] = ""
    recipe: Literal["stimloop", "paper"]
    fit: Fit
    judge: Trees
    threshold: Annotated[float, Field(ge=0.5, le=1)]
    """A repetition is good only if its probability is above this."""
    overrules: list[Name] = Field(default_factory=list)
    """The criteria that it may overrule. Those of tracking and direction veto it even so."""
    finder: StepFinder | None = None
    data: dict[str, Any] = Field(default_factory=dict)
    figures: dict[str, Any] = Field(default_factory=dict)
    """On people held out."""
    ranking: dict[str, float] = Field(default_factory=dict)
    """The features that matter most, by permutation importance."""

    @model_validator(mode="after")
    def _validate_feature_names(self) -> Self:
        for name in self.judge.features:
            if not is_window_feature(name):
                get_measure_unit(name)
        if self.finder and not all(map(is_window_feature, self.finder.trees.features)):
            raise ValueError("finder: it names a feature that does not exist")
        return self

    def get_reference(self) -> ModelRef:
        """Return the name and the SHA-256 of the file as `stimloop train` writes it."""
        digest = hashlib.sha256(self.model_dump_json().encode()).hexdigest()
        return ModelRef(name=self.name, sha256=digest)


def parse_model(text: str, exercise: Exercise | None, source: str) -> JudgeModel:
    """Raise unless `text` is a model that is compatible with `exercise` and this version."""
    try:
        model = JudgeModel.model_validate_json(text)
    except ValidationError as error:
        if error.errors()[0]["loc"] in ((), ("format",)) and FORMAT not in text[:100]:
            raise StimloopError(f"{source} is not a model made by `stimloop train`.") from error
        reason = format_validation_error(error)[:200]
        raise StimloopError(
            f"{source} is damaged or from another version ({reason}). Train it again."
        ) from error
    if exercise and (incompatibility := model.fit.get_incompatibility(exercise)):
        raise StimloopError(f"{source} {incompatibility}.")
    return model


def load_model(path: Path, exercise: Exercise | None = None) -> JudgeModel:
    return parse_model(read_text(path, MAX_FILE_BYTES), exercise, str(path))
