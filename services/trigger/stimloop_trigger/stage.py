"""The trigger stage: holds a station's arming state, gates each verdict and drives the relay."""

import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from stimloop_core.running.clock import Instant
from stimloop_core.running.stage import Tick
from stimloop_core.state import StoreUnavailable
from stimloop_core.station.commands import (
    ARM_CANCELLED_REASON,
    COMMAND_TTL_S,
    FALL_REASON,
    Arming,
    Command,
    Control,
    Stop,
    StoreLost,
)
from stimloop_core.station.dose import Ledger
from stimloop_core.station.prescription import Mode
from stimloop_core.station.setup import Setup
from stimloop_core.station.trial import Arm
from stimloop_core.wire.events import UNSCORED_REFUSALS, ArmingChange, Outcome, Refusal, Stimulation
from stimloop_core.wire.messages import Fall, Progress, Sample, Verdict
from stimloop_trigger.arming import (
    SampleMonitor,
    get_arming_refusal,
    get_disarm_reason,
    needs_hand_check,
)
from stimloop_trigger.deferred_pulses import DeferredPulseScheduler
from stimloop_trigger.gate import (
    Armed,
    DeferredPulseRequest,
    ManualPulseRequest,
    Request,
    StationState,
    compute_edge_deadline,
    get_refusal_reason,
    is_sham_order,
)
from stimloop_trigger.hand_check import HandCheck
from stimloop_trigger.journal import History, Journal
from stimloop_trigger.permission_monitor import PermissionMonitor
from stimloop_trigger.relay.interface import PulseOrder, Relay, RelayAnswer, RelayStatus
from stimloop_trigger.stimulation_events import (
    apply_outcome,
    create_intent,
    describe_day_limit,
    record_transit_time,
)
from stimloop_trigger.stop_history import StopHistory

ORDER_TTL_S = 0.095
"""An order expires this long after the last moment known to be free of a Stop (S7: 100 ms)."""
RELAY_TIMEOUT_S = 1.0
"""Less than the minimum interval between pulses, so that at most one is in flight."""
_MAX_SEEN_VERDICTS = 1000
_NEW_SETUP_S = 3.0
"""An Arm command is likely for this long after a setup, since `stimloop run --arm` sends one."""
_UNREAD_REQUEST_REASON = "The computer was too busy to rule out a Stop in time."
_UNFLUSHED_TYPES = (Tick, Sample, Progress)
"""A flush after a tick would put a disk sync ahead of the verdict that follows it."""

Events = Iterator[Stimulation | ArmingChange]


@dataclass
class _PendingPulse:
    intent: Stimulation
    patient: str
    before: History
    counted: Ledger
    deadline: float


