"""The timed "raise your hand" check, which verifies that a browser or stream source is live (S6).

The person must raise a hand and lower it on cue, within `RESPONSE_RANGE_S`. Each cue's time and
side are chosen randomly here and not disclosed in advance, so a recording matches only by chance.

A networked wearable uses the same check. It counts as one hand, raised while its signal is active.
"""

import math
import secrets
from typing import Literal, NamedTuple

from stimloop_core.station.commands import HandCheckState, Hands
from stimloop_core.wire.landmarks import Landmark
from stimloop_core.wire.messages import PoseSample, Sample, Side, Skeleton
from stimloop_core.wire.sensors import SensorSample

RANDOM = secrets.SystemRandom()
CUE_DELAY_RANGE_S = (0.5, 4.5)
"""The range of the random delay before each cue."""
RESPONSE_RANGE_S = (0.2, 2.0)
"""The valid response time after a cue. The minimum is the human reaction limit; the maximum
allows for page latency and a slow arm."""
MAX_FASTEST_RESPONSE_S = 1.2
"""At least one response must be this fast. A person needs about half of this time, so the
remainder bounds a stream's delay."""
RAISE_COUNTS = {"both": 3, "left": 4, "right": 4}
"""A guess matches a cue with probability 0.45, so it passes fewer than 2 in 1000 checks."""
READY_TIMEOUT_S = 10.0
VALID_FOR_S = 300.0
"""How long a passed check permits arming: long enough to resume after a rest."""
_LOWERED_TORSOS = 0.25
"""Hysteresis, in torso lengths: a raised wrist counts as lowered only this far below the
shoulder, so that a tremor is not a response."""
_SIDES: tuple[Side, ...] = ("left", "right")
ACTIVE_RESTS, STILL_RESTS = 3.0, 2.0
"""Thresholds on `SensorSample.activity`: active above the first, inactive below the second."""


class _FailureReasons(NamedTuple):
    late: str
    unready: str
    swapped: str
    early: str
    slow: str


_CAMERA_REASONS = _FailureReasons(
    "The hand moved too late, or the picture is delayed.",
    "Both hands must be seen, and down, for the check to begin.",
    "Another person may be in view.",
    "A hand moved before it was asked to.",
    "Every answer was slow, so the picture may be delayed.",
)
_WEARABLE_REASONS = _FailureReasons(
    "The answer came too late, or the signal is delayed.",
    "The signal must be at rest for the check to begin.",
    "The sensor was reconnected.",
    "The signal changed before its cue.",
    "Every answer was slow, so the signal may be delayed.",
)


class HandCheck:
    def __init__(
        self, hands: Hands, person: int | None, now: float, is_wearable: bool = False
    ) -> None:
        hands = "right" if is_wearable else hands
        self._reasons = _WEARABLE_REASONS if is_wearable else _CAMERA_REASONS
        self._choices = _SIDES if hands == "both" else (hands,)
        self._cues = 2 * RAISE_COUNTS[hands]
        self._person = person
        self._outcome: Literal["running", "passed", "failed", "other_hand"] = "running"
        self._reason = ""
        self._cued_side: Side | None = None
        self._response_times_s: list[float] = []
        self._began = self._ended = now
        self._cued_at: float | None = None
        self._next_cue_at: float | None = None
        self._raised: set[Side] | None = None
        self._last_detected: set[Side] | None = None

    @property
    def passed(self) -> bool:
        return self._outcome == "passed"

    def is_valid(self, now: float) -> bool:
        """Return whether the check passed within the last `VALID_FOR_S`, as a real relay
        requires."""
        if now - self._ended > VALID_FOR_S:  # S6
            return False
        return self.passed

    def get_state(self, now: float) -> HandCheckState:
        stale = self.passed and not self.is_valid(now)
        return HandCheckState(
            outcome="failed" if stale else self._outcome,
            why="The last check is too old to arm with." if stale else self._reason,
            raised=self._cued_side if self._outcome == "running" else None,
            answered=len(self._response_times_s),
            cues=self._cues,
        )

    def invalidate(self, reason: str) -> None:
        if self._outcome in ("running", "passed"):
            self._outcome, self._reason = "failed", reason

    def advance_time(self, now: float) -> None:
        if self._outcome != "running":
            return
        if self._cued_at is not None and now - self._cued_at > RESPONSE_RANGE_S[1]:  # S6
            self.invalidate(self._reasons.late)
        if self._next_cue_at is not None and now >= self._next_cue_at:
            self._cued_side = None if self._cued_side else RANDOM.choice(self._choices)
            self._cued_at, self._next_cue_at = now, None
        elif self._cued_at is self._next_cue_at is None and now - self._began > READY_TIMEOUT_S:
            self.invalidate(self._reasons.unready)

    def process_sample(self, sample: Sample, now: float) -> None:
        if sample.person not in (None, self._person):  # S6
            self.invalidate(self._reasons.swapped)
        if self._outcome != "running":
            return
        detected = _detect_raised_sides(sample, self._raised or set())
        if detected is None:
            return
        # Require two consecutive frames: the network can swap left and right for a single frame.
        if detected == self._last_detected and detected != self._raised:
            self._raised = detected
            self._handle_movement(detected, sample.timing.captured, now)
        self._last_detected = detected

    def _handle_movement(self, raised: set[Side], at: float, now: float) -> None:
        if self._cued_at is self._next_cue_at is None:
            if not raised:
                self._next_cue_at = now + RANDOM.uniform(*CUE_DELAY_RANGE_S)
            return
        response_time_s = -math.inf if self._cued_at is None else at - self._cued_at
        if response_time_s < RESPONSE_RANGE_S[0]:  # S6
            self.invalidate(self._reasons.early)
            return
        if raised != ({self._cued_side} if self._cued_side else set()):  # S6
            self.invalidate("The hands did not do as asked.")
            if self._cued_side and len(raised) == 1 and not self._response_times_s:
                self._outcome, self._reason = "other_hand", "The other hand seemed to rise."
            return
        self._response_times_s.append(response_time_s)
        self._cued_at, self._next_cue_at = None, now + RANDOM.uniform(*CUE_DELAY_RANGE_S)
        if len(self._response_times_s) == self._cues:
            self._outcome, self._ended = "passed", now
            if min(self._response_times_s) > MAX_FASTEST_RESPONSE_S:  # S6
                self.invalidate(self._reasons.slow)


def _detect_raised_sides(sample: Sample, previously_raised: set[Side]) -> set[Side] | None:
    if isinstance(sample, SensorSample) and sample.activity is not None:
        return (
            {"right"}
            if sample.activity > (STILL_RESTS if previously_raised else ACTIVE_RESTS)
            else set()
        )
    if isinstance(sample, PoseSample) and sample.points:
        return _detect_raised_hands(sample.points, previously_raised)
    return None


def _detect_raised_hands(points: Skeleton, previously_raised: set[Side]) -> set[Side]:
    raised = set()
    for side in _SIDES:
        shoulder, wrist, hip = (
            points[Landmark[f"{side.upper()}_{joint}"]][:2]
            for joint in ("SHOULDER", "WRIST", "HIP")
        )
        hysteresis_px = (
            _LOWERED_TORSOS * math.dist(shoulder, hip) if side in previously_raised else 0.0
        )
        if wrist[1] < shoulder[1] + hysteresis_px:
            raised.add(side)
    return raised
