"""Puts right the two mistakes of labelling that the network makes in blur and poor light."""

from collections import deque
from collections.abc import Sequence
from statistics import median

from stimloop_core.wire.landmarks import OPPOSITE_LANDMARKS
from stimloop_core.wire.messages import Point
from stimloop_features.bearing import SQUARE_ON
from stimloop_features.body import ANKLE, HEEL, KNEE, RIGHT, SHOULDER, TOE, Body
from stimloop_features.signals import compute_shoulder_width

JITTER, FASTEST_TURN_PER_S = 0.12, 3.5
"""How much the shoulders' width can change, in torsos: by noise, and turning at 300° a second."""
MEMORY_S = 0.3
INSISTING_S = 1.2
"""A network that contradicts the past for this long is believed instead."""


class Mender:
    """Follows one unbroken run of frames."""

    def __init__(self) -> None:
        self._widths: deque[tuple[float, float]] = deque(maxlen=64)
        self._before: Body | None = None
        self._frame_t = self._agreed_t = 0.0

    def mend(self, body: Body) -> Body | None:
        """The body as it should have been labelled, or None if it is past mending."""
        mended = self._unflipped(body)
        self._frame_t = body.t
        if mended is None:
            return None
        if self._before and (points := _unswapped(mended.points, self._before.points)):
            mended = Body(body.t, points, body.picture, repaired=True)
        self._before, widths = mended, self._widths
        widths.append((body.t, compute_shoulder_width(mended)))
        while len(widths) > 2 and body.t - widths[1][0] > MEMORY_S:
            widths.popleft()
        return mended

    def _unflipped(self, body: Body) -> Body | None:
        """Nobody turns from front to back between two frames without being seen side-on."""
        widths, width = self._widths, compute_shoulder_width(body)
        possible = JITTER + FASTEST_TURN_PER_S * (body.t - self._frame_t)
        if widths and abs(width - widths[-1][1]) > possible:
            usual = median(earlier for _, earlier in widths)
            known = abs(usual) > SQUARE_ON and widths[-1][0] - widths[0][0] >= MEMORY_S
            if known and abs(width - usual) > possible and body.t - self._agreed_t < INSISTING_S:
                if abs(width + usual) > 2 * JITTER:
                    return None  # Caught halfway, with both sides drawn to the middle.
                return Body(
                    body.t,
                    [body.points[n] for n in OPPOSITE_LANDMARKS],
                    body.picture,
                    repaired=True,
                )
        self._agreed_t = body.t
        return body


def _unswapped(points: Sequence[Point], before: Sequence[Point]) -> list[Point] | None:
    """The points with swapped legs put back, or None if none were swapped.

    A pair is swapped only if it is crossed against the shoulders and also fits the last frame
    better the other way round. Either alone would be fooled: legs do cross, and a mistake carried
    from frame to frame would never end.
    """
    shoulders = points[SHOULDER][0] - points[SHOULDER + RIGHT][0]
    mended = None
    for joint in (KNEE, ANKLE, HEEL, TOE):
        left, right = points[joint], points[joint + RIGHT]
        if (left[0] - right[0]) * shoulders >= 0:
            continue
        was_left, was_right = before[joint], before[joint + RIGHT]
        agreement = sum((left[i] - right[i]) * (was_left[i] - was_right[i]) for i in (0, 1))
        if agreement < 0:
            mended = mended or list(points)
            mended[joint], mended[joint + RIGHT] = right, left
    return mended
