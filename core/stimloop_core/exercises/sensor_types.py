"""The table of sensor types, which exercise kinds require and sources provide."""

from dataclasses import dataclass
from typing import Literal

Sensor = Literal["imu", "emg"]


@dataclass(frozen=True, kw_only=True)
class SensorType:
    wearable: Sensor | None
    """The wearable's name in messages and in per-sensor tables. None for the camera."""
    accepts_custom_judge: bool = True
    """Whether a model file or a custom classifier may replace the built-in judge in a replay."""
    derives_rate_from_timestamps: bool = True
    """Whether timestamps suffice where the source does not report its sample rate."""
    signal_noun: str = "signal"
    sample_noun: str = "sample"
    count_noun: str = "samples"
    """The terms that user messages use for the stream, one element, and a count of elements."""


CAMERA = SensorType(
    wearable=None, signal_noun="picture", sample_noun="picture", count_noun="frames"
)
IMU = SensorType(wearable="imu")
EMG = SensorType(wearable="emg", accepts_custom_judge=False, derives_rate_from_timestamps=False)
