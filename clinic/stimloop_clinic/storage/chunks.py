"""Lossless compression of consecutive pose samples into one chunk.

The zlib stream holds one line of JSON, then the quantized frame-to-frame landmark deltas.
"""

import json
import struct
import zlib
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stimloop_core.wire.landmarks import Landmark
from stimloop_core.wire.messages import PoseSample

_COLUMNS = {"points": (10, 3), "world": (1000, 3), "visibility": (100, 1)}
"""By field: quantization steps per unit, as capture rounds, and dimensions per landmark.

The steps affect only the compressed size.
"""
_MAX_QUANTIZED_VALUE = 1e6
"""Below this magnitude, a quantized value fits in 32 bits."""
_DELTA_DTYPE = np.dtype("<i4")
_COLUMN_NAMES = set(_COLUMNS)
_FLOAT_SIZE = struct.calcsize("d")


class Chunk(NamedTuple):
    session: str
    first_t: float
    last_t: float
    body: bytes


class FlatSample(NamedTuple):
    """A pose sample that awaits packing, in a fifth of the memory and with few objects to free."""

    session: str
    t: float
    other_fields: str
    """The JSON of the fields that are not in `_COLUMNS`."""
    columns: tuple[bytes | None, ...]
    """The values of each of `_COLUMNS`, as native doubles."""


def flatten_sample(sample: PoseSample) -> FlatSample:
    columns = []
    for name, (_steps, dimensions) in _COLUMNS.items():
        if (row := getattr(sample, name)) is not None:
            values = chain.from_iterable(row) if dimensions > 1 else row
            row = struct.pack(f"{len(row) * dimensions}d", *values)
        columns.append(row)
    other_fields = sample.model_dump_json(exclude=_COLUMN_NAMES)
    return FlatSample(sample.session, sample.t, other_fields, tuple(columns))


def pack_samples(samples: Sequence[PoseSample]) -> Chunk:
    """Return a chunk of `samples`, which must belong to one session."""
    return pack_flat_samples(list(map(flatten_sample, samples)))


def pack_flat_samples(samples: Sequence[FlatSample]) -> Chunk:
    layouts, planes = {}, []
    for index, (name, (steps, dimensions)) in enumerate(_COLUMNS.items()):
        rows = [sample.columns[index] for sample in samples]
        values = np.frombuffer(b"".join(filter(None, rows)))
        quantized = np.rint(np.where(abs(values) < _MAX_QUANTIZED_VALUE, values, 0) * steps)
        quantized = quantized.astype(_DELTA_DTYPE)
        # Compare bit patterns, so that a negative zero is preserved.
        [inexact_indexes] = np.nonzero((quantized / steps).view(np.int64) != values.view(np.int64))
        lengths = [None if row is None else len(row) // (_FLOAT_SIZE * dimensions) for row in rows]
        layouts[name] = lengths, inexact_indexes.tolist(), values[inexact_indexes].tolist()
        deltas = np.diff(
            _reshape_to_frames(quantized, lengths, dimensions), axis=0, prepend=_DELTA_DTYPE.type(0)
        )
        planes.append(_encode_byte_planes(deltas.ravel()[: len(quantized)]))
    other_fields = ",".join(sample.other_fields for sample in samples)
    header = f"[[{other_fields}],{json.dumps(layouts, separators=(',', ':'))}]\n".encode()
    times = [sample.t for sample in samples]
    body = zlib.compress(b"".join([header, *planes]), 1)
    return Chunk(samples[0].session, min(times), max(times), body)


def unpack_samples(body: bytes) -> list[PoseSample]:
    header, _, planes = zlib.decompress(body).partition(b"\n")
    other_fields, layouts = json.loads(header)
    for name, lengths, values in _decode_columns(layouts, planes):
        landmarks = iter(values.tolist())
        for fields, length in zip(other_fields, lengths, strict=True):
            fields[name] = None if length is None else list(islice(landmarks, length))
    return [PoseSample.model_validate(fields) for fields in other_fields]


def validate_samples(content: bytes) -> set[str]:
    """Raise unless `unpack_samples` can read the untrusted, decompressed `content`.

    Return the samples' sessions. For speed, the landmarks are checked as arrays.
    """
    header, _, planes = content.partition(b"\n")
    other_fields, layouts = json.loads(header)
    for name, (_steps, dimensions) in _COLUMNS.items():  # Decoding allocates by these lengths.
        lengths = layouts[name][0]
        valid_lengths = {len(Landmark)} if dimensions > 1 else set(range(len(Landmark) + 1))
        if len(lengths) != len(other_fields) or not all(
            length is None or (type(length) is int and length in valid_lengths)
            for length in lengths
        ):
            raise ValueError(f"a length of {name} is missing or invalid")
    if not all(np.isfinite(values).all() for *_, values in _decode_columns(layouts, planes)):
        raise ValueError("a landmark is not finite")
    return {PoseSample.model_validate(fields).session for fields in other_fields}


def _decode_columns(
    layouts: dict[str, Any], planes: bytes
) -> Iterator[tuple[str, list[int | None], NDArray[np.float64]]]:
    """Yield each field's name, its length in each sample, and its values by landmark."""
    for name, (steps, dimensions) in _COLUMNS.items():
        lengths, inexact_indexes, inexact_values = layouts[name]
        size = sum(filter(None, lengths)) * dimensions
        deltas, planes = _decode_byte_planes(planes, size), planes[size * _DELTA_DTYPE.itemsize :]
        quantized = _reshape_to_frames(deltas, lengths, dimensions).cumsum(
            axis=0, dtype=_DELTA_DTYPE
        )
        values = quantized.ravel()[:size] / steps
        values[inexact_indexes] = inexact_values
        yield name, lengths, values.reshape(-1, dimensions) if dimensions > 1 else values


def _reshape_to_frames(
    flat: NDArray[np.int32], lengths: list[int | None], dimensions: int
) -> NDArray[np.int32]:
    """Return one row per frame. Uneven `lengths` are still lossless, but compress worse."""
    width = max(filter(None, lengths), default=1) * dimensions
    return np.concatenate([flat, np.zeros(-len(flat) % width, _DELTA_DTYPE)]).reshape(-1, width)


def _encode_byte_planes(deltas: NDArray[np.int32]) -> bytes:
    """Zigzag-encode `deltas` and group bytes by significance, which gives runs of zeros."""
    zigzag = ((deltas << 1) ^ (deltas >> 31)).astype(_DELTA_DTYPE)
    return zigzag.view(np.uint8).reshape(-1, _DELTA_DTYPE.itemsize).T.tobytes()


def _decode_byte_planes(planes: bytes, size: int) -> NDArray[np.int32]:
    byte_planes = np.frombuffer(planes, np.uint8, size * _DELTA_DTYPE.itemsize).reshape(
        _DELTA_DTYPE.itemsize, -1
    )
    zigzag = np.frombuffer(byte_planes.T.tobytes(), "<u4")
    return np.asarray((zigzag >> 1).astype(_DELTA_DTYPE) ^ -(zigzag & 1).astype(_DELTA_DTYPE))
