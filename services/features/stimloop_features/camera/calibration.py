"""Estimates the camera's focal length, height, tilt and roll from the person that it sees.

An upright body's size in the image is proportional to how far its feet are below the horizon. A
regression of foot position on size therefore gives the horizon, and its slope the camera's height.
One floor distance then gives the focal length (Stenum et al., PLOS Digital Health 2024).
"""

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from stimloop_core.station.setup import DEFAULT_HEIGHT_M, Setup
from stimloop_core.wire.messages import CameraCalibration, PoseSample, Tracking
from stimloop_features.body import Body, Place
from stimloop_features.camera.model import FOOT_HEIGHT_M, CameraModel, Floats

DEFAULT_FOCAL_LENGTH = 0.95
"""In units of the root of the image's area: 70° across at 16:9, a typical webcam or phone."""
FEET_TO_SHOULDERS = 0.77
"""As a fraction of the body's height, from `Body.feet`."""
_EQUIVALENT_WIDTH_MM = 34.6
"""The long side of a 4:3 sensor with the diagonal of 35 mm film."""
_DEFAULT_FOCAL_LENGTH_ERROR = 0.15
"""The mean over lenses of 55° to 90°."""
_METADATA_FOCAL_LENGTH_ERROR = 0.1
"""An allowance for the crop of a phone's stabilization, which its metadata may omit."""
_MIN_UPRIGHT_PELVIS_HEIGHT = 0.82
_MAX_UPRIGHT_FLEXION_DEG = 40
"""A constant stoop only scales the lengths, so a stooped patient still calibrates."""
_MAX_STAGGER = 0.25
"""In leg lengths. With the feet farther apart, the lower foot is not under the shoulders."""
_PRIOR_CAMERA_HEIGHT_M = 1.1
_PRIOR_WEIGHT = 0.002
"""The prior counts as 5 observations in which the body's size changed by 2%."""
_CAMERA_HEIGHT_RANGE_M = (0.2, 4.0)
_FIRST_STANCE_S = 0.1
_OBSERVATION_INTERVAL_S = 0.06
_MAX_OBSERVATIONS = 128
_FIT_ITERATIONS = 4


def compute_default_focal_px(image_size: tuple[int, int]) -> float:
    return DEFAULT_FOCAL_LENGTH * math.sqrt(image_size[0] * image_size[1])


class _Observation(NamedTuple):
    """An upright body in one frame."""

    t: float
    foot: Place
    """The point of the floor under the shoulders."""
    shoulders: Place
    roll_weight: float
    """1 from the front. From the side, a lean is more probably the person's own."""


