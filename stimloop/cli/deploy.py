"""`stimloop deploy`: what the compose file's `init` and `join` containers run."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stimloop.cli import options
from stimloop.cli.output import print_json, print_line
from stimloop_core.errors import validate_user_input

if TYPE_CHECKING:
    from stimloop.deploy.server import Server

app = typer.Typer(help="Prepare a clinic's containers.", no_args_is_help=True)

DEFAULT_SECRETS_DIRECTORY = Path("/secrets")
SecretsDirectory = Annotated[
    Path, typer.Option("--folder", help="It holds one folder of secrets for each container.")
]


def _open_server(directory: Path) -> "Server":
    from stimloop.deploy.server import Server
    from stimloop.deploy.site import Site

    site_values = {
        name: os.environ.get(f"STIMLOOP_{name.upper()}") or None for name in Site.model_fields
    }
    return Server(directory, validate_user_input(Site, **site_values))


@app.command("init")
def provision_secrets(directory: SecretsDirectory = DEFAULT_SECRETS_DIRECTORY) -> None:
    """Make the passwords, permissions and certificates that are missing."""
    _open_server(directory).provision()
    print_line(
        "Ready. For addresses and passwords: docker compose run --rm init stimloop deploy show"
    )


@app.command("show")
def print_addresses(
    directory: SecretsDirectory = DEFAULT_SECRETS_DIRECTORY, as_json: options.AsJson = False
) -> None:
    """The page's address, and the researcher's, the sensors' and Grafana's accounts."""
    addresses = _open_server(directory).get_addresses()
    if as_json:
        print_json(addresses)
    else:
        for name, value in addresses.items():
            print_line(f"{name.replace('_', ' ', 1):<17} {value}")


@app.command("authority")
def print_ca_certificate(directory: SecretsDirectory = DEFAULT_SECRETS_DIRECTORY) -> None:
    """The certificate that browsers and MQTT clients must trust."""
    typer.echo(_open_server(directory).secret_store.get_ca_certificate(), nl=False)


@app.command("invite")
def print_invitation(room: str, directory: SecretsDirectory = DEFAULT_SECRETS_DIRECTORY) -> None:
    """Print a room's secrets, for `join` on its box."""
    from stimloop.deploy import rooms

    typer.echo(rooms.create_invitation(_open_server(directory), room).model_dump_json())


@app.command("join")
def join_server(directory: SecretsDirectory = DEFAULT_SECRETS_DIRECTORY) -> None:
    """On a room's box: take an invitation from standard input."""
    from stimloop.deploy import rooms

    room = rooms.accept_invitation(directory, sys.stdin.buffer.read(rooms.MAX_INVITATION_BYTES))
    print_line(f"This box is now the station {room}. Delete the invitation.")
