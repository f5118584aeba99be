"""A sensor that prints a line of numbers for each sample on a serial port."""

import math
import os
import re
import sys
from collections import Counter

import numpy as np
import serial
from serial.tools import list_ports

from stimloop_capture.sensors.blocks import Block
from stimloop_capture.sensors.sample_clock import SECONDS_PER_UNIT
from stimloop_core.errors import StimloopError
from stimloop_core.running.clock import monotonic
from stimloop_core.station.setup import SampleFormat

MAX_LINE_BYTES = 1000
_MAX_READ_BYTES = 1_000_000
_MIN_CONSISTENT_LINES = 3
_SEPARATORS = bytes.maketrans(b",;", b"  ")
_FIELD_LABEL = re.compile(rb"[A-Za-z_][\w ]{0,20}[:=]")  # As the Arduino plotter's `ax:0.12`.


class LineParser:
    """Parses bytes incrementally into blocks. With a `time_unit`, the first field is time."""

    def __init__(self, sample_format: SampleFormat) -> None:
        self._unit_s = (
            SECONDS_PER_UNIT[sample_format.time_unit] if sample_format.time_unit else None
        )
        self._rate_hz = sample_format.rate_hz or 0.0
        self._partial_line = b"?"  # The port was opened in the middle of a line.
        self._widths = Counter[int]()
        self._width = self._count = 0

    def feed(self, data: bytes) -> Block | None:
        *lines, partial_line = (self._partial_line + data).replace(b"\r", b"\n").split(b"\n")
        self._partial_line = partial_line if len(partial_line) <= MAX_LINE_BYTES else b"?"
        rows = [_parse_numbers(line) for line in lines if line]
        if not self._width:
            self._widths.update(len(row) for row in rows if len(row) > bool(self._unit_s))
            consistent_widths = [
                width for width, n in self._widths.most_common(1) if n >= _MIN_CONSISTENT_LINES
            ]
            self._width = consistent_widths[0] if consistent_widths else 0
        if not (self._width and rows):
            return None
        # A corrupt line is a lost sample, and still advances the sample count.
        nan_row = [math.nan] * self._width
        table = np.array([row if len(row) == self._width else nan_row for row in rows])
        if self._unit_s:
            return Block(table[:, 0] * self._unit_s, table[:, 1:], self._rate_hz)
        self._count += len(table)
        counts = np.arange(self._count - len(table), self._count)
        return Block(counts / self._rate_hz, table, self._rate_hz)


def _parse_numbers(line: bytes) -> list[float]:
    if len(line) > MAX_LINE_BYTES:
        return []
    if b":" in line or b"=" in line:
        line = _FIELD_LABEL.sub(b" ", line)
    try:
        return [*map(float, line.translate(_SEPARATORS).split())]
    except ValueError:
        return []


class SerialSensor:
    def __init__(self, port: str, sample_format: SampleFormat) -> None:
        self.name = f"the serial port {port}"
        self._parser = LineParser(sample_format)
        try:
            # Opening the port discards buffered input, whose age is unknown.
            self._port = serial.Serial(port, sample_format.baud, timeout=0, exclusive=True)
        except (OSError, ValueError) as error:
            # On Windows pyserial sets no errno: only its message distinguishes a busy port.
            cause = (
                os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
            )
            raise StimloopError(
                f"Cannot open {self.name} ({cause}). Check its name, "
                "and that no other program has it open."
            ) from error
        if sys.platform == "win32":  # The default buffer is smaller than a block of EMG.
            self._port.set_buffer_size(rx_size=_MAX_READ_BYTES)
        # Any program can play a file into a pseudo-terminal, so only hardware counts as live (S6).
        self.local = os.path.realpath(port) in {
            os.path.realpath(port_info.device) for port_info in list_ports.comports()
        }

    def read(self) -> tuple[Block | None, float]:
        data = b""
        try:
            while len(data) < _MAX_READ_BYTES and (chunk := self._port.read(65_536)):
                data += chunk
        except OSError as error:
            raise StimloopError(f"The sensor on {self.name} was lost. Check its cable.") from error
        arrived = monotonic()
        return self._parser.feed(data), arrived

    def close(self) -> None:
        self._port.close()
