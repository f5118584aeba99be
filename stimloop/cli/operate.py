"""Commands that act on a running station."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Annotated

import typer

from stimloop.cli import options
from stimloop.cli.output import format_station_event, print_json, print_line
from stimloop_core.errors import StimloopError, validate_user_input

if TYPE_CHECKING:
    from stimloop_core.settings import Settings
    from stimloop_core.state import Store


@contextmanager
def _open_station_store(station: str | None, redis: str | None) -> Iterator[tuple["Store", str]]:
    from stimloop_core.running.launchers import resolve_station_settings
    from stimloop_core.settings import load_settings
    from stimloop_core.state import open_store

    settings = resolve_station_settings(load_settings(stations=station, redis=redis))
    with closing(open_store(settings)) as store:
        yield store, settings.station


def follow_events(
    station: options.Station = None,
    broker: options.Broker = None,
    count: Annotated[int | None, typer.Option(min=1, help="End after this many.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON array, at the end.")] = False,
    as_lines: Annotated[bool, typer.Option("--jsonl", help="One JSON object a line.")] = False,
) -> None:
    """Follow verdicts, pulses and arming as they happen."""
    import signal
    from itertools import islice

    from stimloop.live.subscription import subscribe
    from stimloop_core.wire.events import ArmingChange, Stimulation

    received_events = []
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), subscribe(station=station, broker=broker) as subscription:
        for event in islice(subscription, count):
            assert isinstance(event, Stimulation | ArmingChange)
            if as_json:
                received_events.append(event.model_dump(mode="json"))
            elif as_lines:
                typer.echo(event.model_dump_json())
            else:
                print_line(f"{event.station}  {format_station_event(event)}")
    if as_json:
        print_json(received_events)


def enter_ear_check(
    impedance_kohm: options.Impedance = None,
    perception_ma: options.Perception = None,
    pain_ma: options.Pain = None,
    station: options.Station = None,
    redis: options.Redis = None,
    as_json: options.AsJson = False,
) -> None:
    """Enter this session's impedance and thresholds. This disarms."""
    from stimloop_core.state.setups import change_setup
    from stimloop_core.station.prescription import EarCheck
    from stimloop_core.station.setup import Setup

    def apply_ear_check(setup: Setup) -> Setup:
        check = validate_user_input(
            EarCheck,
            session=setup.session,
            impedance_kohm=impedance_kohm,
            perception_ma=perception_ma,
            pain_ma=pain_ma,
        )
        return setup.model_copy(update={"ear_check": check})

    with _open_station_store(station, redis) as (store, name):
        check = change_setup(store, name, apply_ear_check).ear_check
    assert check
    if (
        reason := check.get_refusal_reason()
    ):  # A failing check is still stored, to replace an earlier passing one.
        raise StimloopError(reason)
    if as_json:
        print_json(check.model_dump() | {"intensity_ma": check.intensity_ma})
    else:
        print_line(check.get_advice())


def arm_station(
    station: options.Station = None,
    redis: options.Redis = None,
    by: options.Operator = None,
    as_json: options.AsJson = False,
) -> None:
    """Allow pulses for the person now in view."""
    from stimloop_core.running import clock

    now = clock.now()  # Before the slow imports, so that a Stop during them cancels this Arm.

    from stimloop_core.station import control
    from stimloop_core.station.commands import HostTime

    issued_at = HostTime(boot=now.boot, monotonic=now.monotonic)
    with _open_station_store(station, redis) as (store, name):
        arming = control.arm_station(
            store, name, options.get_operator_name(by), issued_at=issued_at
        )
    if as_json:
        print_json({"station": name, "armed": arming.armed, "relay": arming.relay})
    else:
        print_line(f"Station {name} is armed, on the relay {arming.relay}.")


def request_pulse(
    station: options.Station = None,
    redis: options.Redis = None,
    by: options.Operator = None,
    as_json: options.AsJson = False,
) -> None:
    """The therapist's button, in manual mode. It passes the same gate."""
    from stimloop_core.station import control

    with _open_station_store(station, redis) as (store, name):
        event = control.request_manual_pulse(store, name, options.get_operator_name(by))
    if as_json:
        print_json({"station": name, "event": event})
    else:
        print_line("Pressed. The page and `stimloop events` show what became of it.")


def disarm_stations(
    station: Annotated[str | None, typer.Option(help="Only this one; all by default.")] = None,
    adverse: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Then record this for the one patient in a session."),
    ] = None,
    redis: options.Redis = None,
    by: options.Operator = None,
    as_json: options.AsJson = False,
) -> None:
    """Disarm at once. Works with the broker or the state store down."""
    from stimloop_core.settings import load_settings
    from stimloop_core.station.stopping import create_stop, stop_stations

    settings, actor = load_settings(stations=station, redis=redis), options.get_operator_name(by)
    try:
        stopped = stop_stations(settings, create_stop(actor))
    except StimloopError as error:
        if adverse is None:
            raise
        print_line(f"STOP FAILED. {error}", to_stderr=True)
        print_line(_record_adverse_event(settings, adverse, actor), to_stderr=True)
        raise
    if as_json:
        print_json({"stopped": stopped})
    else:
        print_line(f"Disarmed: {', '.join(stopped)}." if stopped else "No station is running.")
    if adverse is not None:
        print_line(_record_adverse_event(settings, adverse, actor), to_stderr=as_json)


def _record_adverse_event(settings: "Settings", description: str, actor: str) -> str:
    """Return the confirmation. The record's modules are imported only after the Stop (S7)."""
    from stimloop.cli.adverse import format_event
    from stimloop.live.adverse_reporting import record_event_after_stop

    return f"Recorded: {format_event(record_event_after_stop(settings, description, actor))}"
