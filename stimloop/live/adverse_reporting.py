"""Reports adverse events from the command line: supplies the record, store and Stop callback."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from functools import cache

from stimloop_clinic import adverse_events
from stimloop_clinic.adverse_events import (
    NOT_RECORDED,
    AdverseEvent,
    AdverseEventReport,
    StopFailedError,
    StopStation,
)
from stimloop_clinic.context import RECORD
from stimloop_clinic.storage.record import Record
from stimloop_core.errors import StimloopError, validate_user_input
from stimloop_core.settings import Settings
from stimloop_core.state import keys, open_store
from stimloop_core.station.commands import ADVERSE_EVENT_REASON, EVERY_STATION
from stimloop_core.station.setup import Setup
from stimloop_core.station.stopping import create_stop, list_stop_targets, stop_stations
from stimloop_core.store_binding import resolve_redis_url
from stimloop_core.wire.topics import SERVICES

_SUGGESTED_SESSION_COUNT = 3


def build_stop_callback(settings: Settings, actor: str) -> StopStation:
    return lambda station: stop_stations(
        settings.model_copy(update={"stations": [station]}),
        create_stop(actor, ADVERSE_EVENT_REASON),
    )


def record_event(settings: Settings, report: AdverseEventReport, actor: str) -> AdverseEvent:
    with ExitStack() as resources:
        get_record = cache(lambda: resources.enter_context(_open_record(settings)))
        if not list_stop_targets(settings):
            get_record()  # Fail early: no Stop is due, and a wrong directory must get no store.
        store = resources.enter_context(closing(open_store(settings, check_binding=False)))
        stop_station = build_stop_callback(settings, actor)
        return adverse_events.report_adverse_event(store, get_record, report, actor, stop_station)


def record_event_after_stop(settings: Settings, description: str, actor: str) -> AdverseEvent:
    """Record the event for the single session at the stopped stations.

    On failure, raise an error that lists the `stimloop adverse add` commands that would record it.
    """
    event_id = adverse_events.generate_event_id()
    sessions: list[tuple[Settings, Setup]] = []

    def build_error(message: str) -> StimloopError:
        candidates = [(s.patient, s.session) for _, s in sessions] or _list_last_sessions(settings)
        commands = [
            _format_command(
                ["--patient", patient, "--session", session, "--id", event_id, "--by", actor],
                description,
            )
            for patient, session in candidates or [("CODE", "ID")]
        ]
        return StimloopError(
            f"{message}\nTo record it, run this with the clinic's data directory, for the right "
            "patient and session (`stimloop session list` has all):\n" + "\n".join(commands)
        )

    try:
        for target in list_stop_targets(settings):
            sessions += [(target, setup) for setup in _list_live_setups(target)]
        setup = adverse_events.require_single_session([setup for _, setup in sessions])
        report = validate_user_input(
            AdverseEventReport,
            id=event_id,
            patient=setup.patient,
            session=setup.session,
            description=description,
        )
    except StimloopError as error:
        raise build_error(f"{NOT_RECORDED} {error}") from error
    [(target, _)] = sessions
    try:
        return record_event(target, report, actor)
    except StopFailedError:
        raise
    except StimloopError as error:
        raise build_error(str(error)) from error


def _open_record(settings: Settings) -> Record:
    """Open the existing record. An event in a newly created one would not reach the clinic's."""
    if not (settings.home / RECORD).exists():
        raise StimloopError(f"{settings.home} holds no record. Is STIMLOOP_HOME right?")
    resolve_redis_url(settings.home, settings.redis)  # Refuses another directory's Redis.
    return Record(settings.home / RECORD)


def _list_live_setups(target: Settings) -> list[Setup]:
    """Return the active setups of `target`, except those left by a killed stack.

    A killed stack's last setup stays in the store, but no service holds its station's lease.
    """
    with closing(open_store(target, check_binding=False)) as store:
        stations = None if target.station == EVERY_STATION else [target.station]
        return [
            setup
            for setup in adverse_events.list_active_setups(store, stations)
            if target.trigger_urls
            or any(store.get(*(keys.lease(service, setup.station) for service in SERVICES)))
        ]


def _list_last_sessions(settings: Settings) -> list[tuple[str, str]]:
    with suppress(StimloopError), _open_record(settings) as record:
        return [(s.patient, s.id) for s in record.list_sessions(_SUGGESTED_SESSION_COUNT)]
    return []


def _format_command(flags: Sequence[str], description: str) -> str:
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return "  " + join(["stimloop", "adverse", "add", *flags, "--", description])
