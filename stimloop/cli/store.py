"""`stimloop store`: maintenance of the state store."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stimloop.cli import options
from stimloop.cli.output import print_line
from stimloop_core.errors import StimloopError

if TYPE_CHECKING:
    from stimloop_core.settings import Settings

app = typer.Typer(help="Move, repair, claim or compact the state store.", no_args_is_help=True)


def _load_idle_settings() -> "Settings":
    from stimloop_core.running.launchers import list_running_launchers
    from stimloop_core.settings import load_settings

    settings = load_settings(stations=[])
    if running := list_running_launchers(settings):
        raise StimloopError(f"Station {running[0].station} is running. End stimloop first.")
    return settings


@app.command("move")
def move_store(
    destination: Annotated[str, typer.Argument(metavar="URL|sqlite", help="The new store.")],
    abandon: Annotated[
        bool, typer.Option("--abandon", help="The old Redis is lost: carry nothing over.")
    ] = False,
    by: options.Operator = None,
) -> None:
    """Use another state store from now on, and carry dose and allocations over to it."""
    from stimloop_clinic.backup import store_maintenance

    settings, url = _load_idle_settings(), None if destination == "sqlite" else destination
    store_maintenance.move_store(settings, url, options.get_operator_name(by), abandon=abandon)
    print_line(f"{settings.home} now uses {'that Redis' if url else 'SQLite'}.")
    if abandon:
        print_line("Restore the newest backup to get trials' allocations back.")
    elif settings.redis and settings.redis != url:
        print_line(
            "The old Redis was not emptied, and Erase no longer reaches it. Update your settings."
        )


@app.command("repair")
def repair_store(
    directory: Annotated[Path, typer.Argument(help="A new directory for the damaged files.")],
    by: options.Operator = None,
) -> None:
    """Set a damaged state.sqlite aside, and start a new one with all that is still readable."""
    from stimloop_clinic.backup import store_maintenance

    saved = store_maintenance.repair_store(
        _load_idle_settings(), directory, options.get_operator_name(by)
    )
    print_line(f"Recovered dose ledgers: {len(saved.doses)}. Trials: {len(saved.trials)}.")
    print_line(f"The damaged files are in {directory}, and hold patients' data.")
    print_line("Restore the newest backup to get back any allocation that was unreadable.")


@app.command("claim")
def claim_redis(redis: options.Redis = None, by: options.Operator = None) -> None:
    """Make this data directory's record the owner of a Redis whose own record is lost."""
    from stimloop_clinic.audit import write_audit_entry
    from stimloop_clinic.context import open_clinic
    from stimloop_clinic.store_ownership import claim_store
    from stimloop_core.settings import load_settings

    with open_clinic(load_settings(redis=redis), may_be_new=True) as context:
        write_audit_entry(context.record, options.get_operator_name(by), "claimed the state store")
        claim_store(context.record, context.store, force=True)
    print_line("The state store now follows this record. Enter any patient that the record lacks.")


@app.command("compact")
def compact_store(redis: options.Redis = None) -> None:
    """Rewrite the record's and the state store's files without deleted values, as Erase does."""
    from stimloop_clinic.context import open_clinic
    from stimloop_clinic.patients.erasure import compact_files
    from stimloop_clinic.storage.workspace import lock_data_directory
    from stimloop_core.settings import load_settings

    settings = load_settings(redis=redis)
    with open_clinic(settings) as context, lock_data_directory(settings.home):
        compact_files(context.record, context.store)
    print_line("Compacted the record and the state store.")
