"""Reads a sensor's recording as the blocks that `run` and `analyze` both use."""

import math
from collections.abc import Iterator
from pathlib import Path

from stimloop_capture.sensors.blocks import BLOCK_S, Block
from stimloop_capture.sensors.wearables import WEARABLES
from stimloop_core.errors import StimloopError
from stimloop_core.station.setup import SampleFormat, Setup


def read_recording_blocks(setup: Setup) -> Iterator[Block]:
    """Yield the blocks of `setup.source`, with t = 0 at the first sample."""
    assert setup.source
    assert setup.exercise.sensor
    path, sample_format = Path(setup.source.location), setup.source.format or SampleFormat()
    origin, last_t = None, -math.inf
    montage = setup.decoder.montage if setup.decoder else None
    for block in WEARABLES[setup.exercise.sensor].read_file(path, sample_format, montage):
        if len(block.t):
            origin = float(block.t[0]) if origin is None else origin
            for chunk in (
                block.shift_time(-origin).select_valid_after(last_t).split_for_messages(BLOCK_S)
            ):
                last_t = chunk.t[-1]
                yield chunk
    if last_t < 0:
        raise StimloopError(f"{path} holds no samples. Export it again.")