class Trigger:
    """The trigger stage of one station. Expects a `Tick` before every other message."""

    def __init__(
        self, journal: Journal, relay: Relay, wait_for_stops: Callable[[float], bool]
    ) -> None:
        self._journal = journal
        self._relay = relay
        self._wait_for_stops = wait_for_stops
        self._stop_history = StopHistory()
        self._now = Instant(0.0, 0.0, "")
        self._setup: Setup | None = None
        self._setup_changed_at = 0.0
        self._monitor = SampleMonitor()
        self._deferred = DeferredPulseScheduler()
        self._relay_status = RelayStatus(ready=False, identity="", reason="Looking for the relay.")
        self._armed: Armed | None = None
        self._permission = PermissionMonitor(journal)
        self._reason = "The trigger has started, and waits for an operator."
        self._ticket = secrets.token_hex(8)
        self._read_stop_id: str | None = None
        self._applied_stop_id: str | None = None
        self._stops_arriving: set[str] = set()
        self._handled_command_id: str | None = None
        self._pending_pulse: _PendingPulse | None = None
        self._seen: dict[tuple[int, str], None] = {}
        self._started = False
        self._store_lost = False

    def halt(self, stop: Stop) -> None:
        """Halt the relay immediately. Call it from any thread, before `process` receives `stop`."""
        self._stops_arriving.add(stop.id)
        self._relay.halt()

    @property
    def needs_progress(self) -> bool:
        """Whether the latest Arm command was for a patient in a trial with an unpaired arm.

        The value is the same in every arm of that trial, and disarming does not change it.
        """
        allocation = self._permission.current.allocation
        return bool(allocation and allocation.has_deferred_pulses)

    @property
    def needs_landmarks(self) -> bool:
        """Only a hand check reads more of a pose sample than the fields of `Sample`."""
        return self._monitor.hand_check is not None

    @property
    def needs_fast_poll(self) -> bool:
        """Whether a Stop, a command or a hand check's cue may need to take effect promptly."""
        is_new_setup = self._now.monotonic < self._setup_changed_at + _NEW_SETUP_S
        return bool(self._armed or self._monitor.hand_check or is_new_setup)

    def process(self, message: object) -> Events:
        yield from self._handle_message(message)
        if self._armed and (reason := self._get_disarm_reason()):
            yield from self._disarm(reason)
        if isinstance(message, _UNFLUSHED_TYPES) or self._store_lost or self._pending_pulse:
            return
        if not self._journal.flush(self._get_arming()):
            yield from self._handle_store_loss("The state store cannot be written.")

    def _handle_message(self, message: object) -> Events:
        match message:
            case Tick(now):
                self._now = now
                self._relay.heartbeat()
                if self._monitor.hand_check:
                    self._monitor.hand_check.advance_time(now.monotonic)
                pending = self._pending_pulse
                if pending and now.monotonic > pending.deadline + RELAY_TIMEOUT_S:
                    yield self._complete_pulse(
                        pending, "unconfirmed", reason="The relay did not answer."
                    )
            case Sample() if self._setup and message.session == self._setup.session:
                self._monitor.process_sample(message, self._now.monotonic)
            case Progress() if self._setup and message.epoch == self._setup.epoch:
                self._deferred.rest_monitor.process_progress(message)
                may_defer = (
                    self._armed and self._armed.has_deferred_pulses and not self._pending_pulse
                )
                if may_defer and (request := self._deferred.poll_request(self._now.monotonic)):
                    yield from self._process_request(request, self._setup)
            case Verdict() if self._setup and self._is_new(message):
                self._deferred.rest_monitor.process_verdict(message, self._now.monotonic)
                yield from self._process_request(message, self._setup)
            case Fall() if self._setup:
                if message.session == self._setup.session:  # S11
                    yield from self._disarm(FALL_REASON, fall_at=message.t)
            case Control():
                yield from self._apply_control(message)
            case Stop():
                yield from self._apply_stop(message)
                self._stops_arriving.discard(message.id)
            case Setup():
                yield from self._change_setup(message)
            case StoreLost(reason):
                yield from self._handle_store_loss(reason)
            case RelayStatus():
                if self._armed and message.identity != self._relay_status.identity:  # S1
                    yield from self._disarm(message.reason or "The relay has changed.")
                self._relay_status = message
            case RelayAnswer() if (
                self._pending_pulse and self._pending_pulse.intent.id == message.id
            ):
                refusal = Refusal.RELAY_REFUSED if message.outcome == "withheld" else None
                yield self._complete_pulse(
                    self._pending_pulse, message.outcome, refusal, message.reason, message.edge
                )

    def _apply_stop(self, stop: Stop) -> Events:
        if stop.id != self._applied_stop_id:
            self._stop_history.record_stop(stop, self._now)
        # Each Stop comes by two paths. The duplicate must not invalidate a new arming's ticket.
        if self._armed or stop.id != self._applied_stop_id:
            self._applied_stop_id = stop.id
            yield from self._disarm(stop.why, stop.by, adverse=stop.adverse)

    def _change_setup(self, setup: Setup) -> Events:
        if before := self._setup:  # S1
            if before.session != setup.session:  # The previous reason was another patient's.
                self._reason = "A new session has begun, and waits for an operator."
            has_ended = before.source and (before.session != setup.session or not setup.source)
            yield from self._disarm(
                "The session has ended." if has_ended else "The setup or prescription has changed."
            )
            if (before.session, before.source) != (setup.session, setup.source):
                self._monitor = SampleMonitor()
        self._setup, self._setup_changed_at = setup, self._now.monotonic
        self._monitor.expects_wearable = setup.exercise.sensor is not None
        self._deferred.reset_for_setup()

    def _handle_store_loss(self, reason: str) -> Events:
        self._store_lost = True
        if self._armed:  # S1
            yield from self._disarm(reason)
        self._ticket = secrets.token_hex(8)

    def _apply_control(self, control: Control) -> Events:
        self._store_lost = False
        try:
            if not self._started:
                self._read_stop_id = control.stop.id if control.stop else None
                if control.stop and control.stop.issued_at:  # S7
                    self._stop_history.record_stop(control.stop, self._now)
                if orphan := self._journal.pop_orphaned_intent():
                    yield orphan
            if self._setup and not self._started:
                yield self._record_arming_change(self._setup)
            self._started = self._setup is not None
            if control.stop and control.stop.id != self._read_stop_id:  # S7
                self._read_stop_id = control.stop.id
                yield from self._apply_stop(control.stop)
            if self._setup and control.command and control.command.id != self._handled_command_id:
                self._handled_command_id = control.command.id
                yield from self._execute_command(control.command, control.read_at, self._setup)
            if self._setup and self._permission.is_check_due(control.read_at):
                yield from self._check_permission(self._setup)
        except StoreUnavailable as error:
            yield from self._handle_store_loss(str(error))

    def _execute_command(self, command: Command, read_at: float, setup: Setup) -> Events:
        now = self._now.monotonic
        if self._stop_history.is_cancelled(command):  # S7
            if not self._armed:
                self._reason = ARM_CANCELLED_REASON
                yield self._record_arming_change(setup, command.by)
        elif command.ticket != self._ticket:  # S1
            if not self._armed and command.action == "arm":
                yield self._record_arming_change(setup, command.by)
        elif command.action == "pulse":
            yield from self._process_request(
                ManualPulseRequest(command.id, read_at - COMMAND_TTL_S["pulse"]), setup
            )
        elif not self._armed and command.action == "check":
            self._monitor.hand_check = HandCheck(
                command.hands,
                self._monitor.person,
                now,
                is_wearable=setup.exercise.sensor is not None,
            )
        elif not self._armed:
            self._permission.load_permission(setup)
            allocation = self._permission.current.allocation
            refusal_reason = (
                self._get_disarm_reason()
                or get_arming_refusal(setup, self._monitor, self._relay.kind, allocation, now)
                or self._permission.get_arming_refusal(
                    setup, self._relay_status, self._ticket, self._now
                )
            )
            if not refusal_reason:
                self._journal.rebase_ledger(setup, self._now)
                open_label_arm: Arm = "sham" if setup.prescription.mode is Mode.SHAM else "paired"
                self._armed = Armed(
                    now,
                    self._monitor.person,
                    allocation.arm if allocation else open_label_arm,
                    by_hand_check=needs_hand_check(setup, self._relay.kind),
                    has_deferred_pulses=bool(allocation and allocation.has_deferred_pulses),
                )
                self._relay.enable()
            self._reason = refusal_reason or "Armed."
            yield self._record_arming_change(setup, command.by)

    def _check_permission(self, setup: Setup) -> Events:
        """Disarm if the clearance, the trial allocation or a kit's grant forbids arming now."""
        if self._armed and (
            reason := self._permission.check_revocation(
                setup, self._relay_status, self._ticket, self._now
            )
        ):
            yield from self._disarm(reason)

    def _get_disarm_reason(self) -> str | None:
        expires_at = self._setup.expires_at if self._setup else None
        if expires_at is not None and self._now.monotonic >= expires_at:  # S1
            return "The session has ended."
        return get_disarm_reason(
            self._armed, self._monitor, self._relay_status, self._now.monotonic
        )

    def _disarm(
        self, reason: str, by: str = "", *, adverse: bool = False, fall_at: float | None = None
    ) -> Events:
        was_armed, self._armed = self._armed, None
        self._relay.halt()
        self._ticket = secrets.token_hex(8)
        if (was_armed or adverse or fall_at is not None) and self._setup:
            self._reason = reason
            yield self._record_arming_change(self._setup, by, adverse=adverse, fall_at=fall_at)

    def _get_arming(self) -> Arming:
        check = self._monitor.hand_check
        return Arming(
            armed=self._armed is not None,
            why=self._reason,
            epoch=self._setup.epoch if self._setup else 0,
            relay=self._relay_status.identity,
            ticket=self._ticket,
            stop=self._read_stop_id,
            answered=self._handled_command_id,
            hand_check=check.get_state(self._now.monotonic) if check else None,
            deferred_due=self._deferred.due_count,
        )

    def _record_arming_change(
        self, setup: Setup, by: str = "", *, adverse: bool = False, fall_at: float | None = None
    ) -> ArmingChange:
        change = ArmingChange(
            **setup.build_header(),
            id=secrets.token_hex(8),
            at=self._now.wall,
            armed=self._armed is not None,
            why=self._reason,
            by=by,
            adverse=adverse,
            fall_at=fall_at,
        )
        self._journal.queue_event(change)
        return change

    def _is_new(self, verdict: Verdict) -> bool:
        """Return False for a redelivered verdict, so that it produces no second event."""
        name = verdict.epoch, verdict.repetition
        if name in self._seen:
            return False
        self._seen[name] = None
        if len(self._seen) > _MAX_SEEN_VERDICTS:
            del self._seen[next(iter(self._seen))]
        return True

    def _process_request(self, request: Request, setup: Setup) -> Events:
        history = History(None, Ledger(), [])
        if not self._store_lost:
            try:
                history = self._journal.read_history(setup)
            except StoreUnavailable as error:
                yield from self._handle_store_loss(str(error))
        now, armed = self._now, self._armed
        ledger = history.ledger.rebase_to_clock(now, armed.at if armed else now.monotonic)
        self._deferred.due_count = ledger.get_session_dose(setup.session).deferred_due
        reserved_count = self._permission.count_reserved_pulses(setup, now)
        state = StationState(setup, armed, ledger, history.scores, reserved_count)
        refusal = get_refusal_reason(request, state, now.monotonic)
        due_change = int(bool(armed and armed.has_deferred_pulses))
        if isinstance(request, DeferredPulseRequest):
            if refusal:  # The pulse stays due, so nothing is withheld.
                return
            # Also after a relay's refusal, which would otherwise repeat at every poll.
            self._deferred.postpone_requests(now.monotonic + setup.prescription.dose.min_interval_s)
            due_change = -1
        event = create_intent(request, setup, self._relay_status.identity, now.wall)
        if refusal is Refusal.TOO_LATE and isinstance(request, Verdict):
            record_transit_time(event.timing, now.monotonic)
        if refusal:
            is_clinic_limit = refusal is Refusal.DAY_LIMIT and not self._permission.current.kit
            reason = describe_day_limit(ledger, reserved_count) if is_clinic_limit else ""
            withheld = apply_outcome(event, "withheld", refusal, reason)
            self._journal.queue_event(withheld)
            yield withheld
        else:
            deadline = compute_edge_deadline(request, setup.prescription)
            counted = ledger.with_pulse(
                deadline, setup.session, event.verdict.end if event.verdict else None, due_change
            )
            pending = _PendingPulse(event, setup.patient, history, counted, deadline)
            yield from self._send_pulse(pending, setup, is_sham_order(request, state))
        scored = refusal not in UNSCORED_REFUSALS
        if isinstance(request, Verdict) and scored and not self._store_lost:
            self._journal.queue_scores(setup, [*history.scores, request.score])

    def _send_pulse(self, pending: _PendingPulse, setup: Setup, sham: bool) -> Events:
        try:
            if not self._journal.commit_intent(
                setup.patient, pending.intent, pending.before, pending.counted
            ):  # S5
                yield self._complete_pulse(pending, "withheld", Refusal.NOT_RECORDED)
                return
            confirmed_at = self._journal.confirm_authority(setup.epoch, self._read_stop_id)
            yield from self._check_permission(setup)
        except StoreUnavailable as error:
            yield self._complete_pulse(pending, "withheld", Refusal.NOT_RECORDED)
            yield from self._handle_store_loss(str(error))
            return
        if confirmed_at is not None and not self._wait_for_stops(confirmed_at + ORDER_TTL_S):  # S7
            yield self._complete_pulse(
                pending, "withheld", Refusal.TOO_LATE, _UNREAD_REQUEST_REASON
            )
            return
        if self._stops_arriving:  # S7
            confirmed_at = None
        if confirmed_at is None or not self._armed:
            yield self._complete_pulse(pending, "withheld", Refusal.DISARMED)
            return
        pending.deadline = min(pending.deadline, confirmed_at + ORDER_TTL_S)
        if setup.expires_at is not None:  # S1
            pending.deadline = min(pending.deadline, setup.expires_at)
        pending.intent.timing.stages_ms |= {
            "trigger": round((confirmed_at - self._now.monotonic) * 1000, 3),
            "disk_sync": round(self._journal.intent_commit_s * 1000, 3),
        }
        self._pending_pulse = pending
        length_s = setup.prescription.stimulator.trigger_length_s
        self._relay.pulse(PulseOrder(pending.intent.id, pending.deadline, length_s, sham))
        # After the order, so that its disk syncs do not delay the pulse.
        if self._permission.current.kit and not self._journal.advance_kit_state(self._now):  # S12
            yield from self._disarm("The kit's state cannot be written.")

    def _complete_pulse(
        self,
        pending: _PendingPulse,
        outcome: Outcome,
        refusal: Refusal | None = None,
        reason: str = "",
        edge: float | None = None,
    ) -> Stimulation:
        self._pending_pulse = None
        event = apply_outcome(pending.intent, outcome, refusal, reason)
        if edge is not None and event.verdict:
            event.capture_to_relay_ms = round((edge - event.timing.captured) * 1000, 3)
        if outcome == "withheld":
            corrected = pending.before.saved_ledger
        else:
            self._deferred.due_count = pending.counted.get_session_dose(event.session).deferred_due
            latest_edge = self._now.monotonic if outcome == "delivered" else pending.deadline
            corrected = pending.counted.with_last_edge_limit(latest_edge).model_dump_json()
        self._journal.queue_event(event, closes_intent=True)
        self._journal.queue_ledger_correction(pending.patient, pending.counted, corrected)
        return event
