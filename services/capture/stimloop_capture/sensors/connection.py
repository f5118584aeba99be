"""One uninterrupted connection to a live sensor: units, source times and capture times."""

import math
from collections.abc import Iterator

from stimloop_capture.sensors.blocks import Block
from stimloop_capture.sensors.wearables import WEARABLES
from stimloop_capture.video.frame_pacing import MAX_CLOCK_DRIFT
from stimloop_core.errors import StimloopError
from stimloop_core.exercises.sensor_types import Sensor
from stimloop_core.station.setup import SampleFormat
from stimloop_core.tables import normalize_column_name

OPEN_TIMEOUT_S, READ_TIMEOUT_S = 5.0, 1.0
"""A board restarts when its port is opened, so the first sample may take longer."""
MAX_LATENCY_S = 2.0
MAX_CLOCK_LEAD_S, MAX_CLOCK_RATE_ERROR = 1.0, 0.02
_CLOCK_ADVICE = "Check the rate and the unit of time that were given"


class SensorConnection:
    """Reads no clock. Raises `StimloopError` once the sensor's clock is unreliable.

    A sample's age comes from the sensor's clock, relative to the lowest latency so far. Samples
    that are delayed and arrive in a burst are therefore detected as late (S3).
    """

    def __init__(self, name: str, opened_at: float, origin: float, after_t: float) -> None:
        """`origin` is the monotonic time of t = 0, and `after_t` the last published t."""
        self._name, self._origin = name, origin
        self._t = max(after_t, 0.0)
        self._deadline = opened_at + OPEN_TIMEOUT_S
        self._shift_s: float | None = None
        self._shape: tuple[object, ...] = ()
        self._first_arrival = (0.0, 0.0)
        self._captured = math.inf

    def split_and_timestamp_block(
        self, block: Block | None, arrived: float
    ) -> Iterator[tuple[Block, float]]:
        """Yield chunks in source time, each with an upper bound on its capture time."""
        if (
            block is not None
            and (new_block := self._convert_to_source_time(block, arrived)) is not None
        ):
            latest_t = float(new_block.t[-1])
            expected = self._captured + (latest_t - self._t) * (1 + MAX_CLOCK_DRIFT)
            self._captured, self._t = min(expected, arrived), latest_t
            self._check_clock(arrived)
            self._deadline = arrived + READ_TIMEOUT_S
            for chunk in new_block.split_for_messages():
                yield chunk, self._captured - (latest_t - float(chunk.t[-1]))
        elif arrived > self._deadline:
            raise StimloopError(f"No new samples come from {self._name}. Check that it is sending.")

    def _convert_to_source_time(self, block: Block, arrived: float) -> Block | None:
        shape = block.values.shape[1], block.rate_hz, block.channels
        if self._shift_s is None:
            if not len((block := block.select_valid_after(-math.inf)).t):
                return None
            first, last = float(block.t[0]), float(block.t[-1])
            self._shift_s = max(arrived - self._origin - last, self._t + 0.001 - first)
            self._shape, self._first_arrival = shape, (last + self._shift_s, arrived)
        if shape != self._shape:
            raise StimloopError(f"The channels or the rate of {self._name} have changed.")
        new_block = block.shift_time(self._shift_s).select_valid_after(self._t)
        return new_block if len(new_block.t) else None

    def _check_clock(self, arrived: float) -> None:
        if arrived - self._captured > MAX_LATENCY_S:
            raise StimloopError(
                f"Samples from {self._name} are over {MAX_LATENCY_S:g} s late. {_CLOCK_ADVICE}, "
                "and that the connection is fast enough."
            )
        # A clock that runs fast would hide a delay.
        elapsed_s = arrived - self._first_arrival[1]
        if (
            self._t - self._first_arrival[0]
            > elapsed_s * (1 + MAX_CLOCK_RATE_ERROR) + MAX_CLOCK_LEAD_S
        ):
            raise StimloopError(f"The clock of {self._name} runs too fast. {_CLOCK_ADVICE}.")


def select_channels(block: Block, sensor: Sensor, sample_format: SampleFormat) -> Block:
    """Return the channels that `sample_format` requests; an IMU's in SI units."""
    if sample_format.channels:
        columns = [_find_channel_index(block, channel) for channel in sample_format.channels]
        names = tuple(block.channels[column] for column in columns) if block.channels else ()
        block = block._replace(values=block.values[:, columns], channels=names)
    return WEARABLES[sensor].convert_live_block(block, sample_format)


def _find_channel_index(block: Block, channel: str) -> int:
    keys, width = [*map(normalize_column_name, block.channels)], block.values.shape[1]
    if normalize_column_name(channel) in keys:
        return keys.index(normalize_column_name(channel))
    if channel.isdecimal() and 1 <= int(channel) <= width:
        return int(channel) - 1
    raise StimloopError(
        f"The sensor has no channel {channel}. Give --channels as numbers from 1 to {width}."
    )
