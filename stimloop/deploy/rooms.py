"""Invitations: JSON documents with the secrets that a room's computer needs to join the server."""

from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from stimloop.deploy import site
from stimloop.deploy.access import Account
from stimloop.deploy.secret_store import write_secrets
from stimloop.deploy.server import (
    CA_FILE,
    CERTIFICATE_FILE,
    SETTINGS_FILE,
    Server,
    format_settings_toml,
)
from stimloop.deploy.site import SECRETS_MOUNT
from stimloop_core.errors import StimloopError
from stimloop_core.wire.messages import Model, Name

MAX_INVITATION_BYTES = 65_536


class Invitation(Model):
    room: Name
    files: dict[Literal["capture", "trigger"], dict[Name, str]]


def create_invitation(server: Server, room: str) -> Invitation:
    if room not in server.site.rooms:
        raise StimloopError(f"There is no room {room}. Add {room}=ADDRESS to STIMLOOP_ROOMS.")
    files = {
        service: _build_secret_files(server, Account(service, room))
        for service in site.ROOM_SERVICES
    }
    return Invitation.model_validate({"room": room, "files": files})


def accept_invitation(directory: Path, text: bytes) -> str:
    """Write the secrets in `text` under `directory`, and return the room's name."""
    try:
        invitation = Invitation.model_validate_json(text.decode("utf-8-sig"))
    except (ValidationError, UnicodeDecodeError):
        raise StimloopError(
            "That is no invitation. Give what `stimloop deploy invite` printed, saved as UTF-8."
        ) from None
    for service, files in invitation.files.items():
        write_secrets(directory / service, files)
    return invitation.room


def _build_secret_files(server: Server, account: Account) -> dict[str, str]:
    assert account.station
    userinfo_and_host = f"{server.format_credentials(account)}@{server.site.name}"
    authority = f"{SECRETS_MOUNT}/{CA_FILE}"
    settings = {
        "stations": [account.station],
        "broker": f"mqtts://{userinfo_and_host}:{site.MQTT_TLS_PORT}",
        "broker_ca": authority,
        "redis": f"rediss://{userinfo_and_host}:{site.REDIS_TLS_PORT}"
        f"?ssl_ca_certs={authority}&ssl_check_hostname=true",
        "certificate": f"{SECRETS_MOUNT}/{CERTIFICATE_FILE}",
        "remote_port": site.ROOM_PORTS[account.role],
        "remote_password": server.secret_store.get_password("monitor"),
        "trigger_urls": [f"http://trigger:{site.HEALTH_PORT}"],
    }
    return {
        SETTINGS_FILE: format_settings_toml(settings),
        CA_FILE: server.secret_store.get_ca_certificate(),
        CERTIFICATE_FILE: server.secret_store.get_certificate(
            account.name, [server.site.rooms[account.station]]
        ),
    }
