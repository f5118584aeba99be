"""The default model for new sessions of each exercise. Running sessions are not affected."""

from stimloop_clinic.storage.record import Record
from stimloop_core.models.judge import JudgeModel


def get_default_model_names(record: Record) -> set[str]:
    """Return the names of the default models: at most one for each exercise and level."""
    return {name for [name] in record.fetch_rows("SELECT model FROM chosen_models")}


def set_default_model(record: Record, model: JudgeModel) -> None:
    with record.open_transaction() as database:
        row = (model.fit.exercise, model.fit.level or "", model.name)
        database.execute("REPLACE INTO chosen_models VALUES (?, ?, ?)", row)


def clear_default_model(record: Record, name: str) -> None:
    with record.open_transaction() as database:
        database.execute("DELETE FROM chosen_models WHERE model = ?", [name])
