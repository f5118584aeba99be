"""Waits for the recorder, which lags by seconds, to store a session that has just ended."""

import time

from stimloop_clinic.lookup import require_session
from stimloop_clinic.storage.record import Session
from stimloop_dashboard.context import DashboardContext

_RECORDER_TIMEOUT_S = 5


def wait_until_recorded(context: DashboardContext, id: str) -> Session:
    """Return session `id`. If it has just ended, first wait for its last pulses to be stored."""
    session, deadline = require_session(context.record, id), time.monotonic() + _RECORDER_TIMEOUT_S
    while (
        session.state == "running" and _has_ended(context, session) and time.monotonic() < deadline
    ):
        time.sleep(0.1)
        session = require_session(context.record, id)
    return session


def _has_ended(context: DashboardContext, session: Session) -> bool:
    status = context.monitor.get_statuses().get(session.station)
    current_setup = status.setup if status else None
    return current_setup is not None and not (
        current_setup.source and current_setup.session == session.id
    )
