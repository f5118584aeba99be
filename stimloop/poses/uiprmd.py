"""Reads UI-PRMD's marker recordings as the pose samples that a camera in front would give.

The data is that of Vakanski, Jun, Paul and Baker (Data 3(1):2, 2018), packed one `.npz` file to an
exercise. Skin markers stand in for the landmarks, so these samples have none of the pose network's
errors.
"""

import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from stimloop.simulator import anatomy
from stimloop.simulator.anatomy import (
    FPS,
    SIDES,
    Array,
    Body,
    build_orientation,
    build_rotation,
    get_landmark,
)
from stimloop.simulator.camera import Camera
from stimloop.simulator.options import RenderOptions
from stimloop.simulator.renderer import place_camera
from stimloop_core.errors import StimloopError
from stimloop_core.station.setup import Setup
from stimloop_core.wire.landmarks import Landmark
from stimloop_core.wire.messages import PoseSample, Tracking

MAX_UNPACKED_BYTES = 200_000_000
FRONTAL_VIEW = RenderOptions(camera_height_m=1.0, distance_m=3.0, yaw_deg=0)
_TRIAL_GAP_S = 2.0
_ARRAY_NAMES = (
    "positions",
    "marker_names",
    "rate_hz",
    "rep_start",
    "rep_stop",
    "subject",
    "correct",
)
_HIP_CENTRE = (0.36, -0.30, -0.19)
"""Out, up and forward from between the front pelvic markers, in their spacing (Bell, 1990)."""
_HEAD_HEIGHTS_M = (0.8, 2.5)
_HEAD_BAND_M = 0.06
"""How far the head markers sit above the ears."""


@dataclass(frozen=True)
class Trial:
    """One person's consecutive repetitions, all correct or all deliberately incorrect."""

    subject: int
    correct: bool
    spans: list[tuple[float, float]]
    """Each repetition, in seconds, as the authors cut it: from standing to standing."""
    motion: Array
    """(frames, 33, 3) metres at 30 frames a second, in the simulator's room."""

    def project_samples(
        self, setup: Setup, filming: RenderOptions = FRONTAL_VIEW, seed: int = 0
    ) -> Iterator[PoseSample]:
        camera = place_camera(self.motion, filming, np.random.default_rng(seed))
        return project_motion(self.motion, camera, setup)


def project_motion(motion: Array, camera: Camera, setup: Setup) -> Iterator[PoseSample]:
    """Yield the error-free pose samples of `motion` as seen by `camera`."""
    viewed = camera.to_camera_space(motion)
    hips = anatomy.compute_midpoint(viewed, "hip")[:, None]
    depth_px = (viewed - hips)[..., 2:] * camera.focal_px / hips[..., 2:]
    points = np.concatenate([camera.to_pixels(viewed), depth_px], axis=-1).round(1)
    for n, world in enumerate((viewed - hips).round(3)):
        yield PoseSample(
            **setup.build_header(),
            seq=n,
            t=round(n / FPS, 4),
            tracking=Tracking.OK,
            person=0,
            width=camera.width,
            height=camera.height,
            points=points[n].tolist(),
            visibility=[1.0] * len(Landmark),
            world=world.tolist(),
        )


def read_trials(path: Path) -> list[Trial]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise StimloopError(f"{path} unpacks to over 200 MB. Split it by person.")
        with np.load(path, allow_pickle=False) as file:
            return list(_split_trials(*(file[name] for name in _ARRAY_NAMES)))
    except OSError as error:
        raise StimloopError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # Unpacking a damaged archive can raise nearly anything.
        if isinstance(error, StimloopError):
            raise
        raise StimloopError(
            f"{path} is no UI-PRMD marker file ({error}). It needs the arrays "
            f"{', '.join(_ARRAY_NAMES)}."
        ) from error


def concatenate_trials(trials: list[Trial], setup: Setup) -> Iterator[PoseSample]:
    """Yield the samples of `trials` in sequence, with a new person id for each."""
    seq, start = 0, 0.0
    for person, trial in enumerate(trials):
        for sample in trial.project_samples(setup):
            sample.seq, sample.t, sample.person = seq, round(start + sample.t, 4), person
            seq += 1
            yield sample
        start += len(trial.motion) / FPS + _TRIAL_GAP_S


