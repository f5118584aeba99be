"""Runs the embedded stack with an idle station. Therapists start sessions in the browser."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from stimloop.launcher.live import SessionObserver
from stimloop.launcher.stack import Stack
from stimloop.launcher.takeover import take_over_station
from stimloop_clinic.context import open_clinic
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.settings import Settings
from stimloop_core.state import StoreUnavailable
from stimloop_core.state.setups import create_idle_setup, end_session, write_setup

_POLL_INTERVAL_S = 0.1


def run_clinic(
    settings: Settings, observer: SessionObserver, interrupted: Callable[[], bool]
) -> None:
    with ExitStack() as cleanup:
        context = cleanup.enter_context(open_clinic(settings, may_be_new=True))
        store = context.store
        stack = cleanup.enter_context(Stack(settings))
        take_over_station(context)
        write_setup(store, create_idle_setup(settings.station, load_exercise(settings.exercise)))
        stack.start()
        stack.wait_until_ready(interrupted, requires_trigger_lease=False)
        if not interrupted():
            observer.report_ready(stack.running.page)
        while not interrupted():
            for cause in stack.restart_exited_services():
                observer.report_problem(f"{cause} Starting it again.")
            time.sleep(_POLL_INTERVAL_S)
        with suppress(StoreUnavailable):  # The trigger is about to be terminated anyway.
            end_session(store, settings.station)
