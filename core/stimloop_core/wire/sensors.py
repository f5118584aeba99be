"""The messages of wearable sensors: an inertial sensor (IMU) on the trunk, or EMG."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from stimloop_core.models.emg import MAX_CHANNELS, MAX_RATE_HZ, EmgWindow, NonEmptyText
from stimloop_core.wire.messages import Message, Name, Progress, Sample

IMU_CHANNELS = ("acc_x", "acc_y", "acc_z", "gyr_x", "gyr_y", "gyr_z")
"""In m/s² with gravity, and rad/s. The last three may be left out."""
MAX_BLOCK_VALUES = 2000
"""This many values and their timestamps, at full precision, fit in `MAX_MESSAGE_BYTES`."""
MIN_RATE_HZ = 10

Row = Annotated[list[float | None], Field(min_length=1, max_length=MAX_CHANNELS)]
"""One value for each channel; null where it is missing."""
Channels = Annotated[list[NonEmptyText], Field(max_length=MAX_CHANNELS)]


class SensorSample(Sample):
    """A block of a sensor's samples. `t` is that of the last. It is empty if the sensor is lost."""

    channels: Channels = Field(default_factory=list)
    rate_hz: float = Field(default=0.0, ge=0, le=MAX_RATE_HZ)
    times: list[float] = Field(default_factory=list)
    """Source time of each row, by the sensor's own clock."""
    rows: list[Row] = Field(default_factory=list)
    activity: float | None = None
    """How much the signal has varied just now, as a multiple of how much it does at rest."""

    @model_validator(mode="after")
    def _validate_row_shape(self) -> Self:
        if len(self.rows) != len(self.times) or {*map(len, self.rows)} - {len(self.channels)}:
            raise ValueError("each row needs one time, and one value for each channel")
        return self


class DeviceSamples(Message):
    """Evenly spaced samples from any device. It need know nothing of the session."""

    session: Name = "device"
    epoch: int = Field(default=0, ge=0, le=0)
    t: float = Field(ge=0, le=1e11)
    """When the first row was sampled, in seconds on any steady clock of the device's own."""
    rate_hz: float = Field(ge=MIN_RATE_HZ, le=MAX_RATE_HZ)
    rows: list[Row] = Field(min_length=1)
    channels: Channels = Field(default_factory=list)
    """For EMG; ch1, ch2 and so on if left out."""

    @model_validator(mode="after")
    def _validate_row_shape(self) -> Self:
        if {*map(len, self.rows)} != {len(self.channels or self.rows[0])}:
            raise ValueError("each row needs one value for each channel")
        return self


class EmgWindows(Message):
    """The windows that one block of EMG completed."""

    t: float
    """Source time of the block's last sample."""
    person: int | None
    windows: list[EmgWindow]


class EmgProgress(Progress):
    """What the EMG shows now, for live displays."""

    gesture: str | None = None
    """Null if the window is rejected, or no model decodes it."""
    goal: float | None = None
    """What `signal` must reach."""
