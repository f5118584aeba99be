"""A turn is remembered, and a passer-by's stray frames are not taken for one."""

import pytest

from harness.features.figure import Figure
from stimloop_core.wire.landmarks import Landmark
from stimloop_features.bearing import Bearing
from stimloop_features.body import Body

FRONTAL, OBLIQUE, SIDE_ON = 0.7, 0.4, 0.1


def build_body(t, shoulder_width_torsos):
    sample = Figure().add_pause(1).generate_samples()[0]
    points, size = list(sample.points), (sample.width, sample.height)
    body = Body(t, sample.points, size)
    for landmark, sign in (Landmark.LEFT_SHOULDER, 1), (Landmark.RIGHT_SHOULDER, -1):
        x = body.shoulders[0] + sign * shoulder_width_torsos * body.torso / 2
        points[landmark] = (x, *points[landmark][1:])
    return Body(t, points, size)


@pytest.mark.parametrize(
    ("widths", "is_turn"),
    [
        ([SIDE_ON] * 8, True),
        ([SIDE_ON] * 3 + [OBLIQUE] * 2 + [SIDE_ON] * 3, True),
        ([SIDE_ON] + [OBLIQUE] * 6 + [SIDE_ON], False),
    ],
)
def test_only_sustained_side_on_frames_are_a_turn(widths, is_turn):
    bearing = Bearing()
    frames = enumerate([FRONTAL, *widths, FRONTAL])
    assert [bearing.turned_away(build_body(n / 30, width)) for n, width in frames][-1] == is_turn
