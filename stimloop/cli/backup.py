"""`stimloop recovery-key`, `backup` and `restore`."""

import os
import sys
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from stimloop.cli import options
from stimloop.cli.output import print_json, print_line
from stimloop_core.errors import StimloopError

KEY_VARIABLE = "STIMLOOP_RECOVERY_KEY"


def generate_recovery_key(
    file: Annotated[
        Path, Argument(help="A new file for the key; by default it is printed.")
    ] = Path("-"),
    replace: Annotated[bool, Option("--replace", help="Use a new key from now on.")] = False,
    by: options.Operator = None,
) -> None:
    """Make the key under which backups are encrypted. It is shown once, and not stored."""
    from stimloop_clinic.backup.creation import create_recovery_key
    from stimloop_core.output_files import (
        STANDARD_STREAM,
        open_output_file,
        require_outside,
        sync_file,
    )
    from stimloop_core.settings import load_settings

    settings = load_settings()

    def deliver_key(text: str) -> None:
        if file != STANDARD_STREAM:
            require_outside(settings.home, file)
            with open_output_file(file) as output:
                output.write(text.encode())
        elif _is_output_discarded():
            raise StimloopError("Standard output is discarded, so the key would be lost.")
        else:
            sys.stdout.buffer.write(text.encode())
            sync_file(sys.stdout.buffer)

    create_recovery_key(settings, deliver_key, options.get_operator_name(by), replace=replace)
    print_line(
        "Keep this key in two places, away from this computer, the backups and blinded staff. "
        "No backup can be restored without it.",
        to_stderr=True,
    )


def _is_output_discarded() -> bool:
    if sys.stdout is None:
        return True
    try:
        return os.name == "posix" and os.path.samestat(
            os.fstat(sys.stdout.fileno()), Path(os.devnull).stat()
        )
    except OSError:  # An in-memory stream has no descriptor.
        return False


def write_backup(
    file: Annotated[
        Path | None, Argument(help="A new file, a directory for one, or - for standard output.")
    ] = None,
    unencrypted: Annotated[
        bool, Option("--unencrypted", help="Write a plain zip, which shows any trial's arms.")
    ] = False,
    salvage: Annotated[
        bool, Option("--salvage", help="Save what is readable of a damaged record or state store.")
    ] = False,
    redis: options.Redis = None,
    by: options.Operator = None,
    as_json: options.AsJson = False,
) -> None:
    """Save the record, dose, allocations, models, exercises and accounts in one encrypted file."""
    from stimloop_clinic.backup.creation import create_backup
    from stimloop_core.output_files import STANDARD_STREAM
    from stimloop_core.settings import load_settings

    file = file or Path()
    if file != STANDARD_STREAM and file.is_dir():
        file /= time.strftime("stimloop-backup-%Y%m%d-%H%M%S.zip") + ("" if unencrypted else ".age")
    if as_json and file == STANDARD_STREAM:
        raise StimloopError("Standard output cannot take both the backup and --json.")
    settings, actor = load_settings(redis=redis), options.get_operator_name(by)
    counts, omissions = create_backup(
        settings, file, actor, encrypt=not unencrypted, salvage=salvage
    )
    if as_json:
        details = {"encrypted": not unencrypted, "omitted": omissions}
        print_json({"file": str(file), **counts.model_dump(), **details})
        return
    if file == STANDARD_STREAM:
        print_line(
            f"Sent. {counts} `stimloop restore --check` verifies the stored copy.", to_stderr=True
        )
    else:
        print_line(f"Wrote and verified {file}. {counts}", to_stderr=True)
    if omissions:
        print_line(f"It is incomplete. Unreadable: {'; '.join(omissions)}.", to_stderr=True)
    if unencrypted:
        print_line(
            "It is not encrypted, and holds patients' data and any trial's arms.", to_stderr=True
        )


def restore_from_backup(
    file: Annotated[Path, Argument(help="From `stimloop backup`, or - for standard input.")],
    key: Annotated[
        Path | None,
        Option(metavar="FILE", help=f"The recovery key; else {KEY_VARIABLE}, or a prompt."),
    ] = None,
    check: Annotated[bool, Option("--check", help="Only verify the backup and the key.")] = False,
    with_erased: Annotated[
        bool, Option("--with-erased", help="Also bring back patients who were erased since.")
    ] = False,
    redis: options.Redis = None,
    by: options.Operator = None,
    as_json: options.AsJson = False,
) -> None:
    """Stop every station, and add what a backup holds that was lost here."""

    from stimloop_clinic.backup.encryption import parse_keys
    from stimloop_clinic.backup.restoration import check_backup, restore_backup
    from stimloop_core.settings import load_settings
    from stimloop_core.station.stopping import create_stop, stop_stations

    settings, actor = load_settings(redis=redis), options.get_operator_name(by)
    if check:
        counts = check_backup(settings, file, lambda: parse_keys(_read_key_text(key)))
        if as_json:
            print_json(counts.model_dump())
        else:
            print_line(f"The backup is sound. {counts}")
        return
    added, erased_count, skipped_count = restore_backup(
        settings,
        file,
        actor,
        lambda: parse_keys(_read_key_text(key)),
        lambda: stop_stations(settings, create_stop(actor)),
        with_erased=with_erased,
    )
    if as_json:
        left_out = {"left_erased": erased_count, "left_removed": skipped_count}
        print_json({"added": added.model_dump(), **left_out})
        return
    print_line(f"Added what was missing. {added} No station is armed.")
    if added.patients:
        print_line("A therapist must confirm each restored prescription on the patient's page.")
    if erased_count:
        print_line(f"Patients left out, because they were erased since: {erased_count}.")
    if skipped_count:
        print_line(f"Entries and files left out, as changed or removed since: {skipped_count}.")


def _read_key_text(key_file: Path | None) -> str:
    """Read the recovery key from `key_file`, the environment or a prompt.

    It is never an argument, which the process list and the shell's history would expose.
    """
    from stimloop_core.files import read_text

    if key_file:
        if key_file.name.upper().startswith("AGE-SECRET-KEY-1"):
            raise StimloopError(f"--key takes a file. Put the key itself in {KEY_VARIABLE}.")
        return read_text(key_file)
    if text := os.environ.get(KEY_VARIABLE):
        return text
    if sys.stdin.isatty():
        return str(typer.prompt("Recovery key", hide_input=True, err=True))
    raise StimloopError(f"The backup is encrypted. Give --key FILE, or set {KEY_VARIABLE}.")
