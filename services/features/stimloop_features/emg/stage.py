"""The features stage for EMG: samples in, measured windows out."""

from collections.abc import Iterator

import numpy as np

from stimloop_core.models.emg import Montage
from stimloop_core.models.judge import JudgeModel
from stimloop_core.station.setup import Setup
from stimloop_core.wire.sensors import EmgWindows, SensorSample
from stimloop_features.emg.windows import EmgFeatures


class EmgWindowing:
    def __init__(self, setup: Setup) -> None:
        self._calibrated_montage = setup.decoder.montage if setup.decoder else None
        self._features: EmgFeatures | None = None
        self._person: int | None = None

    def process(self, sample: SensorSample) -> Iterator[EmgWindows]:
        if not sample.rows:
            return
        if self._features is None or sample.person != self._person:
            montage = self._calibrated_montage or Montage(
                channels=sample.channels, rate_hz=sample.rate_hz
            )
            self._features, self._person = EmgFeatures(montage), sample.person
        if windows := self._features.push(sample.times, np.array(sample.rows, dtype=float)):
            yield EmgWindows(
                **sample.build_header(), t=sample.t, person=sample.person, windows=windows
            )


def build_stage(setup: Setup, _: JudgeModel | None) -> EmgWindowing:
    return EmgWindowing(setup)