class CameraCalibrator:
    """Uses the setup's calibration while it holds, and otherwise fits one."""

    def __init__(self, setup: Setup) -> None:
        self.shoulder_height_m = FEET_TO_SHOULDERS * (setup.height_m or DEFAULT_HEIGHT_M)
        self.distance_m = setup.distance_m
        """None once the camera has moved, since the first stance is then no longer that far."""
        self._calibration = setup.camera
        self._focal_length_35mm = setup.focal_length_35mm
        self._measured_focal_px: float | None = None
        self._image_size, self._levelled_deg = (0, 0), 0.0
        self._person: int | None = None
        self._clear_observations()

    def _clear_observations(self) -> None:
        self._first_stance: list[_Observation] = []
        self._observations: list[_Observation] = []
        self._camera: CameraModel | None = None
        self._unfitted_count = 0

    def add_sample(self, sample: PoseSample, levelled_deg: float) -> None:
        """Discard what `sample` outdates. `levelled_deg` is the roll that its `Body` is rid of."""
        image_size = (sample.width, sample.height) if sample.points else self._image_size
        if self._calibration and self._calibration.is_invalidated_by(sample):
            self._calibration = self._camera = None
        if sample.tracking is Tracking.CAMERA_MOVING or (
            self._first_stance
            and (sample.tracking is Tracking.CAMERA_LOST or image_size != self._image_size)
        ):
            self.distance_m = self._measured_focal_px = None
            self._clear_observations()
        elif self._first_stance and sample.person not in (None, self._person):
            # Another person has another height, and starts at another distance.
            if self.distance_m and (camera := self.estimate_camera()):
                self._measured_focal_px = None if camera.focal_length_error else camera.focal_px
            self.distance_m = None
            self._clear_observations()
        elif levelled_deg != self._levelled_deg:
            self._rotate_observations(math.radians(levelled_deg - self._levelled_deg))
        self._image_size, self._levelled_deg = image_size, levelled_deg
        self._person = self._person if sample.person is None else sample.person

    def _rotate_observations(self, angle: float) -> None:
        centre, rotation = complex(*self._image_size) / 2, math.e ** complex(0, -angle)

        def rotate_point(point: Place) -> Place:
            rotated = centre + (complex(*point) - centre) * rotation
            return rotated.real, rotated.imag

        for observations in self._first_stance, self._observations:
            observations[:] = [
                old._replace(foot=rotate_point(old.foot), shoulders=rotate_point(old.shoulders))
                for old in observations
            ]
        self._camera = None

    def add_frame(self, body: Body) -> None:
        values, observations = body.state.values, self._observations
        (left_x, left_y), (right_x, right_y) = body.feet
        if (
            values["pelvis_height"] < _MIN_UPRIGHT_PELVIS_HEIGHT
            or abs(values["trunk_flexion"]) > _MAX_UPRIGHT_FLEXION_DEG
            or min(left_y, right_y) <= body.shoulders[1]
        ):
            return
        are_feet_together = abs(values["foot_stagger"]) < _MAX_STAGGER
        foot_y = max(left_y, right_y) if are_feet_together else (left_y + right_y) / 2
        roll_weight = 1 / (1 + (4 * math.sin(math.radians(values["heading"]))) ** 2)
        observation = _Observation(
            body.t, ((left_x + right_x) / 2, foot_y), body.shoulders, roll_weight
        )
        if not self._first_stance or body.t - self._first_stance[0].t <= _FIRST_STANCE_S:
            self._first_stance.append(observation)
        if are_feet_together and (
            not observations or body.t - observations[-1].t >= _OBSERVATION_INTERVAL_S
        ):
            observations.append(observation)
            self._unfitted_count += 1
            if len(observations) > _MAX_OBSERVATIONS:
                self._thin_observations()

    def _thin_observations(self) -> None:
        """Drop the older of each pair that is close in size, so that every distance stays."""
        by_size = sorted(self._observations[:-1], key=_get_size_px)
        sizes_px = [*map(_get_size_px, by_size)]
        pairs = sorted(range(0, len(by_size) - 1, 2), key=lambda n: sizes_px[n + 1] - sizes_px[n])
        redundant = {min(by_size[n].t, by_size[n + 1].t) for n in pairs[: len(pairs) // 2]}
        self._observations[:] = [old for old in self._observations if old.t not in redundant]

    def measure_size_ratio(self) -> float:
        """Return the ratio of the largest to the smallest body size observed, without outliers."""
        sizes_px = sorted(map(_get_size_px, self._observations))
        return sizes_px[-3] / sizes_px[2] if len(sizes_px) > 5 else 1.0

    def estimate_camera(self) -> CameraModel | None:
        """Return None until the person has stood upright."""
        observations = self._observations or self._first_stance
        if observations and (not self._camera or self._unfitted_count > len(observations) / 16):
            self._unfitted_count = 0
            self._camera = (
                self._fit_person(self._calibration, observations)
                if self._calibration
                else self._fit_camera(observations)
            )
        return self._camera

    def _fit_person(
        self, calibration: CameraCalibration, observations: Sequence[_Observation]
    ) -> CameraModel:
        """A calibrated camera measures the shoulders' height, whatever the record says."""
        camera = CameraModel(
            calibration.image_size,
            calibration.focal_px,
            calibration.height_m,
            tilt=math.radians(calibration.tilt_deg),
            roll=0.0,
            focal_length_error=0.0,
            shoulder_height_m=1.0,
        )
        shoulder_height_m = median(
            camera.project_to_floor(foot)[1] / camera.compute_depth_from_size_m(foot, shoulders)
            for _, foot, shoulders, _ in observations
        )
        return camera._replace(shoulder_height_m=shoulder_height_m)

    def _get_initial_focal_length(self) -> tuple[float, float]:
        """Return the focal length in pixels, and its error as a fraction."""
        if self._measured_focal_px:
            return self._measured_focal_px, 0.0
        if self._focal_length_35mm:
            focal_px = max(self._image_size) * self._focal_length_35mm / _EQUIVALENT_WIDTH_MM
            return focal_px, _METADATA_FOCAL_LENGTH_ERROR
        return compute_default_focal_px(self._image_size), _DEFAULT_FOCAL_LENGTH_ERROR

    def _fit_camera(self, observations: Sequence[_Observation]) -> CameraModel:
        """Iterates, because each parameter is fitted in the view that the others rectify."""
        focal_px, error = self._get_initial_focal_length()
        camera = CameraModel(
            self._image_size, focal_px, _PRIOR_CAMERA_HEIGHT_M, 0, 0, error, self.shoulder_height_m
        )
        _, feet, shoulders, weights = zip(*observations, strict=True)
        points = np.array([[*zip(*feet, strict=True)], [*zip(*shoulders, strict=True)]])
        points, roll_weights = points.swapaxes(0, 1), np.array(weights)
        for _ in range(_FIT_ITERATIONS):
            camera = _fit_extrinsics(camera, points, roll_weights)
            if self.distance_m:
                camera = _fit_focal_length(camera, self._first_stance, self.distance_m)
        return camera


def _get_size_px(observation: _Observation) -> float:
    return observation.foot[1] - observation.shoulders[1]


def _fit_extrinsics(camera: CameraModel, points: Floats, roll_weights: Floats) -> CameraModel:
    """Return `camera` with its height, tilt and roll improved.

    `points` has the axes (x and y, foot and shoulders, observation).
    """
    slopes = camera.compute_slopes((points[0], points[1]))
    (foot_right, shoulders_right), (foot_down, shoulders_down) = slopes
    sizes, count = foot_down - shoulders_down, len(roll_weights)
    leans = camera.roll + np.arctan2(shoulders_right - foot_right, sizes)
    mean_size, mean_slope = float(sizes.sum()) / count, float(foot_down.sum()) / count
    prior_weight = _PRIOR_WEIGHT * mean_size**2
    deviations = sizes - mean_size
    covariance, variance = float(deviations.dot(foot_down)), float(deviations.dot(deviations))
    height_m = (camera.shoulder_height_m * covariance + prior_weight * _PRIOR_CAMERA_HEIGHT_M) / (
        variance + prior_weight + 1e-12
    )
    height_m = min(max(height_m, _CAMERA_HEIGHT_RANGE_M[0]), _CAMERA_HEIGHT_RANGE_M[1])
    horizon_slope = mean_slope - mean_size * height_m / camera.shoulder_height_m
    return camera._replace(
        height_m=height_m + FOOT_HEIGHT_M,
        tilt=camera.tilt - math.atan(horizon_slope),
        roll=float(roll_weights.dot(leans)) / count,
    )


def _fit_focal_length(
    camera: CameraModel, stance: Sequence[_Observation], distance_m: float
) -> CameraModel:
    """Return `camera` with the focal length that puts `stance` at `distance_m`."""
    depth_m = median(
        camera.compute_depth_from_size_m(foot, shoulders) for _, foot, shoulders, _ in stance
    )
    right_m = depth_m * median(camera.compute_slopes(foot)[0] for _, foot, _, _ in stance)
    if distance_m <= abs(right_m):
        return camera
    scale = math.sqrt(distance_m**2 - right_m**2) / depth_m
    return camera._replace(
        focal_px=camera.focal_px * scale,
        tilt=math.atan(math.tan(camera.tilt) / scale),
        focal_length_error=0.0,
    )
