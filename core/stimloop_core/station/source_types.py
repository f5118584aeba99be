"""The table of source capabilities. Other code reads these, never a source type's name."""

from dataclasses import dataclass
from typing import Literal

from stimloop_core.exercises.sensor_types import CAMERA, EMG, IMU, SensorType

SourceKind = Literal["camera", "browser", "stream", "file", "simulator", "serial", "lsl", "device"]


@dataclass(frozen=True, kw_only=True)
class SourceCapabilities:
    sensor_types: tuple[SensorType, ...]
    """The sensor types whose data it can provide."""
    is_live: bool = False
    """Whether it produces data in real time. Capture paces any other source on a schedule."""
    is_simulated: bool = False
    may_drive_relay: bool = False
    """Whether it may drive a real relay (S6)."""
    needs_hand_check: bool = False
    """Whether only a hand check can distinguish it from a recording (S6)."""
    may_start_late: bool = False
    """Whether `stimloop run` waits for it if it is absent at the start."""
    needs_line_format: bool = False
    """Whether the user must state its sample rate, baud rate and time column."""
    has_secret_location: bool = False
    """Whether `Source.location` is a URL that can hold credentials."""
    has_stable_mirroring: bool = False
    """Whether the same location is the same camera, so that `Source.mirrored` carries over."""
    is_browser_fed: bool = False
    """Whether the live page must send its frames."""
    is_broker_fed: bool = False
    """Whether an external device publishes its samples on the broker."""

    @property
    def is_local(self) -> bool:
        """Whether it is attached to the capture host, which can then attest that it is live."""
        return self.is_live and not self.needs_hand_check

    @property
    def is_recording(self) -> bool:
        return not (self.is_live or self.is_simulated)

    @property
    def carries_video(self) -> bool:
        return CAMERA in self.sensor_types

    @property
    def carries_wearable(self) -> bool:
        return any(sensor_type.wearable for sensor_type in self.sensor_types)


SOURCE_CAPABILITIES: dict[SourceKind, SourceCapabilities] = {
    "camera": SourceCapabilities(
        sensor_types=(CAMERA,), is_live=True, may_drive_relay=True, has_stable_mirroring=True
    ),
    "browser": SourceCapabilities(
        sensor_types=(CAMERA,),
        is_live=True,
        may_drive_relay=True,
        needs_hand_check=True,
        is_browser_fed=True,
    ),
    "stream": SourceCapabilities(
        sensor_types=(CAMERA,),
        is_live=True,
        may_drive_relay=True,
        needs_hand_check=True,
        has_secret_location=True,
    ),
    "file": SourceCapabilities(sensor_types=(CAMERA, IMU, EMG)),
    "simulator": SourceCapabilities(sensor_types=(CAMERA, IMU, EMG), is_simulated=True),
    "serial": SourceCapabilities(
        sensor_types=(IMU, EMG), is_live=True, may_drive_relay=True, needs_line_format=True
    ),
    "lsl": SourceCapabilities(
        sensor_types=(IMU, EMG),
        is_live=True,
        may_drive_relay=True,
        needs_hand_check=True,
        may_start_late=True,
    ),
    "device": SourceCapabilities(
        sensor_types=(IMU, EMG),
        is_live=True,
        may_drive_relay=True,
        needs_hand_check=True,
        may_start_late=True,
        is_broker_fed=True,
    ),
}
