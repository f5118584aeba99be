"""Paginated reads of a session for the review page, so load time does not grow with its samples."""

from pydantic import TypeAdapter
from pydantic_core import from_json

from stimloop_clinic.storage.record import Record
from stimloop_core.wire.events import Stimulation
from stimloop_core.wire.messages import Model, Side

STRETCH_DURATION_S = 10


class Outline(Model):
    """A repetition's place and verdict, without its criteria."""

    id: str
    start: float
    end: float
    side: Side | None
    judged: bool
    success: bool
    scores: dict[str, float]


class Pose(Model):
    t: float
    size: tuple[int, int]
    points: list[tuple[float, float]] | None
    visibility: list[float] | None


class Stretch(Model):
    poses: list[Pose]
    signal: list[tuple[float, float | None]]
    """Source time, and the exercise's main signal."""


_OUTLINES = TypeAdapter(list[Outline])
_VERDICT_FIELDS = [name for name in Outline.model_fields if name != "id"]


def list_outlines(record: Record, session: str) -> list[Outline]:
    """Return the time range and verdict of each repetition, in order of source time."""
    paths = ", ".join(f"'$.verdict.{name}'" for name in _VERDICT_FIELDS)
    query = f"SELECT id, json_extract(body, {paths}) FROM stimulations WHERE session = ?"
    rows = ((id, from_json(values)) for id, values in record.fetch_rows(query, session))
    field_values = [
        dict(zip(_VERDICT_FIELDS, row, strict=True), id=id)
        for id, row in rows
        if row[0] is not None
    ]
    return sorted(_OUTLINES.validate_python(field_values), key=lambda outline: outline.start)


def get_stimulation(record: Record, session: str, id: str) -> Stimulation | None:
    rows = record.fetch_rows(
        "SELECT body FROM stimulations WHERE id = ? AND session = ?", id, session
    )
    return Stimulation.model_validate_json(rows[0][0]) if rows else None


def read_stretch(record: Record, session: str, start: float) -> Stretch:
    """Return the poses and signal for `STRETCH_DURATION_S` from the source time `start`."""
    end = start + STRETCH_DURATION_S
    poses = [
        Pose(
            t=sample.t,
            size=(sample.width, sample.height),
            points=[point[:2] for point in sample.points] if sample.points else None,
            visibility=sample.visibility,
        )
        for sample in record.iter_samples(session, start, end)
        if sample.t < end
    ]
    progress = record.get_series(session, start, end).progress
    return Stretch(poses=poses, signal=[(t, v) for t, v, _ in progress if start <= t < end])
