"""A sensor's stream in the Lab Streaming Layer."""

import math

import numpy as np

from stimloop_capture.sensors.blocks import Block
from stimloop_capture.sensors.sample_file import Floats
from stimloop_core.errors import StimloopError
from stimloop_core.models.emg import MAX_RATE_HZ
from stimloop_core.running.clock import monotonic
from stimloop_core.station.setup import SampleFormat

MAX_JITTER_S = 0.04
"""Under the longest run of missing EMG that is bridged, so that no real gap is smoothed away."""
_RESPONSE_TIMEOUT_S = 2.0
_BUFFER_S = 3
_MAX_CHUNK_SAMPLES = 4096


def dejitter_timestamps(timestamps: Floats, last_t: float, rate_hz: float) -> Floats:
    """Space timestamps evenly if within `MAX_JITTER_S`: many outlets stamp at push time."""
    if not rate_hz:
        return timestamps
    evenly_spaced = last_t + np.arange(1, len(timestamps) + 1) / rate_hz
    return evenly_spaced if np.abs(timestamps - evenly_spaced).max() < MAX_JITTER_S else timestamps


class LslSensor:
    local = False

    def __init__(self, stream: str, sample_format: SampleFormat) -> None:
        self.name = f"the LSL stream {stream}"
        try:
            import pylsl
        except (ImportError, RuntimeError) as error:
            raise StimloopError("LSL needs `pip install 'stimloop[lsl]'`.") from error
        # Waits for all responses: the first may be another patient's stream of the same name.
        matches = [info for info in pylsl.resolve_streams(1.0) if info.name() == stream]
        if len({info.uid() for info in matches}) != 1:
            raise StimloopError(
                f"Several LSL streams are named {stream}. Give each sensor a name of its own."
                if matches
                else f"No LSL stream is named {stream}. Start it, and check the network."
            )
        if matches[0].channel_format() == pylsl.cf_string:
            raise StimloopError(f"The LSL stream {stream} holds text. Name the sensor's stream.")
        self._rate_hz = sample_format.rate_hz or float(matches[0].nominal_srate())
        if not 0 <= self._rate_hz <= MAX_RATE_HZ:
            raise StimloopError(f"The LSL stream {stream} is sampled at over {MAX_RATE_HZ} Hz.")
        self._inlet = pylsl.StreamInlet(matches[0], _BUFFER_S, recover=False, as_numpy=True)
        try:
            stream_info = self._inlet.info(_RESPONSE_TIMEOUT_S)
            self._inlet.open_stream(_RESPONSE_TIMEOUT_S)
        except RuntimeError as error:
            raise self._build_lost_error() from error
        labels, channel = [], stream_info.desc().child("channels").child("channel")
        while not channel.empty():
            labels.append(channel.child_value("label")[:200])
            channel = channel.next_sibling()
        has_labels = all(labels) and len(set(labels)) == len(labels) == stream_info.channel_count()
        self._channels = tuple(labels) if has_labels else ()
        self._last_t = -math.inf

    def read(self) -> tuple[Block | None, float]:
        try:
            values, timestamps = self._inlet.pull_chunk(max_samples=_MAX_CHUNK_SAMPLES)
        except RuntimeError as error:
            raise self._build_lost_error() from error
        if not len(timestamps):
            return None, monotonic()
        t = dejitter_timestamps(timestamps, self._last_t, self._rate_hz)
        self._last_t = t[-1]
        return Block(t, values.astype(float), self._rate_hz, self._channels), monotonic()

    def close(self) -> None:
        self._inlet.close_stream()

    def _build_lost_error(self) -> StimloopError:
        return StimloopError(f"The connection to {self.name} was lost. Check the network.")
