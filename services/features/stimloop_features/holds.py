"""Finds timed holds: a signal kept within limits."""

from stimloop_core.exercises.camera_kinds import Holds
from stimloop_features.body import Body
from stimloop_features.repetition import Repetition
from stimloop_features.signals import SIGNALS

SLIP_S = 0.15
"""A signal outside its limits for less than this is the tracker's noise, not a broken hold."""


class HoldDetector:
    def __init__(self, rule: Holds) -> None:
        self._rule = rule
        self._signal = SIGNALS[rule.signal]
        self._held: list[Body] = []
        self._overtime = False
        """Whether this hold runs on from a completed one, so that leaving it is no failure."""

    @property
    def phase(self) -> str:
        return "holding" if self._held else "ready"

    def advance(self, body: Body) -> Repetition | None:
        held = self._held
        if self._rule.compute_margin(self._signal(body)) >= 0:
            held.append(body)
            if body.t - held[0].t >= self._rule.hold_s:
                self._held, self._overtime = [body], True
                return Repetition(held[0].t, body.t, None, held, completed=True)
        elif held and body.t - held[-1].t > SLIP_S:
            broken, self._held, self._overtime = self.unfinished(), [], False
            return broken
        return None

    def unfinished(self) -> Repetition | None:
        held = self._held
        if not held or self._overtime or held[-1].t - held[0].t < self._rule.attempt_s:
            return None
        return Repetition(held[0].t, held[-1].t, None, held, completed=False)
