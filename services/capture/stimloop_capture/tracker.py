"""The capture stage: a frame in, a pose sample out."""

from itertools import count
from typing import Any

from stimloop_capture.engines.pose import Engine
from stimloop_capture.tracking.adaptive_inference import AdaptiveInference
from stimloop_capture.tracking.aspect_ratio import AspectRatioChecker
from stimloop_capture.tracking.camera_motion import CameraMotionDetector
from stimloop_capture.tracking.detection import Detection
from stimloop_capture.tracking.diagnosis import FailureDiagnoser
from stimloop_capture.tracking.freeze_detection import FreezeDetector
from stimloop_capture.tracking.idle_detection import IdleDetector
from stimloop_capture.tracking.orientation import OrientationDetector
from stimloop_capture.tracking.person_tracker import PersonTracker
from stimloop_capture.tracking.view_change import ViewChangeDetector
from stimloop_capture.tracking.visibility import VisibilityFilter
from stimloop_capture.video.frames import Frame
from stimloop_capture.video.letterbox import LetterboxRemover
from stimloop_core.station.setup import Setup
from stimloop_core.wire.messages import PoseSample, Tracking


class Tracker:
    """Reads no clock, so the same frames give the same samples, live or offline."""

    def __init__(self, setup: Setup, engine: Engine, *, every_frame: bool = False) -> None:
        """With `every_frame`, optical flow never stands in for the pose network."""
        self.setup = setup
        """May be replaced by a later setup of the same session and source."""
        self._letterbox_remover = LetterboxRemover()
        self._person_tracker = PersonTracker(engine)
        self._selection = setup.selection  # An earlier choice's position is out of date.
        self._view_change_detector = ViewChangeDetector()
        self._visibility_filter = VisibilityFilter()
        self._freeze_detector = FreezeDetector()
        self._motion_detector = CameraMotionDetector()
        self._orientation_detector = OrientationDetector()
        self._diagnoser = FailureDiagnoser()
        self._aspect_ratio_checker = AspectRatioChecker(engine)
        self._every_frame = every_frame
        self._adaptive_inference = AdaptiveInference(setup.exercise.kind)
        self._idle_detector = IdleDetector()
        self._seq = count()

    def process(self, frame: Frame) -> PoseSample:
        is_near_end, frame = frame.is_near_end, frame.with_time(_round_time(frame.t))
        if (selection := self.setup.selection) and selection != self._selection:
            self._selection = selection
            self._person_tracker.apply_selection(selection)
            self._adaptive_inference.discard_keyframe()
        if self.setup.source and self.setup.source.mirrored:
            frame = frame.flip_horizontally()
        frame = self._letterbox_remover.remove_bars(frame)
        propagated = self._propagate_detection(frame, is_near_end)
        detection = propagated
        if propagated is None and self._is_inference_due(frame):
            detection = self._person_tracker.track_person(frame)
            self._aspect_ratio_checker.check_frame(frame, detection, is_inferred=True)
        elif propagated:
            self._aspect_ratio_checker.check_frame(frame, propagated, is_inferred=False)
        fields: dict[str, Any] = {"width": frame.width, "height": frame.height}
        if detection:
            self._letterbox_remover.stop_detection()
            self._idle_detector.reset()
            tracking = self._visibility_filter.classify_tracking(detection, frame)
            # Rounded as the record stores them, so that a replay gives the same verdicts.
            fields["points"] = detection.pose.points.round(1).tolist()
            fields["visibility"] = detection.pose.visibility.round(2).tolist()
            fields["world"] = detection.pose.world.round(3).tolist()
            fields["background"] = self._view_change_detector.describe_background(
                self.setup, frame, detection
            )
        else:
            fields["candidates"] = [
                candidate.pose.points[:, :2].round().astype(int).tolist()
                for candidate in self._person_tracker.candidates
            ]
            tracking = (
                Tracking.UNRELIABLE if self._person_tracker.is_ambiguous else Tracking.NO_PERSON
            )
        tracking = self._diagnoser.refine_state(tracking, frame, detection)
        if self._aspect_ratio_checker.is_distorted:
            tracking = Tracking.SQUEEZED
        person = self._person_tracker.person
        if (
            detection
            and person
            and self._orientation_detector.detect_sideways(detection, person.id)
        ):
            tracking = Tracking.SIDEWAYS
        if self._freeze_detector.detect_freeze(frame, detection):
            tracking = Tracking.FROZEN
        if detection and self._view_change_detector.detect_change(self.setup, frame, detection):
            tracking = Tracking.CAMERA_MOVING
        # A propagated sample counts only once the next inferred frame has passed this check.
        inferred = None if propagated else detection
        if inferred and self._motion_detector.detect_motion(frame, inferred):  # S11
            tracking = Tracking.CAMERA_MOVING
            self._orientation_detector = OrientationDetector()
        if detection is None:
            self._adaptive_inference.discard_keyframe()
        self._adaptive_inference.record_frame(
            frame, inferred, tracking, person.id if person else None
        )
        return self.build_sample(frame.t, tracking, inferred=not propagated, **fields)

    @property
    def is_idle(self) -> bool:
        """Whether nobody is in view and the image is static, so that frames may be skipped."""
        return self._idle_detector.is_idle

    def _is_inference_due(self, frame: Frame) -> bool:
        if self._person_tracker.person or self._person_tracker.is_ambiguous:
            return True
        return self._idle_detector.is_search_due(frame)

    def _propagate_detection(self, frame: Frame, is_near_end: bool) -> Detection | None:
        """Return the detection that optical flow gives, or None if the network must run."""
        person = self._person_tracker.person
        if (
            self._every_frame
            or self.setup.exercise.kind.is_game  # The player watches their own hands.
            or is_near_end  # No later inference would confirm the flow.
            or person is None
            or self._freeze_detector.is_resuming(frame)
        ):
            self._adaptive_inference.discard_keyframe()
        detection = self._adaptive_inference.propagate_detection(frame)
        if detection and person:
            person.region_smoother.update_region(frame.t, detection.pose.region)
        return detection

    def build_sample(self, t: float, tracking: Tracking, **fields: Any) -> PoseSample:
        """Return the next sample. Call it directly if the source is lost or has ended."""
        person = self._person_tracker.person
        return PoseSample(
            **self.setup.build_header(),
            seq=next(self._seq),
            t=_round_time(t),
            tracking=tracking,
            person=person.id if person else None,
            **fields,
        )


def _round_time(t: float) -> float:
    # Microseconds first: a time that went by way of the host's clock must round the same way.
    return round(round(t, 6), 4)
