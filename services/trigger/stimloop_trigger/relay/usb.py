"""Discovers relays and transports their frames over a USB serial port."""

import asyncio
import re
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import serial

from stimloop_trigger.relay.frame_transport import FrameTransport, LinkError
from stimloop_trigger.relay.keys import Pairing
from stimloop_trigger.relay.protocol import FRAME_BYTES

NANO_33_BLE_USB_ID = (0x2341, 0x805A)
"""The board's USB vendor and product ids."""

_BAUD = 115200  # Any rate but 1200, which sends the board to its bootloader.
_WRITE_TIMEOUT_S = 0.1
_FRAME_HEX_DIGITS = 2 * FRAME_BYTES
_FRAME_PATTERN = re.compile(rb"[0-9A-F]{%d}" % _FRAME_HEX_DIGITS)
_LINK_LOST_REASON = "The relay's USB link was lost. Check its cable."


def encode_line(frame: bytes) -> bytes:
    # Upper case, so that the byte `a`, which fires other relays, is never sent to a wrong port.
    return frame.hex().upper().encode() + b"\n"


class LineReader:
    """Splits a byte stream into frames. A corrupt line is dropped without affecting the next."""

    def __init__(self) -> None:
        self._partial_line = b""

    def feed(self, data: bytes) -> list[bytes]:
        *lines, partial_line = (self._partial_line + data).split(b"\n")
        self._partial_line = partial_line[: _FRAME_HEX_DIGITS + 1]
        return [bytes.fromhex(line.decode()) for line in lines if _FRAME_PATTERN.fullmatch(line)]


def list_boards() -> dict[str, str | None]:
    """Return the USB serial number of each connected Nano 33 BLE, by port."""
    from serial.tools import list_ports  # On Windows, the import loads the device-setup libraries.

    return {
        port.device: port.serial_number
        for port in list_ports.comports()
        if (port.vid, port.pid) == NANO_33_BLE_USB_ID
    }


def resolve_port(pairing: Pairing) -> str:
    if pairing.usb_serial is not None:
        for port, usb_serial in list_boards().items():
            if usb_serial == pairing.usb_serial:
                return port
    return pairing.port


@asynccontextmanager
async def open_transport(path: str) -> AsyncIterator[FrameTransport]:
    try:
        port = serial.Serial(path, _BAUD, write_timeout=_WRITE_TIMEOUT_S, exclusive=True)
    except (OSError, ValueError) as error:
        raise LinkError(
            f"Cannot open the relay's port {path}. Check the cable, that no other program has the "
            f"port, and that you may use it ({error})."
        ) from error

    async def write(frame: bytes) -> None:
        try:
            port.write(encode_line(frame))
        except OSError as error:
            raise LinkError(_LINK_LOST_REASON) from error

    transport = FrameTransport(write)
    loop = asyncio.get_running_loop()
    closing = threading.Event()

    def read_frames() -> None:
        line_reader = LineReader()
        try:
            while not closing.is_set():
                for frame in line_reader.feed(port.read(port.in_waiting or 1)):
                    loop.call_soon_threadsafe(transport.enqueue_frame, frame)
        except OSError:
            loop.call_soon_threadsafe(transport.enqueue_error, _LINK_LOST_REASON)

    # A thread, because Windows cannot wait on a serial port from an event loop.
    reader_thread = threading.Thread(target=read_frames, name="relay-usb", daemon=True)
    reader_thread.start()
    try:
        yield transport
    finally:
        closing.set()
        port.cancel_read()
        reader_thread.join(_WRITE_TIMEOUT_S * 10)
        port.close()
