"""The in-memory live state of one station, built from its messages."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json

from stimloop_clinic.kits.store import count_reserved_pulses
from stimloop_clinic.storage.journal_entries import should_replace
from stimloop_clinic.storage.record import Record
from stimloop_core.exercises.measures import get_signal_unit
from stimloop_core.running import clock
from stimloop_core.state import Store, keys
from stimloop_core.station.commands import Arming
from stimloop_core.station.dose import DAY_S, Ledger
from stimloop_core.station.setup import Setup
from stimloop_core.wire.events import ArmingChange, Health, Stimulation
from stimloop_core.wire.messages import Message, PoseSample, Progress, Sample, Tracking
from stimloop_core.wire.topics import SERVICES
from stimloop_dashboard.live.camera_state import CameraState
from stimloop_dashboard.live.framing import get_framing_advice
from stimloop_dashboard.live.latency import LatencyTracker, Percentiles
from stimloop_dashboard.live.status import DoseUsed, Link, SetupSummary, StationStatus

SILENCE_TIMEOUT_S = 1.5
"""Four missed heartbeats."""
TRIGGER_WRITE_WINDOW_S = 0.15
"""How long after a verdict or phase change the trigger may be writing to the disk."""
MIN_VERDICT_INTERVAL_S = 0.4
"""No repetition ends this soon after another."""
_REST_PHASES = ("not tracked", "waiting", "ready")
_MAX_TRACE_POINT_COUNT = 1200
_PERCENTILE_CACHE_TTL_S = 1.0


@dataclass
class _SessionState:
    id: str
    sample: PoseSample | None = None
    sample_at: float = -math.inf
    tracking: Tracking | None = None
    latest: dict[str, Message] = field(default_factory=dict)
    """The newest message of each type, passed unchanged to the page's panels."""
    phase: str = _REST_PHASES[0]
    trace: deque[tuple[float, float | None]] = field(
        default_factory=lambda: deque(maxlen=_MAX_TRACE_POINT_COUNT)
    )
    events: dict[str, str] = field(default_factory=dict)
    """As JSON, which takes an eighth of the memory that objects would."""
    changes: list[str] = field(default_factory=list)
    pulse_times: dict[str, float] = field(default_factory=dict)
    earlier_pulse_times: list[float] = field(default_factory=list)
    """The patient's pulses in the 24 hours before this session."""
    reserved_count: int = 0
    """The part of the daily dose that the patient's home kits may use."""
    latency: LatencyTracker = field(default_factory=LatencyTracker)
    is_history_loaded: bool = False
    has_started: bool = False
    was_armed: bool = False
    _percentiles: tuple[float, dict[str, Percentiles]] | None = None

    def get_percentiles(self) -> dict[str, Percentiles]:
        """Cached, because they change with each frame and each change is sent to every page."""
        now = clock.monotonic()
        if not self._percentiles or now - self._percentiles[0] > _PERCENTILE_CACHE_TTL_S:
            self._percentiles = now, self.latency.compute_percentiles()
        return self._percentiles[1]


@dataclass
class Cursor:
    """One page's position in a station's update stream."""

    session: str = ""
    sample: PoseSample | None = None
    t: float = -math.inf
    changes: int = 0
    latest: dict[str, Message] = field(default_factory=dict)
    status: StationStatus | None = None


