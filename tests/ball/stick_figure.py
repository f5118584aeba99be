"""A stick figure that plays the game through the real features stage and classifier."""

import math

from stimloop.offline.analysis import judging
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.exercises.games import apply_game_settings
from stimloop_core.station.setup import Setup
from stimloop_core.wire.landmarks import Landmark as L
from stimloop_core.wire.messages import PoseSample, Progress, Verdict

OUTWARD_SIGN = {"left": -1, "right": 1}
HALF_SHOULDER_WIDTH = 0.3
"""Like every length here, in arm lengths."""
HAND_SPEED = 2.0


class StickFigure:
    """Calibrates, throws and catches without error, unless `get_target` or `inject_fault` is
    replaced.
    """

    def __init__(self, level=None, fps=30, arm_px=200, **settings):
        exercise = apply_game_settings(load_exercise("ball-task", level), settings)
        self.setup = Setup(station="a", session="s", exercise=exercise)
        self._judge, self._fps, self.arm_px = judging(self.setup), fps, arm_px
        self.hands = {side: self.get_rest_position(side) for side in OUTWARD_SIGN}
        self.lean = 0.0
        self.samples, self.progress_messages, self.verdicts = [], [], []
        self.inject_fault = lambda sample: sample

    @staticmethod
    def get_rest_position(side):
        return OUTWARD_SIGN[side] * (HALF_SHOULDER_WIDTH + 0.1), -0.95

    @property
    def game(self):
        return self.progress_messages[-1].game

    @property
    def phase(self):
        return self.progress_messages[-1].phase if self.progress_messages else "calibrating"

    def get_target(self, side):
        if self.phase == "calibrating":
            return OUTWARD_SIGN[side] * (HALF_SHOULDER_WIDTH + 1), 0
        if self.phase == "ready" and side != self.game.side:
            return self.game.ball
        if self.phase == "flying" and side == self.game.side:
            return self.game.flight.end
        return self.get_rest_position(side)

    def run_until(self, condition, timeout_s=200):
        for _ in range(round(timeout_s * self._fps)):
            self._process_frame()
            if condition():
                return self
        raise TimeoutError(f"The condition is false after {timeout_s} s, in phase {self.phase!r}.")

    def play_throws(self, count):
        expected_count = len(self.verdicts) + count
        self.run_until(lambda: len(self.verdicts) == expected_count)
        return self.verdicts[-count:]

    def run_for(self, seconds):
        for _ in range(round(seconds * self._fps)):
            self._process_frame()
        return self

    def _process_frame(self):
        for side, hand in self.hands.items():
            target = self.get_target(side)
            fraction = min(1, HAND_SPEED / self._fps / max(math.dist(hand, target), 1e-9))
            self.hands[side] = tuple(
                a + fraction * (b - a) for a, b in zip(hand, target, strict=True)
            )
        self.samples.append(sample := self.inject_fault(self._build_sample()))
        for message in self._judge(sample) if sample else ():
            if isinstance(message, Progress):
                self.progress_messages.append(message)
            elif isinstance(message, Verdict):
                self.verdicts.append(message)

    def _build_sample(self):
        positions = dict.fromkeys(L, (self.lean, 0.35))
        for side, sign in OUTWARD_SIGN.items():
            shoulder, hand = (self.lean + sign * HALF_SHOULDER_WIDTH, 0), self.hands[side]
            elbow = tuple((a + b) / 2 for a, b in zip(shoulder, hand, strict=True))
            parts = {"SHOULDER": shoulder, "ELBOW": elbow, "HIP": (sign * 0.15, -0.85)}
            parts |= dict.fromkeys(("WRIST", "PINKY", "INDEX", "THUMB"), hand)
            parts |= dict.fromkeys(("KNEE", "ANKLE", "HEEL", "FOOT_INDEX"), (sign * 0.15, -2.4))
            positions |= {L[f"{side.upper()}_{part}"]: position for part, position in parts.items()}
        return PoseSample(
            **self.setup.build_header(),
            seq=len(self.samples),
            t=round(len(self.samples) / self._fps, 4),
            tracking="feet_out_of_view",
            person=1,
            width=1280,
            height=720,
            points=[
                (640 - x * self.arm_px, 340 - y * self.arm_px, 0) for x, y in positions.values()
            ],
            visibility=[1.0] * len(L),
        )
