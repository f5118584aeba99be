"""Runs one live session on the embedded stack."""

from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Protocol

from stimloop.launcher.stack import Stack
from stimloop.launcher.takeover import take_over_station
from stimloop.live.sessions import ArmOnce
from stimloop.live.source_check import require_working_source
from stimloop_clinic.context import ClinicContext, open_clinic
from stimloop_clinic.session_start import admit_session, start_session
from stimloop_core.errors import StimloopError
from stimloop_core.models.judge import JudgeModel
from stimloop_core.running import clock
from stimloop_core.settings import Settings
from stimloop_core.state import Store, StoreUnavailable
from stimloop_core.state.setups import end_session
from stimloop_core.station.commands import HostTime
from stimloop_core.station.setup import Setup
from stimloop_core.station.stopping import create_stop, stop_stations
from stimloop_core.station.trial import read_allocation
from stimloop_core.wire.bus import Bus
from stimloop_core.wire.events import ArmingChange, Health, Stimulation
from stimloop_core.wire.messages import Message, Tracking
from stimloop_core.wire.topics import DEVICE_SAMPLES, EVENTS, HEALTH
from stimloop_trigger.arming import get_setup_refusal

_LAST_VERDICT_TIMEOUT_S = 0.4
_SOURCE_END_TIMEOUT_S = 3.0
_CONNECT_TIMEOUT_S = 10
_POLL_INTERVAL_S = 0.1
"""Bounds the time from Ctrl+C to disarming."""
_READ_DELAY_S = 0.25


class SessionObserver(Protocol):
    def report_ready(self, page: str) -> None: ...
    def report_event(self, event: Stimulation | ArmingChange) -> None: ...
    def report_problem(self, message: str) -> None: ...


@dataclass
class LaunchPlan:
    setup: Setup
    operator: str
    should_arm: bool
    """Whether the operator arms the station, once, as soon as the patient is in view."""
    seconds: float | None
    model: JudgeModel | None = None
    use_stored_prescription: bool = False
    issued_at: HostTime = field(default_factory=HostTime.read_clock)
    """A Stop issued later, even while the services start, cancels the arming."""


def run_session(
    settings: Settings, plan: LaunchPlan, observer: SessionObserver, interrupted: Callable[[], bool]
) -> None:
    """Run until the source ends, `plan.seconds` elapse or `interrupted` returns True.

    On return, the record holds the whole session.
    """
    message_queue: SimpleQueue[Message] = SimpleQueue()
    with ExitStack() as cleanup:
        context = cleanup.enter_context(open_clinic(settings, may_be_new=True))
        store = context.store
        stack = cleanup.enter_context(Stack(settings))
        take_over_station(context)
        _check_plan(context, plan)
        bus = cleanup.enter_context(
            closing(Bus(stack.running.broker, message_queue.put, settings.broker_ca))
        )
        if settings.broker:
            bus.require_connection()
        require_working_source(plan.setup)
        bus.set_subscriptions([EVENTS, *HEALTH.values()], [settings.station])
        stack.start()
        stack.wait_until_ready(interrupted)
        if interrupted():
            return
        bus.wait_until_ready(_CONNECT_TIMEOUT_S)
        cleanup.callback(_end_session, store, settings.station)
        if plan.seconds:  # The trigger enforces it, since this process can be suspended.
            plan.setup.expires_at = clock.monotonic() + plan.seconds
        plan.setup.started = clock.now().wall  # A service that starts later counts as restarted.
        plan.setup = start_session(
            context,
            plan.setup,
            plan.operator,
            model=plan.model,
            use_stored_prescription=plan.use_stored_prescription,
        )
        cleanup.callback(_disarm_station, stack)
        observer.report_ready(stack.running.page)
        if plan.setup.source and plan.setup.source.capabilities.is_broker_fed:
            topic, broker = DEVICE_SAMPLES.build_path(settings.station), stack.running.device
            observer.report_problem(
                f"The device is to publish on {topic} at {broker or 'your broker'}"
            )
        monitor = _SessionMonitor(stack, store, plan, observer)
        bus.set_read_delay(monitor.get_read_delay_s)
        monitor.run_until_session_ends(message_queue, interrupted)


def _check_plan(context: ClinicContext, plan: LaunchPlan) -> None:
    """Refuse a session that cannot begin or be armed, before the services take time to start."""
    setup = admit_session(context, plan.setup, plan.model, plan.use_stored_prescription)
    allocation = read_allocation(context.store, setup.patient)
    reason = get_setup_refusal(setup, context.settings.relay, allocation, live=True)
    if plan.should_arm and reason:
        raise StimloopError(reason)


def _disarm_station(stack: Stack) -> None:
    with suppress(StimloopError):  # The trigger is about to be terminated anyway.
        stop_stations(stack.settings, create_stop("", "The session has ended."))


def _end_session(store: Store, station: str) -> None:
    with suppress(StoreUnavailable):
        end_session(store, station)


class _SessionMonitor:
    def __init__(
        self, stack: Stack, store: Store, plan: LaunchPlan, observer: SessionObserver
    ) -> None:
        self._stack = stack
        self._plan = plan
        self._observer = observer
        self._arming = (
            ArmOnce(store, plan.setup, plan.operator, plan.issued_at) if plan.should_arm else None
        )
        self._deadline = plan.setup.expires_at or float("inf")
        self._problems: dict[str, str] = {}
        self._source_opened = False

    def get_read_delay_s(self) -> float:
        """Batch the heartbeats, except while arming or the session's last events await them."""
        is_arming = self._arming and not self._arming.is_finished
        is_ending = self._deadline - clock.monotonic() < _SOURCE_END_TIMEOUT_S
        return 0.0 if is_arming or is_ending else _READ_DELAY_S

    def run_until_session_ends(
        self, message_queue: SimpleQueue[Message], interrupted: Callable[[], bool]
    ) -> None:
        while clock.monotonic() < self._deadline and not interrupted():
            for cause in self._stack.restart_exited_services():
                self._observer.report_problem(f"{cause} Starting it again.")
            try:
                message = message_queue.get(timeout=_POLL_INTERVAL_S)
            except Empty:
                continue
            if isinstance(message, Stimulation | ArmingChange):
                self._observer.report_event(message)
            elif isinstance(message, Health) and message.session == self._plan.setup.session:
                self._handle_health(message)

    def _handle_health(self, health: Health) -> None:
        if health.service == "capture":
            self._check_source(health)
        if health.problem and health.problem != self._problems.get(health.service):
            self._observer.report_problem(health.problem)
        self._problems[health.service] = health.problem
        if health.tracking is Tracking.ENDED:
            # Features has then processed every frame. The longer timeout covers a lost last sample.
            wait_s = (
                _LAST_VERDICT_TIMEOUT_S if health.service == "features" else _SOURCE_END_TIMEOUT_S
            )
            self._deadline = min(self._deadline, clock.monotonic() + wait_s)
        if self._arming:
            self._arming.handle_health(health)

    def _check_source(self, health: Health) -> None:
        """Raise if a lost source is a file or never opened. A camera may reconnect."""
        is_source_lost = health.tracking in (Tracking.CAMERA_LOST, Tracking.SENSOR_LOST)
        self._source_opened |= health.tracking is not None and not is_source_lost
        source = self._plan.setup.source
        if source and source.capabilities.may_start_late:
            return
        if (
            is_source_lost
            and health.problem
            and (not self._source_opened or (source and source.capabilities.is_recording))
        ):
            raise StimloopError(health.problem)