def _split_trials(
    positions: Array,
    names: Array,
    rate_hz: Array,
    starts: Array,
    stops: Array,
    subjects: Array,
    correct: Array,
) -> Iterator[Trial]:
    rate = float(rate_hz)
    if not 10 <= rate <= 2000:
        raise ValueError(f"its rate is {rate:g} Hz")
    if not len(starts) or (stops <= starts).any() or (starts[1:] < stops[:-1]).any():
        raise ValueError("its repetitions are missing or overlap")
    if starts[0] < 0 or stops[-1] > len(positions):
        raise ValueError("a repetition lies past its last frame")
    rows = zip(subjects.tolist(), correct.tolist(), starts.tolist(), stops.tolist(), strict=True)
    for (subject, good), run in groupby(rows, key=lambda row: row[:2]):
        frame_ranges = np.array([row[2:] for row in run])
        # The laboratory's forward, left and up become the room's z, x and y.
        metres = (
            positions[frame_ranges[0, 0] : frame_ranges[-1, 1]].astype(float)[..., [1, 2, 0]] / 1000
        )
        markers = {str(name): _resample_marker(metres[:, n], rate) for n, name in enumerate(names)}
        spans = [
            (start, stop) for start, stop in ((frame_ranges - frame_ranges[0, 0]) / rate).tolist()
        ]
        yield Trial(int(subject), bool(good), spans, _convert_markers_to_landmarks(markers))


def _resample_marker(track: Array, rate_hz: float) -> Array:
    """Resample `track` to `FPS`, interpolating linearly across occlusions."""
    t, is_visible = np.arange(len(track)) / rate_hz, np.isfinite(track).all(axis=1)
    frames = np.arange(0, t[-1], 1 / FPS)
    if not is_visible.any():
        return np.full((len(frames), 3), np.nan)
    return np.stack(
        [np.interp(frames, t[is_visible], axis) for axis in track[is_visible].T], axis=-1
    )


def _convert_markers_to_landmarks(markers: dict[str, Array]) -> Array:
    def average_markers(*names: str) -> Array:
        if missing := [name for name in names if np.isnan(markers[name]).any()]:
            raise ValueError(f"the marker {missing[0]} is missing throughout")
        return np.asarray(np.mean([markers[name] for name in names], axis=0))

    front, across = average_markers("LASI", "RASI"), markers["LASI"] - markers["RASI"]
    forward = front - average_markers("LPSI", "RPSI")
    pelvis = build_orientation(across, np.cross(forward, across))
    spacing = np.median(np.linalg.norm(across, axis=-1))
    band = average_markers("LFHD", "RFHD", "LBHD", "RBHD")
    if not _HEAD_HEIGHTS_M[0] < band[:, 1].max() < _HEAD_HEIGHTS_M[1]:
        raise ValueError("its positions are not in millimetres with z up")
    body = Body(height_m=float(band[:, 1].max()) + _HEAD_BAND_M)
    head_left = average_markers("LFHD", "LBHD") - average_markers("RFHD", "RBHD")
    head = build_orientation(head_left, np.cross(average_markers("LFHD", "RFHD") - band, head_left))

    motion = np.zeros((len(front), len(Landmark), 3))
    anatomy.set_head_landmarks(motion, band - _HEAD_BAND_M * head[..., 1], head, body)
    for side in SIDES:
        letter, outward_sign = side[0].upper(), anatomy.OUTWARD_SIGN[side]
        motion[:, get_landmark(side, "hip")] = front + pelvis @ (
            spacing * np.array([outward_sign, 1, 1]) * _HIP_CENTRE
        )
        for name, marker_names in (
            *(("shoulder", ["SHO"]), ("elbow", ["ELB"]), ("wrist", ["WRA", "WRB"])),
            *(("knee", ["KNE"]), ("ankle", ["ANK"]), ("heel", ["HEE"]), ("foot_index", ["TOE"])),
        ):
            motion[:, get_landmark(side, name)] = average_markers(
                *(letter + marker for marker in marker_names)
            )
        anatomy.set_hand_landmarks(motion, side, pelvis[..., 2], body)
    if not np.isfinite(motion).all():
        raise ValueError("its markers coincide")
    x, _, z = forward.mean(axis=0)
    return np.asarray((motion - front[0] * (1, 0, 1)) @ build_rotation(1, np.arctan2(x, z)))
