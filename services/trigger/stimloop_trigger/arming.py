"""The conditions for arming a station and for keeping it armed."""

from dataclasses import dataclass

from stimloop_core.exercises.warnings import get_guard_refusal
from stimloop_core.station.prescription import Mode
from stimloop_core.station.setup import Setup
from stimloop_core.station.trial import Allocation
from stimloop_core.wire.messages import Sample, Tracking
from stimloop_core.wire.sensors import SensorSample
from stimloop_trigger.gate import Armed
from stimloop_trigger.hand_check import HandCheck
from stimloop_trigger.relay.interface import RelayKind, RelayStatus

STALL_TIMEOUT_S = 1.0
"""Five frames at the lowest rate that can be tracked."""
_SENSOR_FAILED = (Tracking.SENSOR_LOST, Tracking.SENSOR_STUCK)
_NO_FRAME_STATES = (Tracking.FROZEN, Tracking.CAMERA_LOST, Tracking.ENDED)
_STALLED_STATES = (*_NO_FRAME_STATES, *_SENSOR_FAILED)


@dataclass
class SampleMonitor:
    """Tracks the samples that the trigger has received for a station."""

    expects_wearable: bool = False
    newest: Sample | None = None
    advanced_at: float | None = None
    """The monotonic time at which capture last received a new frame."""
    hand_check: HandCheck | None = None
    """The latest hand check. It is discarded with this monitor when the session or source
    changes."""

    @property
    def person(self) -> int | None:
        return self.newest.person if self.newest else None

    @property
    def is_wearable(self) -> bool:
        """Whether the samples are a wearable sensor's. Before the first, the setup decides."""
        return isinstance(self.newest, SensorSample) if self.newest else self.expects_wearable

    @property
    def interruption_reason(self) -> str:
        return f"The {'signal' if self.is_wearable else 'picture'} was interrupted."

    def process_sample(self, sample: Sample, now: float) -> None:
        if self.newest is None or sample.t > self.newest.t:
            if self.hand_check:
                gap_s = sample.timing.captured - (self.newest or sample).timing.captured
                if gap_s > STALL_TIMEOUT_S or sample.tracking is Tracking.CAMERA_LOST:  # S6
                    self.hand_check.invalidate(self.interruption_reason)
                if sample.tracking in _SENSOR_FAILED:  # S6
                    self.hand_check.invalidate(self.interruption_reason)
                if self.is_wearable and now - sample.timing.captured > STALL_TIMEOUT_S:  # S6
                    self.hand_check.invalidate("The signal was held up.")
                self.hand_check.process_sample(sample, now)
            self.newest = sample
            if sample.tracking in _SENSOR_FAILED:  # S1
                self.advanced_at = None
            elif sample.tracking not in _NO_FRAME_STATES:
                self.advanced_at = sample.timing.captured

    def has_valid_hand_check(self, now: float) -> bool:
        return self.hand_check is not None and self.hand_check.is_valid(now)


def get_disarm_reason(
    armed: Armed | None, monitor: SampleMonitor, relay: RelayStatus, now: float
) -> str | None:
    """Return why the station cannot be armed at `now`, regardless of its setup, or None."""
    if not relay.ready:  # S1
        return relay.reason or "The relay is not ready."
    if monitor.advanced_at is None or abs(now - monitor.advanced_at) > STALL_TIMEOUT_S:  # S1
        if monitor.newest and monitor.newest.tracking in _STALLED_STATES:
            return monitor.newest.tracking.advice
        if monitor.is_wearable and not monitor.newest:
            return "No sample has come from the sensor yet. Wait, or check its connection."
        if monitor.is_wearable:
            return "The sensor's samples are late, or have stopped. Check it and the broker."
        return "No new pictures are arriving. Check the camera and the broker."
    if armed and monitor.newest and monitor.newest.person not in (None, armed.person):  # S1
        return (
            "The sensor was reconnected."
            if monitor.is_wearable
            else "Another person may be in view."
        )
    if (
        armed and armed.by_hand_check and not (monitor.hand_check and monitor.hand_check.passed)
    ):  # S6
        check_name = "live" if monitor.is_wearable else "hand"
        return f"{monitor.interruption_reason} Repeat the {check_name} check."
    return None


def get_arming_refusal(
    setup: Setup,
    monitor: SampleMonitor,
    relay: RelayKind,
    allocation: Allocation | None,
    now: float,
) -> str | None:
    """Return why an operator may not arm the station at `now`, or None."""
    if monitor.newest is None or monitor.newest.person is None:  # S1
        return Tracking.NO_PERSON.advice
    return get_setup_refusal(
        setup,
        relay,
        allocation,
        live=monitor.newest.live,
        has_valid_hand_check=monitor.has_valid_hand_check(now),
    )


def needs_hand_check(setup: Setup, relay: RelayKind) -> bool:
    return (
        relay != "virtual"
        and setup.source is not None
        and setup.source.capabilities.needs_hand_check
    )


def get_setup_refusal(
    setup: Setup,
    relay: RelayKind,
    allocation: Allocation | None,
    *,
    live: bool,
    has_valid_hand_check: bool = False,
) -> str | None:
    """Return why `setup` cannot be armed on `relay`, or None. `live` is `Sample.live`."""
    if setup.exercise.kind.is_assessment:  # S1
        return "A timed test never stimulates."
    if setup.practice:  # S1
        return "A practice session is never armed."
    if reason := get_guard_refusal(setup.exercise):  # S1
        return reason
    prescription = setup.prescription
    if prescription.mode is Mode.BLINDED and allocation is None:
        return (
            f"{setup.patient} is on no blinded trial's list, or has been unblinded. "
            "See `stimloop trial list`."
        )
    if prescription.mode is not Mode.BLINDED and allocation:
        return f'{setup.patient} is in the trial {allocation.trial}: prescribe mode = "blinded".'
    has_rest_phase = not (setup.exercise.sensor or setup.exercise.kind.is_game)
    if allocation and allocation.has_deferred_pulses and not has_rest_phase:  # S13
        return (
            f"The trial {allocation.trial} gives pulses at rest, which cannot be detected in a "
            "game or with a wearable sensor. Choose another exercise."
        )
    if reason := prescription.get_screening_refusal():  # S10
        return reason
    if setup.exercise.kind.needs_decoder and setup.decoder is None:
        return "Calibrate the gestures on the live page first."
    if relay == "virtual":
        return None
    remote = needs_hand_check(setup, relay)
    if remote and not has_valid_hand_check:  # S6
        if setup.exercise.sensor:
            return "A sensor on the network must first pass the live check on the live page."
        return "A browser's or a network camera must first pass the hand check on the live page."
    may_drive_relay = setup.source is not None and setup.source.capabilities.may_drive_relay
    if not (may_drive_relay and (remote or live)):  # S6
        if setup.exercise.sensor:
            return (
                "Only a live sensor may drive a real relay, never a recording, a virtual serial "
                "port or the simulator."
            )
        return "Only a camera may drive a real relay, never a recording or the simulator."
    if (relay == "published") != (prescription.relay == "published"):
        return f"The prescription names the {prescription.relay} relay, and this is another kind."
    if prescription_refusal := prescription.get_refusal_reason():
        return prescription_refusal
    if setup.ear_check is None or setup.ear_check.session != setup.session:
        return (
            "Measure impedance and thresholds for this session first. Enter them in the page's "
            "set-up, or with `stimloop measure`."
        )
    return setup.ear_check.get_refusal_reason()
