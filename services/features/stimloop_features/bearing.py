"""Remembers that a person has turned round.

The network can take a back for a front. Someone who turns and walks away then looks exactly like
someone stepping backward, and only the turn itself tells them apart. The body network remembers a
turn too, but can take one whose far half was mislabelled for a turn there and back.
"""

import math

from stimloop_features.body import Body
from stimloop_features.signals import compute_shoulder_width

SQUARE_ON, SIDE_ON = 0.5, 0.3
"""Shoulder widths in torsos. Seen square on, shoulders span 0.6 to 0.8."""
TURN_S = (0.21, 2.0)
"""How long turning round keeps the shoulders narrow. Anything shorter is a stray frame."""
MIN_SIDE_ON_S = 0.09
"""A passer-by who hides the patient leaves a stray frame or two."""
BACK_SEEN_S = 0.5
"""A network that shows a back for this long can tell it from a front, and is believed."""
STANDING_S = 2.0
STANDING_TORSOS = 0.15
APPROACH = 1.25
"""A body that grows by this much is walking up to the camera, and so faces it."""


class Bearing:
    def __init__(self) -> None:
        self._square_on_t = -math.inf
        self._no_back_t = -math.inf
        self._side_on_t: float | None = None
        """The previous frame's time, if it was side on."""
        self._side_on_s = 0.0
        """The total time between consecutive side-on frames, since the last square-on one."""
        self._doubted: Body | None = None
        """Where the person last moved, while their front may be their back."""
        self._smallest_px = 0.0

    def turned_away(self, body: Body) -> bool:
        width = compute_shoulder_width(body)
        if width > -SQUARE_ON:
            self._no_back_t = body.t
        elif body.t - self._no_back_t > BACK_SEEN_S:
            self._doubted, self._square_on_t = None, -math.inf
        if width < SIDE_ON and self._side_on_t is not None:
            self._side_on_s += body.t - self._side_on_t
        self._side_on_t = body.t if width < SIDE_ON else None
        if width > SQUARE_ON:
            is_turn_duration = TURN_S[0] < body.t - self._square_on_t < TURN_S[1]
            if self._side_on_s > MIN_SIDE_ON_S and is_turn_duration:
                self._doubted, self._smallest_px = body, body.torso
            self._side_on_s, self._square_on_t = 0.0, body.t
        if self._doubted:
            self._reconsider(self._doubted, body)
        return self._doubted is not None

    def _reconsider(self, doubted: Body, body: Body) -> None:
        self._smallest_px = min(self._smallest_px, body.torso)
        if max(map(math.dist, body.feet, doubted.feet)) > STANDING_TORSOS * body.torso:
            self._doubted = doubted = body
        if body.t - doubted.t > STANDING_S or body.torso > APPROACH * self._smallest_px:
            self._doubted = None
