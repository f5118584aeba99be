"""Holds the samples that optical flow propagated until the next inference confirms them.

Each is then corrected by its share of the flow's drift. So a detector sees only landmarks that lie
between two inferences, and every window is decided on an inferred frame.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from stimloop_core.running.stage import Stage
from stimloop_core.wire.messages import Message, Point, PoseSample, Tracking, Window
from stimloop_features.body import ANKLE, HIP, SHOULDER, is_within_bounds, midpoint

MAX_UNCONFIRMED_S = 0.3
"""Capture infers at shorter intervals. Samples in a longer one count as unreliable."""
_MAX_PENDING_SAMPLES = 256
_MAX_CORRECTABLE_DRIFT = 0.1
"""In trunk lengths. A landmark that drifts farther is interpolated, without its flow."""
_MAX_DRIFT = 0.35
"""The same, at `_CHECKED_LANDMARKS`, for the whole sample to count as unreliable. Interpolation
would hide a swap of left and right, or a jump to another person."""
_CHECKED_LANDMARKS = [joint + side for joint in (SHOULDER, HIP, ANKLE) for side in (0, 1)]
_MIN_VISIBILITY = 0.5


class DriftCorrector:
    def __init__(self) -> None:
        self._keyframe: PoseSample | None = None
        self._pending: list[PoseSample] = []

    def add_sample(self, sample: PoseSample) -> list[PoseSample]:
        """Return the samples that `sample` releases, in order."""
        newest = self._pending[-1] if self._pending else self._keyframe
        if newest and sample.t <= newest.t and sample.points is not None:
            return [sample] if sample.inferred else []  # A duplicate, which stages ignore.
        if sample.inferred:
            released = _correct_samples(self._keyframe, self._pending, sample)
            self._keyframe, self._pending = sample, []
            return [*released, sample]
        self._pending.append(sample)
        if (
            self._keyframe
            and sample.t - self._keyframe.t <= MAX_UNCONFIRMED_S
            and len(self._pending) < _MAX_PENDING_SAMPLES
        ):
            return []
        self._keyframe, unconfirmed, self._pending = None, self._pending, []
        return _set_tracking(unconfirmed, Tracking.UNRELIABLE)


class DriftCorrectedStage:
    """Runs a pose stage on corrected samples. A window is timed by the frame that released it."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.on_sample: Callable[[PoseSample], None] | None = None
        """Called with each corrected sample, after `stage` has processed it."""
        self._corrector = DriftCorrector()

    def process(self, sample: PoseSample) -> Iterator[Message]:
        for corrected in self._corrector.add_sample(sample):
            for message in self.stage.process(corrected):
                if corrected is not sample and isinstance(message, Window):
                    yield message.model_copy(update=sample.build_header() | {"decided": sample.t})
                else:
                    yield message
            if self.on_sample:
                self.on_sample(corrected)


def correct_drift(samples: Iterable[PoseSample]) -> list[PoseSample]:
    """Return a recording's samples as a stage sees them, without any unconfirmed at its end."""
    corrector = DriftCorrector()
    return [corrected for sample in samples for corrected in corrector.add_sample(sample)]


def _set_tracking(samples: list[PoseSample], tracking: Tracking) -> list[PoseSample]:
    return [s.model_copy(update={"tracking": tracking}) for s in samples]


def _correct_samples(
    before: PoseSample | None, pending: list[PoseSample], after: PoseSample
) -> list[PoseSample]:
    if not pending:
        return []
    if after.points is None and after.tracking not in (Tracking.OK, Tracking.FROZEN):
        return _set_tracking(pending, after.tracking)
    if before is None or after.t - before.t > MAX_UNCONFIRMED_S:
        return _set_tracking(pending, Tracking.UNRELIABLE)
    samples = before, *pending, after
    skeletons = [
        sample.points
        for sample in samples
        if sample.points and sample.person == after.person and is_within_bounds(sample.points)
    ]
    if len(skeletons) < len(samples):
        return _set_tracking(pending, Tracking.UNRELIABLE)
    first, *propagated, last = skeletons
    extrapolation = (after.t - samples[-2].t) / (samples[-2].t - samples[-3].t)
    drifts = _measure_drifts(skeletons[-3], skeletons[-2], last, extrapolation)
    drifts_px = [math.hypot(x, y) for x, y, _ in drifts]
    trunk_px = math.dist(midpoint(last, SHOULDER), midpoint(last, HIP))
    visibility = _combine_visibility(before, after)
    if any(
        drifts_px[index] > _MAX_DRIFT * trunk_px
        and not (visibility and visibility[index] < _MIN_VISIBILITY)
        for index in _CHECKED_LANDMARKS
    ):
        return _set_tracking(pending, Tracking.UNRELIABLE)
    max_drift_px = _MAX_CORRECTABLE_DRIFT * trunk_px
    lost_indexes = [index for index, drift_px in enumerate(drifts_px) if drift_px > max_drift_px]
    corrected_samples = []
    for sample, points in zip(pending, propagated, strict=True):
        fraction = (sample.t - before.t) / (after.t - before.t)
        corrected = [
            (x + fraction * dx, y + fraction * dy, z + fraction * dz)
            for (x, y, z), (dx, dy, dz) in zip(points, drifts, strict=True)
        ]
        for index in lost_indexes:
            [corrected[index]] = _interpolate_points([first[index]], [last[index]], fraction)
        # Capture looks for camera motion on inferred frames only.
        inherits_state = sample.tracking is Tracking.OK or after.tracking is Tracking.CAMERA_MOVING
        fields = {
            "points": corrected,
            "world": before.world
            and after.world
            and _interpolate_points(before.world, after.world, fraction),
            "visibility": visibility,
            "tracking": after.tracking if inherits_state else sample.tracking,
        }
        corrected_samples.append(sample.model_copy(update=fields))
    return corrected_samples


def _measure_drifts(
    older: Sequence[Point], newer: Sequence[Point], inferred: Sequence[Point], extrapolation: float
) -> list[Point]:
    """Return the offsets of `inferred` from flow's last step, extended by `extrapolation` steps."""
    return [
        (
            x - x1 - extrapolation * (x1 - x0),
            y - y1 - extrapolation * (y1 - y0),
            z - z1 - extrapolation * (z1 - z0),
        )
        for (x0, y0, z0), (x1, y1, z1), (x, y, z) in zip(older, newer, inferred, strict=True)
    ]


def _interpolate_points(
    start: Sequence[Point], end: Sequence[Point], fraction: float
) -> list[Point]:
    remainder = 1 - fraction
    return [
        (
            remainder * x0 + fraction * x1,
            remainder * y0 + fraction * y1,
            remainder * z0 + fraction * z1,
        )
        for (x0, y0, z0), (x1, y1, z1) in zip(start, end, strict=True)
    ]


def _combine_visibility(before: PoseSample, after: PoseSample) -> list[float] | None:
    """Return each landmark's lower visibility, or None unless both samples have them all."""
    if not (before.visibility and after.visibility and after.points):
        return None
    visibility = [
        a if a < b else b for a, b in zip(before.visibility, after.visibility, strict=False)
    ]
    return visibility if len(visibility) == len(after.points) else None
