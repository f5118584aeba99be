"""Creates the driver for a station's relay kind and address."""

from functools import partial
from pathlib import Path

from stimloop_core.errors import StimloopError
from stimloop_trigger.relay import usb
from stimloop_trigger.relay.frame_transport import TransportFactory
from stimloop_trigger.relay.interface import Relay, RelayKind, ReportCallback
from stimloop_trigger.relay.keys import load_pairings, select_pairing
from stimloop_trigger.relay.published_driver import PublishedRelay
from stimloop_trigger.relay.signed_driver import SignedRelay
from stimloop_trigger.relay.virtual import VirtualRelay


def open_relay(
    kind: RelayKind, address: str | None, key_directory: Path, report: ReportCallback
) -> Relay:
    """Return immediately and connect in the background. `report` receives each status change.

    `address` is a paired relay's name, a serial port or a Bluetooth address. None means the one
    relay paired in the folder `key_directory`.
    """
    if kind == "virtual":
        return VirtualRelay(report)
    if kind == "published":
        if not address:
            raise StimloopError(
                "A published relay cannot be told from other Bluetooth modules. Give its address, "
                "which `stimloop relay scan` shows."
            )
        return PublishedRelay(
            kind, address.upper(), _create_bluetooth_factory(kind, address), report
        )

    pairings = load_pairings(key_directory)
    pairing = select_pairing(pairings, address)
    target = pairing.name if pairing else str(address)
    connect: TransportFactory
    if kind == "ble":
        connect = _create_bluetooth_factory(kind, target)
    else:
        connect = lambda: usb.open_transport(usb.resolve_port(pairing) if pairing else target)  # noqa: E731
    return SignedRelay(kind, target, connect, [pairing] if pairing else pairings, report)


def _create_bluetooth_factory(kind: RelayKind, address: str) -> TransportFactory:
    from stimloop_trigger.relay import bluetooth

    profile = bluetooth.PUBLISHED_PROFILE if kind == "published" else bluetooth.SIGNED_PROFILE
    return partial(bluetooth.open_transport, profile, address)
