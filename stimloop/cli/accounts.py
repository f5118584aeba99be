"""`stimloop accounts` and `stimloop audit`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from stimloop.cli import options
from stimloop.cli.output import print_json, print_line
from stimloop_core.errors import validate_user_input

if TYPE_CHECKING:
    from stimloop_clinic.accounts import Accounts

app = typer.Typer(help="Who may sign in to the pages, and as what.", no_args_is_help=True)

_ROLES = "operator|viewer"


def _open_accounts() -> "Accounts":
    from stimloop_clinic.accounts import open_accounts
    from stimloop_core.settings import load_settings

    return open_accounts(load_settings())


def _read_password() -> str:
    """Prompt, or read standard input: an argument would show in `ps` and the shell's history."""
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    return sys.stdin.readline().rstrip("\r\n")


def _report_and_audit(by: str | None, action: str) -> None:
    from stimloop_clinic.audit import write_audit_entry
    from stimloop_clinic.storage.record import Record
    from stimloop_core.settings import load_settings

    print_line(f"{action[0].upper()}{action[1:]}.", to_stderr=True)
    with Record(load_settings().data_file("record.sqlite")) as record:
        write_audit_entry(record, options.get_operator_name(by), action)


@app.command("list")
def list_accounts(as_json: options.AsJson = False) -> None:
    """Every account, with its role."""
    accounts = _open_accounts().list_accounts()
    if as_json:
        print_json([account.model_dump() for account in accounts])
        return
    for line in [f"{a.role:<9} {a.name}" for a in accounts] or ["There is no account."]:
        print_line(line)


@app.command("add")
def add_account(
    name: str,
    role: Annotated[str, typer.Option(metavar=_ROLES, help="viewer by default.")] = "viewer",
    by: options.Operator = None,
) -> None:
    """Add an account. It asks for the password, or reads it from standard input."""
    from stimloop_clinic.accounts import Account, NewAccount

    validate_user_input(Account, name=name, role=role)
    _open_accounts().add_account(
        validate_user_input(NewAccount, name=name, role=role, password=_read_password())
    )
    _report_and_audit(by, f"added the {role} {name}")


@app.command("password")
def set_password(name: str, by: options.Operator = None) -> None:
    """Set a new password. This signs the account out, and ends its API key."""
    from stimloop_clinic.accounts import NewAccount

    new = validate_user_input(NewAccount, name=name, role="viewer", password=_read_password())
    _open_accounts().set_password(new.name, new.password)
    _report_and_audit(by, f"set the password of {name}")


@app.command("role")
def set_role(
    name: str, role: Annotated[str, typer.Argument(metavar=_ROLES)], by: options.Operator = None
) -> None:
    """Change an account's role."""
    from stimloop_clinic.accounts import Account

    _open_accounts().set_role(name, validate_user_input(Account, name=name, role=role).role)
    _report_and_audit(by, f"gave {name} the role of {role}")


@app.command("key")
def create_api_key(name: str, by: options.Operator = None) -> None:
    """Print a new API key, which can read and press Stop. It ends the account's last key."""
    print_line(_open_accounts().sign_in(name, as_key=True))
    _report_and_audit(by, f"made an API key for {name}")


@app.command("remove")
def remove_account(name: str, by: options.Operator = None) -> None:
    """Remove an account, and sign it out."""
    _open_accounts().remove_account(name)
    _report_and_audit(by, f"removed the account {name}")


def print_audit_trail(
    patient: Annotated[str | None, typer.Option(metavar="CODE", help="Only this one's.")] = None,
    count: Annotated[int, typer.Option(min=1, max=10**9, help="How many of the latest.")] = 50,
    as_json: options.AsJson = False,
) -> None:
    """Who armed, changed, exported and erased, newest first."""
    from stimloop_clinic.audit import list_audit_entries
    from stimloop_clinic.storage.record import Record
    from stimloop_core.settings import load_settings

    with Record(load_settings().data_file("record.sqlite")) as record:
        entries = list_audit_entries(record, count, patient=patient)
    if as_json:
        print_json([act.model_dump() for act in entries])
        return
    for line in [act.format_line() for act in entries] or ["Nothing is recorded."]:
        print_line(line)
