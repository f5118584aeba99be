"""A deployment's configuration: the server's name and ports, and the rooms' hosts."""

from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from stimloop_core.settings import Port
from stimloop_core.wire.messages import Model, Name

Host = Annotated[str, Field(pattern=r"^[A-Za-z0-9]([A-Za-z0-9.-]{0,251}[A-Za-z0-9])?$")]
"""A DNS name or an IPv4 address."""

ROOM_SERVICES = ("capture", "trigger")
MQTT_PORT, MQTT_TLS_PORT = 1883, 8883
REDIS_PORT, REDIS_TLS_PORT = 6379, 6380
HEALTH_PORT = 9100
ROOM_PORTS = {"trigger": 9101, "capture": 9102}
GRAFANA_PORT = 3000
SECRETS_MOUNT = "/run/stimloop"
"""The directory at which each container's secrets are mounted."""


class Site(Model):
    name: Host | None = None
    """The server's host name. If None, the server listens only on loopback."""
    port: Port = 8080
    stations: list[Name] = Field(default=["main"])
    """The stations whose capture and trigger services run on the server itself."""
    rooms: dict[Name, Host] = Field(default_factory=dict)
    """Maps each room's station name to the host of its computer."""

    @property
    def all_stations(self) -> list[str]:
        return [*self.stations, *self.rooms]

    @field_validator("stations", mode="before")
    @classmethod
    def _split_names(cls, value: object) -> object:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @field_validator("rooms", mode="before")
    @classmethod
    def _split_rooms(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        rooms = [room.split("=") for room in value.replace(",", " ").split()]
        if any(len(room) != 2 for room in rooms) or len(dict(rooms)) < len(rooms):
            raise ValueError("name each room once, as in gym=gym.clinic.test,ward=10.0.0.8")
        return dict(rooms)

    @model_validator(mode="after")
    def _validate_rooms(self) -> Self:
        if self.rooms and not self.name:
            raise ValueError("rooms: they need STIMLOOP_NAME, by which they reach the server")
        if duplicates := set(self.rooms) & set(self.stations):
            raise ValueError(f"rooms: {duplicates.pop()} is already a station of the server itself")
        return self
