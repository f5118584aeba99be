"""Discovers relays and transports their frames over Bluetooth Low Energy."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import NamedTuple

from bleak import BleakClient, BleakScanner
from bleak.backends.device import BLEDevice
from bleak.backends.scanner import AdvertisementData
from bleak.exc import BleakError

from stimloop_trigger.relay.frame_transport import FrameTransport, LinkError
from stimloop_trigger.relay.interface import RelayKind


class GattProfile(NamedTuple):
    kind: RelayKind
    service: str
    commands: str
    answers: str | None


SIGNED_PROFILE = GattProfile(
    "ble",
    "5f1d0001-8c3b-4e6a-9b57-2d41c7a0e9f3",
    "5f1d0002-8c3b-4e6a-9b57-2d41c7a0e9f3",
    "5f1d0003-8c3b-4e6a-9b57-2d41c7a0e9f3",
)
PUBLISHED_PROFILE = GattProfile(
    "published",
    "0000ffe0-0000-1000-8000-00805f9b34fb",
    "0000ffe1-0000-1000-8000-00805f9b34fb",
    None,
)

_GATT_NAME_LENGTH = 20
"""ArduinoBLE truncates the GATT device name, which a host may cache and report as the local name.
The handshake, not the name, identifies the relay."""
_DISCOVERY_TIMEOUT_S = 3.0
_CONNECT_TIMEOUT_S = 8.0
_DISCONNECT_TIMEOUT_S = 1.0
_LINK_LOST_REASON = "The relay's Bluetooth link was lost. Check its power and bring it closer."
_NO_ADAPTER_REASON = "Bluetooth is not available. Switch it on, or use the relay over USB."


class ScanResult(NamedTuple):
    kind: RelayKind
    name: str | None
    address: str
    signal_dbm: int


@contextmanager
def _translate_errors(reason: str) -> Iterator[None]:
    try:
        yield
    except (BleakError, OSError, EOFError) as error:
        raise LinkError(f"{reason} ({str(error) or type(error).__name__})") from error


async def scan_relays(seconds: float) -> list[ScanResult]:
    with _translate_errors(_NO_ADAPTER_REASON):
        discovered = await BleakScanner.discover(
            seconds,
            return_adv=True,
            service_uuids=[SIGNED_PROFILE.service, PUBLISHED_PROFILE.service],
        )
    return [
        ScanResult(profile.kind, advertisement.local_name, device.address, advertisement.rssi)
        for device, advertisement in discovered.values()
        for profile in (SIGNED_PROFILE, PUBLISHED_PROFILE)
        if profile.service in advertisement.service_uuids
    ]


async def _find_device(profile: GattProfile, address: str) -> BLEDevice:
    def matches_address(device: BLEDevice, advertisement: AdvertisementData) -> bool:
        # Published relays share one name and do not authenticate, so only the address is matched.
        name = advertisement.local_name if profile is SIGNED_PROFILE else None
        expected_names = address.lower(), address.lower()[:_GATT_NAME_LENGTH]
        return address.lower() == device.address.lower() or (name or "").lower() in expected_names

    with _translate_errors(_NO_ADAPTER_REASON):
        device = await BleakScanner.find_device_by_filter(
            matches_address, _DISCOVERY_TIMEOUT_S, service_uuids=[profile.service]
        )
    if device is None:
        raise LinkError(
            f"The relay {address} is not in Bluetooth range. Switch it on, bring it closer, and "
            "close any other program that uses it."
        )
    return device


def _accepts_write_without_response(client: BleakClient) -> bool:
    """Return whether commands can be written without response, which firmware 0.1.0 lacks.

    A write with response blocks the next for two connection intervals: 120 ms on Windows, which
    exceeds an order's deadline. A write without can be lost, which the relay's answer detects.
    """
    commands = client.services.get_characteristic(SIGNED_PROFILE.commands)
    return commands is not None and "write-without-response" in commands.properties


@asynccontextmanager
async def open_transport(profile: GattProfile, address: str) -> AsyncIterator[FrameTransport]:
    async def write(frame: bytes) -> None:
        with _translate_errors(_LINK_LOST_REASON):
            await client.write_gatt_char(profile.commands, frame, response=needs_response)

    transport = FrameTransport(write)
    client = BleakClient(
        await _find_device(profile, address),
        lambda _: transport.enqueue_error(_LINK_LOST_REASON),
        [profile.service],
    )
    try:
        with _translate_errors(f"Cannot connect to the relay {address}. Bring it closer."):
            async with asyncio.timeout(_CONNECT_TIMEOUT_S):
                await client.connect()
                needs_response = profile is SIGNED_PROFILE and not _accepts_write_without_response(
                    client
                )
                if profile.answers:
                    await client.start_notify(
                        profile.answers, lambda _, frame: transport.enqueue_frame(bytes(frame))
                    )
        yield transport
    finally:
        with suppress(LinkError), _translate_errors(_LINK_LOST_REASON):
            await asyncio.wait_for(client.disconnect(), _DISCONNECT_TIMEOUT_S)
