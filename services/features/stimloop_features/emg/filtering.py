"""The causal band-pass and notch."""

import numpy as np
from scipy import signal

from stimloop_core.models.emg import Montage
from stimloop_features.emg.resampling import Floats

HIGH_PASS_HZ = 10  # Removes offset and motion artefacts, but keeps most of a 200 Hz sensor's band.
LOW_PASS_HZ = 450  # Surface EMG has little power above this.
NOTCH_QUALITY = 15


class BandPassFilter:
    def __init__(self, montage: Montage) -> None:
        rate = montage.rate_hz
        sections = [signal.butter(2, HIGH_PASS_HZ, "highpass", fs=rate, output="sos")]
        if rate > 2.5 * LOW_PASS_HZ:
            sections.append(signal.butter(2, LOW_PASS_HZ, fs=rate, output="sos"))
        if montage.mains_hz:
            sections.append(np.hstack(signal.iirnotch(montage.mains_hz, NOTCH_QUALITY, fs=rate)))
        self._sections = np.vstack(sections)
        self._state = np.zeros((len(self._sections), 2, len(montage.channels)))
        self._offset: Floats | None = None

    def reset(self) -> None:
        self._state[:] = 0
        self._offset = None

    def filter_samples(self, samples: Floats) -> Floats:
        if self._offset is None:  # Otherwise the sensor's offset would ring like a contraction.
            self._offset = samples[0].copy()
        filtered: Floats
        filtered, self._state = signal.sosfilt(
            self._sections, samples - self._offset, axis=0, zi=self._state
        )
        return filtered
