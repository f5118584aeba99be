"""Decides for each frame whether the pose network must run, or optical flow may stand in for it."""

import math
from dataclasses import replace

import numpy as np

from stimloop_capture.engines.pose import HIPS, SHOULDERS, Region
from stimloop_capture.tracking.detection import Detection
from stimloop_capture.tracking.landmark_flow import (
    FLOW_LANDMARKS,
    PROXY_INDICES,
    FlowMeasurement,
    LandmarkFlow,
)
from stimloop_capture.tracking.visibility import are_feet_visible, is_trunk_visible
from stimloop_capture.video.frames import Floats, Frame
from stimloop_core.exercises.kinds import ExerciseKind
from stimloop_core.wire.landmarks import Landmark
from stimloop_core.wire.messages import Tracking

_MOVING_INTERVAL_S, _SLOW_INTERVAL_S, _STILL_INTERVAL_S = 0.09, 0.12, 0.19
"""Between inferences: every third, fourth and sixth frame at 30 frames a second. Longer intervals
in stepping lost 2 to 4 of 93 rendered steps."""
_MAX_INTERVAL_S = 0.22
_MAX_STILL_SPEED_M_S = 0.08
_MOVEMENT_SPEED_M_S, _MOVEMENT_END_SPEED_M_S = 0.3, 0.14
"""A movement exceeds the first speed, and ends when it falls below the second."""
_SPEED_SMOOTHING_S = 0.04
_DECISION_WINDOW_S = 0.15
"""After a step ends, every frame is inferred for this long: the detector decides within it."""
_SETTLING_S = 0.35
"""Other detectors decide at any time from mid-movement until this long after the movement ends."""
_RECOVERY_S = 0.15
"""Every frame is inferred for this long after flow fails, or the person or the state changes."""
_MAX_RESIDUAL_LEVELS = 25
"""At the trunk and legs. Movement gave up to 14 in the tuning clips, and an occluder over 25."""
_MIN_TRACKED_FRACTION = 0.75
_MAX_FLOW_SPEED_M_S = 2.5
_MAX_DRIFT_M = 0.08
"""Between flow and the network, at the trunk and the feet."""
_STABLE_STATES = (Tracking.OK, Tracking.FEET_OUT_OF_VIEW, Tracking.FROZEN)


def _get_flow_indices(*joints: str) -> list[int]:
    return [
        FLOW_LANDMARKS.index(Landmark[f"{side}_{joint}"])
        for joint in joints
        for side in ("LEFT", "RIGHT")
    ]


_TRUNK_AND_FEET = _get_flow_indices("SHOULDER", "HIP", "ANKLE", "FOOT_INDEX")
_TRUNK_AND_LEGS = [*_TRUNK_AND_FEET, *_get_flow_indices("KNEE")]
_ELBOWS, _WRISTS = _get_flow_indices("ELBOW"), _get_flow_indices("WRIST")
_NOSE = FLOW_LANDMARKS.index(Landmark.NOSE)


