"""The classifier stage for EMG: maps windows to verdicts and progress messages."""

from collections.abc import Iterator

from stimloop_classifier.emg.decoder import INTERFERENCE, GestureDecoder
from stimloop_classifier.emg.earning import Attempt, HeldGesture, StrongEffort
from stimloop_classifier.rubric import PASS_MARK, judge_window
from stimloop_classifier.scores import add_scores
from stimloop_core.exercises.sensor_kinds import Efforts, Gestures
from stimloop_core.models.emg import EmgWindow
from stimloop_core.station.setup import Setup
from stimloop_core.tables import normalize_label
from stimloop_core.wire.messages import Verdict, Window
from stimloop_core.wire.sensors import EmgProgress, EmgWindows

UNCALIBRATED = "not calibrated"


class GestureDetector:
    def __init__(self, setup: Setup) -> None:
        rule = setup.exercise.repetition
        assert isinstance(rule, Gestures)
        gestures_by_key = (
            {normalize_label(name): name for name in setup.decoder.gestures}
            if setup.decoder
            else {}
        )
        target = gestures_by_key.get(normalize_label(rule.gesture))
        self._decoder = GestureDecoder(setup.decoder) if setup.decoder and target else None
        self._rule = HeldGesture(target or rule.gesture, rule.hold_s)
        self.goal: float | None = rule.hold_s
        self.signal: float | None = None
        self.gesture: str | None = None
        self.phase = UNCALIBRATED

    def process(self, window: EmgWindow) -> Attempt | None:
        if self._decoder is None:
            return None
        decision = self._decoder.decide(window)
        attempt = self._rule.process(decision)
        self.gesture = decision.gesture
        self.signal = attempt.value if attempt and attempt.success else self._rule.held_s
        self.phase = decision.rejected or ("holding" if self.signal else "waiting")
        if self.phase == INTERFERENCE and not self._rule.is_masked:
            self.phase = "unsure"  # An abrupt change of gesture is briefly impulsive too.
        return attempt

    @staticmethod
    def get_measures(attempt: Attempt) -> dict[str, float]:
        return {"held": attempt.value}


class EffortDetector:
    gesture = None

    def __init__(self, setup: Setup) -> None:
        rule = setup.exercise.repetition
        assert isinstance(rule, Efforts)
        self._rule = StrongEffort(rule.percentile)
        self.goal: float | None = None
        self.signal: float | None = None
        self.phase = "waiting"

    def process(self, window: EmgWindow) -> Attempt | None:
        attempt, rest = self._rule.process(window), self._rule.rest
        self.signal = round(window.effort / rest, 2) if rest else None
        self.goal = round(self._rule.threshold / rest, 2) if rest and self._rule.threshold else None
        phase = "contracting" if self._rule.moving else "waiting"
        self.phase = INTERFERENCE if self._rule.is_masked else phase
        return attempt

    @staticmethod
    def get_measures(attempt: Attempt) -> dict[str, float]:
        return {"effort_share": round(attempt.value / attempt.needed, 4)} if attempt.needed else {}


class EmgClassifier:
    def __init__(self, setup: Setup, detector: GestureDetector | EffortDetector) -> None:
        self._exercise, self._detector = setup.exercise, detector

    def process(self, message: EmgWindows) -> Iterator[Verdict | EmgProgress]:
        detector = self._detector
        for window in message.windows:
            if (attempt := detector.process(window)) and attempt.start < attempt.end:
                yield self._build_verdict(message, attempt)
        for last in message.windows[-1:]:
            fault = last.fault and " ".join(filter(None, (last.fault, last.channel)))
            yield EmgProgress(
                **message.build_header(),
                t=last.t,
                phase=fault or detector.phase,
                signal=None if fault else detector.signal,
                gesture=detector.gesture,
                goal=detector.goal,
            )

    def _build_verdict(self, message: EmgWindows, attempt: Attempt) -> Verdict:
        measures = self._detector.get_measures(attempt) | {
            "duration": round(attempt.end - attempt.start, 4),
            "completed": float(attempt.success),
        }
        window = Window(
            **message.build_header(),
            start=attempt.start,
            end=attempt.end,
            decided=message.t,
            side=None,
            person=message.person,
            measures=measures,
            void=None if attempt.judged else attempt.reason,
        )
        verdict = judge_window(window, self._exercise.criteria)
        if not attempt.success:  # The exercise's criteria cannot pass a failed attempt.
            failed = {"success": False, "score": min(verdict.score, PASS_MARK - 1e-4)}
            verdict = verdict.model_copy(update=failed | {"reasons": [attempt.reason]})
        return add_scores(verdict, measures, self._exercise.scores)
