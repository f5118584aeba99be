"""The signal and frame timings, stored separately from the samples so that they load quickly."""

import json
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from stimloop_clinic.storage.chunks import Chunk
from stimloop_core.wire.messages import PoseSample, Progress


@dataclass
class Series:
    frames: list[tuple[float, int, float | None]] = field(default_factory=list)
    """Source time, frames dropped so far, and milliseconds in pose."""
    progress: list[tuple[float, float | None, float | None]] = field(default_factory=list)
    """Source time, the signal, and milliseconds in features."""


_SERIES = TypeAdapter(Series)


class SeriesPoint(NamedTuple):
    session: str
    t: float
    field_name: str
    row: tuple[Any, ...]
    """An element of the `Series` field `field_name`."""


def build_series_point(message: PoseSample | Progress) -> SeriesPoint:
    t, stages_ms = round(message.t, 3), message.timing.stages_ms
    if isinstance(message, PoseSample):
        frame = t, message.dropped, _round_significant(stages_ms.get("pose"))
        return SeriesPoint(message.session, message.t, "frames", frame)
    progress = t, _round_significant(message.signal), _round_significant(stages_ms.get("features"))
    return SeriesPoint(message.session, message.t, "progress", progress)


def pack_series(messages: Sequence[PoseSample | Progress]) -> Chunk:
    """Return a chunk of the signal and timings of `messages`, which must belong to one session."""
    return pack_series_points(list(map(build_series_point, messages)))


def pack_series_points(points: Sequence[SeriesPoint]) -> Chunk:
    rows = vars(Series())
    for point in points:
        rows[point.field_name].append(point.row)
    body = zlib.compress(json.dumps(rows, separators=(",", ":")).encode())
    times = [point.t for point in points]
    return Chunk(points[0].session, min(times), max(times), body)


def unpack_series(bodies: Iterable[bytes]) -> Series:
    series = Series()
    for body in bodies:
        part = _SERIES.validate_json(zlib.decompress(body))
        series.frames += part.frames
        series.progress += part.progress
    return series


def _round_significant(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.3g}")
