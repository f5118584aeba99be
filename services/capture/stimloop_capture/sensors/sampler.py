"""The capture stage for a wearable: a block in, a sample message out."""

import math
from itertools import count
from typing import Any

import numpy as np

from stimloop_capture.sensors.blocks import Block
from stimloop_capture.sensors.wearables import WEARABLES
from stimloop_core.station.setup import Setup
from stimloop_core.wire.messages import Tracking
from stimloop_core.wire.sensors import SensorSample

STUCK_TIMEOUT_S = 0.5
"""The noise of a working sensor changes some channel sooner."""


class Sampler:
    """Reads no clock, so the same blocks give the same samples, live or offline."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        """May be replaced by a later setup of the same session and source."""
        self.t = -math.inf
        self._seq = count()
        self._person: int | None = None
        self._recent: Block | None = None
        self._changed_at = 0.0
        assert setup.exercise.sensor
        self._wearable = WEARABLES[setup.exercise.sensor]()

    def process(self, block: Block) -> SensorSample:
        """Return the sample for `block`, which must be nonempty and later than the previous."""
        block = self._wearable.align_channels(block, self.setup)
        t = float(block.t[-1])
        if self._recent is None:  # After a break it may be another sensor, on someone else.
            self._person, self._changed_at = round(block.t[0] * 1000), float(block.t[0])
            self._recent = block.select_rows(slice(1))
        before = self._recent
        recent = Block(
            np.concatenate([before.t, block.t]), np.concatenate([before.values, block.values])
        )
        changes = recent.values[1:] - recent.values[:-1]
        if (changed := np.flatnonzero((np.abs(changes) > 0).any(axis=1))).size:
            self._changed_at = float(recent.t[changed[-1] + 1])
        self._recent = recent.select_rows(recent.t >= t - self._wearable.activity_window_s)
        missing = np.isnan(block.values)
        return self._create_sample(
            t,
            Tracking.SENSOR_STUCK if t - self._changed_at > STUCK_TIMEOUT_S else Tracking.OK,
            channels=block.channels,
            rate_hz=block.rate_hz,
            times=block.t.tolist(),
            rows=(
                np.where(missing, np.array(None), block.values) if missing.any() else block.values
            ).tolist(),
            activity=self._wearable.measure_activity(self._recent),
        )

    def build_sample(self, t: float, tracking: Tracking) -> SensorSample:
        """Return a sample without data, for a lost sensor or the end of a recording."""
        self._recent = None
        self._wearable.reset_baseline()
        return self._create_sample(round(max(t, self.t + 0.001), 6), tracking)

    def _create_sample(self, t: float, tracking: Tracking, **fields: Any) -> SensorSample:
        self.t = t
        return SensorSample(
            **self.setup.build_header(),
            seq=next(self._seq),
            t=t,
            tracking=tracking,
            person=self._person,
            **fields,
        )
