"""Smooths the region of interest across frames. Landmarks stay unfiltered, with no lag."""

import math
from dataclasses import replace

import numpy as np

from stimloop_capture.engines.pose import Region

# The one-euro filter (Casiez, Roussel and Vogel, 2012), with the settings of MediaPipe's graph.
_MIN_CUTOFF_HZ, _CUTOFF_HZ_PER_SPEED, _SPEED_CUTOFF_HZ = 0.01, 10.0, 1.0


class RegionSmoother:
    def __init__(self, t: float, region: Region) -> None:
        self.region = region
        self._t = t
        self._last = self._smoothed = np.array([region.hips, region.crown])
        self._speed = np.zeros((2, 2))
        """In diameters a second."""

    def update_region(self, t: float, region: Region) -> None:
        if t <= self._t:
            return
        points = np.array([region.hips, region.crown])
        radians_per_hz = math.tau * (t - self._t)
        speed = (points - self._last) / (2 * region.radius_px * (t - self._t))
        self._speed += (speed - self._speed) / (1 + 1 / (radians_per_hz * _SPEED_CUTOFF_HZ))
        cutoff_hz = _MIN_CUTOFF_HZ + _CUTOFF_HZ_PER_SPEED * np.abs(self._speed)
        self._smoothed = self._smoothed + (points - self._smoothed) / (
            1 + 1 / (radians_per_hz * cutoff_hz)
        )
        self._t, self._last = t, points
        self.region = replace(region, hips=self._smoothed[0], crown=self._smoothed[1])