class StationView:
    """Thread-safe. Only `load_history` blocks on disk or network I/O."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._lock = threading.Lock()
        self.camera = CameraState()
        self._setup: Setup | None = None
        self._session = _SessionState("")
        self._health: dict[str, tuple[float, Health]] = {}
        self._last_activity_at = self._last_verdict_at = -math.inf

    def handle_message(self, message: object) -> None:
        self.camera.handle_message(message)
        with self._lock:
            now, session = clock.monotonic(), self._session
            if isinstance(message, Message) and message.session == session.id:
                self._update_latest(message, now)
            match message:
                case Setup():
                    self._setup = message
                    if message.session != session.id:
                        self._session = _SessionState(message.session)
                    self._session.has_started |= message.source is not None
                case ArmingChange() if message.session == session.id:
                    session.was_armed |= message.armed
                case Health():
                    self._health[message.service] = now, message
                case PoseSample() if message.session == session.id:
                    session.sample = message
                    if message.inferred:
                        session.latency.record_latency("pose", message.timing.stages_ms.get("pose"))
                case Progress() if message.session == session.id:
                    if message.phase != session.phase:
                        session.phase, self._last_activity_at = message.phase, now
                    session.trace.append((message.t, message.signal))
                    session.latency.record_latency(
                        "features", message.timing.stages_ms.get("features")
                    )
                case Stimulation():
                    self._last_activity_at = self._last_verdict_at = now
                    self._add_event(message)

    def _update_latest(self, message: Message, now: float) -> None:
        if isinstance(message, Health | Stimulation):
            return
        if isinstance(message, Sample):
            self._session.tracking, self._session.sample_at = message.tracking, now
        if not isinstance(message, PoseSample):
            self._session.latest[type(message).__name__] = message

    def add_recorded_events(self, events: Iterable[Stimulation]) -> None:
        """Add `events` from the journal, which includes those that the broker did not deliver."""
        with self._lock:
            for event in events:
                self._add_event(event)

    def load_history(self, record: Record, store: Store) -> None:
        """Load, once for each session, the events and dose from before this process observed it."""
        session, setup = self._session, self._setup
        if setup and setup.session == session.id and not session.is_history_loaded:
            since = time.time() - DAY_S
            pulses = record.get_pulse_times(setup.patient, since)
            self.add_recorded_events(record.list_stimulations(session.id))
            recorded_times = [
                pulse_time for id, pulse_time in pulses.items() if id not in session.events
            ]
            session.earlier_pulse_times = recorded_times
            session.reserved_count = count_reserved_pulses(record, setup.patient)
            session.has_started |= record.get_session(session.id) is not None
            session.was_armed |= any(
                change.armed for change in record.list_arming_changes(session.id)
            )
            # The trigger's count outlasts the erasing of a patient, or the loss of the record.
            [ledger_json] = store.get(keys.dose(setup.patient))
            ledger = Ledger.model_validate_json(ledger_json or "{}")
            ledger_times = [
                pulse_time
                for pulse_time in ledger.list_earlier_pulse_times(session.id)
                if pulse_time > since
            ]
            session.earlier_pulse_times = max(recorded_times, ledger_times, key=len)
            session.is_history_loaded = True

    def is_idle(self) -> bool:
        """Whether the trigger is unlikely to need the disk just now."""
        now, session = clock.monotonic(), self._session
        if now - self._last_activity_at < TRIGGER_WRITE_WINDOW_S:
            return False
        is_at_rest = session.phase in _REST_PHASES or now - session.sample_at > SILENCE_TIMEOUT_S
        return is_at_rest or now - self._last_verdict_at < MIN_VERDICT_INTERVAL_S

    def get_updates(self, cursor: Cursor) -> dict[str, Any]:
        """Return what is new since `cursor`, and advance it. Only the newest sample is included."""
        with self._lock:
            session = self._session
            updates: dict[str, Any] = {"session": session.id}
            if cursor.session != session.id:
                cursor.session, cursor.t, cursor.changes = session.id, -math.inf, 0
            if (sample := session.sample) and sample is not cursor.sample:
                cursor.sample = sample
                updates["pose"] = {
                    "size": (sample.width, sample.height),
                    "points": sample.points and [point[:2] for point in sample.points],
                    "visibility": sample.visibility,
                    "candidates": sample.candidates,
                }
            if session.trace and session.trace[-1][0] > cursor.t:
                updates["trace"] = [point for point in session.trace if point[0] > cursor.t]
                updates["phase"], cursor.t = session.phase, session.trace[-1][0]
            if changed_messages := {
                k: v for k, v in session.latest.items() if v is not cursor.latest.get(k)
            }:
                updates["latest"], cursor.latest = changed_messages, dict(session.latest)
            if changes := session.changes[cursor.changes :]:
                updates["events"], cursor.changes = [*map(from_json, changes)], len(session.changes)
            return updates

    def build_status(self, arming: Arming | None, links: list[Link]) -> StationStatus:
        """`arming` is None if it could not be read. `links` is the health of shared components."""
        with self._lock:
            setup, session = self._setup, self._session
            tracking, advice = self._get_tracking_status()
            relay, source = arming.relay if arming else "", setup and setup.source
            return StationStatus(
                name=self.name,
                setup=setup and _summarize_setup(setup),
                held=session.has_started,
                resting=session.was_armed and not (arming and arming.armed),
                armed=arming.armed if arming else None,
                why=arming.why
                if arming
                else "The state store does not answer. If in doubt, press Stop.",
                relay=relay,
                virtual_relay=relay == "virtual",
                tracking=tracking,
                advice=advice,
                framing=get_framing_advice(session.sample) if tracking is Tracking.OK else "",
                camera=self.camera.build_status(),
                needs_hand_check=relay != "virtual"
                and bool(source and source.capabilities.needs_hand_check),
                hand_check=arming.hand_check if arming else None,
                dose=self._compute_dose_usage(setup) if setup else [],
                deferred_due=arming.deferred_due if arming else 0,
                health=[
                    *map(self._get_service_health, SERVICES),
                    _get_relay_health(arming, self._get_service_health("trigger")),
                    *links,
                ],
                latency_ms=session.get_percentiles(),
            )

    def _add_event(self, event: Stimulation) -> None:
        session = self._session
        previous_json = session.events.get(event.id)
        event_json = event.model_dump_json()
        if event.session != session.id or event_json == previous_json:
            return
        if previous_json and not should_replace(
            event, Stimulation.model_validate_json(previous_json)
        ):
            return
        session.events[event.id] = event_json
        session.changes.append(event_json)
        if event.stimulation == "withheld":
            session.pulse_times.pop(event.id, None)
        else:
            session.pulse_times[event.id] = event.at
        if not previous_json:
            for stage in ("classifier", "trigger"):
                session.latency.record_latency(stage, event.timing.stages_ms.get(stage))
        session.latency.record_latency("capture_to_relay", event.capture_to_relay_ms)

    def _get_tracking_status(self) -> tuple[Tracking | None, str]:
        setup, tracking = self._setup, self._session.tracking
        if not (setup and setup.source):
            return None, "No session is running."
        is_fresh = clock.monotonic() - self._session.sample_at < SILENCE_TIMEOUT_S
        if not (tracking and (is_fresh or tracking is Tracking.ENDED)):
            return None, f"No {setup.exercise.kind.sensor_type.signal_noun} is arriving."
        if tracking is Tracking.OK and setup.exercise.sensor:
            return tracking, "The sensor is sending."
        if tracking is Tracking.CAMERA_LOST and setup.source.capabilities.is_browser_fed:
            return tracking, "No picture comes from the browser."
        if (
            tracking is Tracking.UNRELIABLE
            and (sample := self._session.sample)
            and sample.candidates
        ):
            return tracking, "Tap the patient in the picture."
        if tracking is Tracking.FEET_OUT_OF_VIEW and not setup.exercise.needs_feet:
            tracking = Tracking.OK
        return tracking, tracking.advice

    def _compute_dose_usage(self, setup: Setup) -> list[DoseUsed]:
        session, limits, now = self._session, setup.prescription.dose, time.time()
        day_limit = max(0, limits.per_day - session.reserved_count)
        ages_s = [
            now - pulse_time
            for pulse_time in (*session.earlier_pulse_times, *session.pulse_times.values())
        ]
        return [
            DoseUsed(period="session", pulses=len(session.pulse_times), limit=limits.per_session),
            DoseUsed(period="minute", pulses=sum(s < 60 for s in ages_s), limit=limits.per_minute),
            DoseUsed(period="day", pulses=sum(s < DAY_S for s in ages_s), limit=day_limit),
        ]

    def _get_service_health(self, name: str) -> Link:
        received_at, health = self._health.get(name, (-math.inf, None))
        if health is None or clock.monotonic() - received_at > SILENCE_TIMEOUT_S:
            return Link(name=name, state="unknown", words="Not heard from.")
        if health.problem:
            return Link(name=name, state="fault", words=health.problem)
        restarted = self._setup and self._setup.source and 0 < self._setup.started < health.started
        message = time.strftime("Restarted at %H:%M:%S.", time.localtime(health.started))
        return Link(name=name, state="ok", words=message if restarted else "")


def _get_relay_health(arming: Arming | None, trigger: Link) -> Link:
    """While the store responds, the only problem that a trigger reports is its relay's."""
    if not arming or not arming.ticket or trigger.state == "unknown":
        return Link(name="relay", state="unknown", words="No word from the trigger.")
    message = trigger.words if trigger.state == "fault" else arming.relay
    return Link(name="relay", state=trigger.state, words=message)


def _summarize_setup(setup: Setup) -> SetupSummary:
    exercise, ear = setup.exercise, setup.ear_check
    signal = exercise.repetition.signal
    return SetupSummary(
        session=setup.session,
        epoch=setup.epoch,
        patient=setup.patient,
        exercise=exercise.title,
        exercise_name=exercise.name,
        level=exercise.levels[exercise.level].title if exercise.level else None,
        cues=exercise.cues,
        repetition=exercise.repetition.model_dump(mode="json"),
        model=setup.model and setup.model.name,
        practice=setup.practice,
        signal=signal.replace("_", " "),
        signal_unit=get_signal_unit(signal),
        mode=setup.prescription.mode,
        source=setup.source and setup.source.kind,
        sensor=exercise.sensor,
        calibration=setup.decoder and setup.decoder.figures.get("held_back_accuracy", 0.0),
        mirrored=bool(setup.source and setup.source.mirrored),
        ear_check=ear,
        ear_advice=ear.get_advice() if ear else "",
        ear_passed=bool(ear and not ear.get_refusal_reason()),
    )
