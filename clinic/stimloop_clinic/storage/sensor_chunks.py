"""Lossless compression of consecutive wearable samples into one chunk."""

import zlib
from collections.abc import Sequence

from stimloop_clinic.storage.chunks import Chunk
from stimloop_core.wire.sensors import SensorSample

SENSOR_MAGIC = b"sensor\n"
"""The prefix that distinguishes a sensor chunk from a pose chunk."""


def pack_sensor_samples(samples: Sequence[SensorSample]) -> Chunk:
    """Return a chunk of `samples`, which must belong to one session."""
    lines = "\n".join(sample.model_dump_json() for sample in samples)
    times = [sample.t for sample in samples]
    body = SENSOR_MAGIC + zlib.compress(lines.encode(), 1)
    return Chunk(samples[0].session, min(times), max(times), body)


def unpack_sensor_samples(body: bytes) -> list[SensorSample]:
    lines = zlib.decompress(body.removeprefix(SENSOR_MAGIC)).split(b"\n")
    return [SensorSample.model_validate_json(line) for line in lines]
