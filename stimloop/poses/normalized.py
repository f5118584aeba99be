"""Builds pose samples from landmarks whose coordinates are fractions of the image size."""

from collections.abc import Sequence

from stimloop_core.errors import StimloopError
from stimloop_core.station.setup import Setup
from stimloop_core.wire.landmarks import Landmark
from stimloop_core.wire.messages import PoseSample, Tracking

MAX_COORDINATE = 1000
MAX_PIXELS = 100_000
_FEET = range(Landmark.LEFT_ANKLE, Landmark.RIGHT_HEEL + 1)


def validate_fps(fps: float | None) -> None:
    if fps is not None and not 1 <= fps <= 1000:
        raise StimloopError(f"A rate of {fps} frames a second is not between 1 and 1000.")


def build_pose_sample(
    setup: Setup,
    seq: int,
    t: float,
    image_size: tuple[int, int],
    coordinates: Sequence[Sequence[float]] | None,
    visibility: list[float] | None = None,
) -> PoseSample:
    """`coordinates` holds each landmark's x, y and z, or is None if no person was detected."""
    width, height = image_size
    fields = setup.build_header() | {"seq": seq, "t": round(t, 4), "width": width, "height": height}
    if coordinates is None:
        return PoseSample(**fields, tracking=Tracking.NO_PERSON)
    in_view = all(0 <= coordinate <= 1 for foot in _FEET for coordinate in coordinates[foot][:2])
    return PoseSample(
        **fields,
        tracking=Tracking.OK if in_view else Tracking.FEET_OUT_OF_VIEW,
        person=0,
        visibility=visibility,
        points=[(x * width, y * height, z * width) for x, y, z in coordinates],
    )
