"""Decides whether each sample continues the last."""

import math

from stimloop_core.wire.messages import CameraCalibration, PoseSample, Tracking
from stimloop_features.body import MAX_NORM_PX, Body, is_within_bounds
from stimloop_features.body_state.network import BodyStateEstimator
from stimloop_features.camera.levelling import Leveller, level_sample
from stimloop_features.mending import Mender

LONGEST_GAP_S = 0.25
"""Lets 5 frames a second through, and one dropped frame at 10; a foot's swing takes longer."""
SMALLEST_TORSO_PX = 8.0
JUMP_TORSOS = 0.5
JUMP_TORSOS_PER_S = 6.0
"""Hips that move farther than these allow, about 3 m/s, belong to someone else."""
BLINK_S = 0.12
"""Doubtful frames are passed over for this long, too short to hide any part of a step."""
THAW_TORSOS = 0.08
"""A foot that jumps farther as a frozen picture resumes has moved unseen."""

FRAMES_LOST = "Frames were lost. Close other programs and check the camera."
OTHER_PERSON = "The camera may have switched to another person. Keep others out of view."
CAMERA_ROLLED = "The camera is not level. That is allowed for from now on."


class Continuity:
    def __init__(
        self, needs_feet: bool, needs_state: bool = True, camera: CameraCalibration | None = None
    ) -> None:
        self._leveller = Leveller(camera)
        self.estimator = BodyStateEstimator() if needs_state else None
        self._usable = {Tracking.OK, Tracking.FROZEN}
        self._doubtful = {Tracking.UNRELIABLE}
        (self._doubtful if needs_feet else self._usable).add(Tracking.FEET_OUT_OF_VIEW)
        self._mender = Mender()
        self._sample: PoseSample | None = None
        self._body: Body | None = None

    @property
    def roll_deg(self) -> float:
        """The camera's roll, which has been removed from the newest body."""
        return self._leveller.roll_deg

    def follow(self, sample: PoseSample) -> tuple[Body | None, str | None]:
        """The sample's body if it is usable, and why it breaks with the past if it does."""
        has_roll_changed = self._leveller.update_roll(sample)
        sample = level_sample(sample, self.roll_deg)
        last, self._sample = self._sample, sample
        body, broken = self._body_of(sample), None
        if last and self._body:
            broken = self._break(last, sample, self._body, body)
            broken = CAMERA_ROLLED if has_roll_changed and body else broken
        if broken:
            self._mender = Mender()
        body = self._mender.mend(body) if body else None
        if body:
            body.is_inferred = sample.inferred
        if body and last and self._body and last.t > self._body.t:
            body.repaired = True  # It stands in for the frames passed over.
        state = self.estimator and self.estimator.estimate_state(
            sample, body.points if body else None
        )
        if body:
            body.world = sample.world or body.points
        if body and state:
            body.state = state
        if body or broken:
            self._body = body
        return body, broken

    def _body_of(self, sample: PoseSample) -> Body | None:
        if sample.points is None or sample.tracking not in self._usable:
            return None
        picture = sample.width, sample.height
        if min(picture) <= 0 or max(picture) > MAX_NORM_PX or not is_within_bounds(sample.points):
            return None
        body = Body(sample.t, sample.points, picture)
        return body if body.torso > SMALLEST_TORSO_PX else None

    def _break(
        self, last: PoseSample, sample: PoseSample, before: Body, body: Body | None
    ) -> str | None:
        elapsed_s = sample.t - before.t
        if body is None:
            tracking = Tracking.UNRELIABLE if sample.tracking is Tracking.OK else sample.tracking
            if tracking not in self._doubtful or elapsed_s > BLINK_S:
                return tracking.advice
        if sample.seq != last.seq + 1 or sample.t - last.t > LONGEST_GAP_S:
            return FRAMES_LOST
        if elapsed_s > LONGEST_GAP_S:
            return Tracking.UNRELIABLE.advice
        if sample.person != last.person:
            return OTHER_PERSON
        if body is None:
            return None
        reach = (JUMP_TORSOS + JUMP_TORSOS_PER_S * elapsed_s) * before.torso
        if body.picture != before.picture or math.dist(body.hips, before.hips) > reach:
            return OTHER_PERSON
        thawed = last.tracking is Tracking.FROZEN
        if thawed and max(map(math.dist, body.feet, before.feet)) > THAW_TORSOS * before.torso:
            return Tracking.FROZEN.advice
        return None