class AdaptiveInference:
    """Call `propagate_detection` for each frame, then `record_frame` with the frame's result."""

    def __init__(self, kind: ExerciseKind) -> None:
        self._is_stepping = kind.needs_feet
        """In stepping, the head and arms do not count as movement."""
        self._moving_interval_s = _SLOW_INTERVAL_S if kind.is_slow else _MOVING_INTERVAL_S
        self._keyframe: tuple[Frame, Detection] | None = None
        self._flow: LandmarkFlow | None = None
        self._measurement: FlowMeasurement | None = None
        self._t = self._settled_t = self._every_frame_until_t = -math.inf
        self._velocities_m_s: Floats = np.zeros((len(FLOW_LANDMARKS), 2))
        self._is_in_movement = False
        self._state: tuple[object, ...] = ()

    def propagate_detection(self, frame: Frame) -> Detection | None:
        """Return the last inferred detection moved to `frame`, or None if inference is due."""
        previous, self._measurement = self._measurement, None
        frame_interval_s, self._t = frame.t - self._t, frame.t
        if self._keyframe is None or frame.t < self._every_frame_until_t:
            return None
        keyframe, detection = self._keyframe
        if not 0 < frame_interval_s < _MAX_INTERVAL_S / 2 or frame.size != keyframe.size:
            return None
        self._flow = self._flow or LandmarkFlow(keyframe, detection)
        self._measurement = measurement = self._flow.measure_flow(frame)
        steps_m = measurement.shifts_m - (previous.shifts_m if previous else 0)
        speed_m_s = self._update_speed(steps_m / frame_interval_s, frame_interval_s)
        if speed_m_s > _MAX_FLOW_SPEED_M_S or not _is_reliable(measurement, self._flow.is_visible):
            self._every_frame_until_t = frame.t + _RECOVERY_S
            return None
        if self._is_in_movement and speed_m_s < _MOVEMENT_END_SPEED_M_S:
            self._is_in_movement = False
            if self._is_stepping:
                self._every_frame_until_t = frame.t + _DECISION_WINDOW_S
                return None
            self._settled_t = frame.t + _SETTLING_S
        self._is_in_movement |= speed_m_s > _MOVEMENT_SPEED_M_S
        elapsed_s = frame.t - keyframe.t
        is_still = speed_m_s < _MAX_STILL_SPEED_M_S and frame.t >= self._settled_t
        interval_s = _STILL_INTERVAL_S if is_still else self._moving_interval_s
        if elapsed_s >= min(interval_s, _MAX_INTERVAL_S - frame_interval_s):
            return None
        return _shift_detection(detection, frame.t, measurement.shifts_m)

    def record_frame(
        self,
        frame: Frame,
        inferred_detection: Detection | None,
        tracking: Tracking,
        person_id: int | None,
    ) -> None:
        """`inferred_detection` is None if the frame was propagated or has no person."""
        if tracking not in _STABLE_STATES:
            self._keyframe, self._state = None, ()
        elif inferred_detection:
            is_frozen = tracking is Tracking.FROZEN  # A still person's image alternates with `OK`.
            state = (
                Tracking.OK if is_frozen else tracking,
                person_id,
                are_feet_visible(inferred_detection),
            )
            if state != self._state or self._has_drifted(inferred_detection):
                self._every_frame_until_t = max(self._every_frame_until_t, frame.t + _RECOVERY_S)
            has_heatmaps = inferred_detection.pose.heatmap_peaks is not None
            is_usable = has_heatmaps and is_trunk_visible(inferred_detection)
            self._keyframe = (frame, inferred_detection) if is_usable else None
            self._state, self._flow, self._measurement = state, None, None

    def discard_keyframe(self) -> None:
        """Force inference on the next frame."""
        self._keyframe = None

    def _update_speed(self, velocities_m_s: Floats, interval_s: float) -> float:
        """Return the smoothed speed of the fastest body part."""
        weight = 1 - math.exp(-interval_s / _SPEED_SMOOTHING_S)
        self._velocities_m_s += weight * (velocities_m_s - self._velocities_m_s)
        speeds = np.hypot(*self._velocities_m_s.T).tolist()
        part_speeds = [speeds[index] for index in _TRUNK_AND_FEET]
        if not self._is_stepping:
            # Flow at a wrist alone is noisy, since its window holds background and trunk.
            pairs = zip(_ELBOWS, _WRISTS, strict=True)
            part_speeds += [speeds[_NOSE], *(min(2 * speeds[e], speeds[w]) for e, w in pairs)]
        return float(max(part_speeds))

    def _has_drifted(self, detection: Detection) -> bool:
        if not (self._keyframe and self._measurement):
            return False
        earlier = self._keyframe[1]
        shifts_px = (detection.pose.points - earlier.pose.points)[FLOW_LANDMARKS, :2]
        drifts_m = np.hypot(*(shifts_px / earlier.px_per_m - self._measurement.shifts_m).T)
        return bool((drifts_m * self._measurement.is_tracked)[_TRUNK_AND_FEET].max() > _MAX_DRIFT_M)


def _is_reliable(measurement: FlowMeasurement, is_visible: Floats) -> bool:
    return bool(
        measurement.residuals[_TRUNK_AND_LEGS].max() <= _MAX_RESIDUAL_LEVELS
        and np.count_nonzero(measurement.is_tracked)
        > _MIN_TRACKED_FRACTION * np.count_nonzero(is_visible)
    )


def _shift_detection(detection: Detection, t: float, shifts_m: Floats) -> Detection:
    pose, shifts_px = detection.pose, shifts_m[PROXY_INDICES] * detection.px_per_m
    points = pose.points.copy()
    points[:, :2] += shifts_px
    region = Region(
        pose.region.hips + shifts_px[HIPS].sum(axis=0) / 2,
        pose.region.crown + shifts_px[SHOULDERS].sum(axis=0) / 2,
        pose.region.width_fraction,
    )
    return replace(detection, t=t, pose=replace(pose, points=points, region=region))
