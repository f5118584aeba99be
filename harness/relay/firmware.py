"""The real firmware core, compiled for this computer, on a simulated board."""

import atexit
import ctypes as c
import secrets
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

from harness.needs import ROOT, require_program

USB, RADIO = 0, 1
STARTUP_LOCKOUT_S = 13.2

_CALLBACK_TYPES = {
    "read_clock_us": c.CFUNCTYPE(c.c_uint32),
    "start_pulse": c.CFUNCTYPE(None, c.c_bool, c.c_uint32),
    "end_pulse": c.CFUNCTYPE(None),
    "is_stop_pressed": c.CFUNCTYPE(c.c_bool),
    "is_release_pressed": c.CFUNCTYPE(c.c_bool),
    "feed_watchdog": c.CFUNCTYPE(None, c.c_uint32),
    "send": c.CFUNCTYPE(None, c.c_uint8, c.c_void_p, c.c_size_t),
    "load_state": c.CFUNCTYPE(None, c.c_void_p, c.c_size_t),
    "save_state": c.CFUNCTYPE(None, c.c_void_p, c.c_size_t),
}


class _Callbacks(c.Structure):
    _fields_ = list(_CALLBACK_TYPES.items())


class Edge(NamedTuple):
    at: float
    line: str
    """`pin` or `led`."""
    high: bool


def run_make(build_directory, *arguments):
    require_program("g++")
    if not Path("/usr/include/bearssl").is_dir():
        pytest.skip("needs the package libbearssl-dev")
    command = [
        require_program("make"),
        "-s",
        "-C",
        ROOT / "firmware",
        f"BUILD={build_directory}",
        *arguments,
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@cache
def load_core_library():
    build_directory = tempfile.mkdtemp(prefix="relay-")
    atexit.register(shutil.rmtree, build_directory)
    run_make(build_directory, "library")
    core = c.CDLL(f"{build_directory}/librelay.so")
    core.relay_create.argtypes = [c.c_void_p, c.c_uint64, c.c_uint64]
    core.relay_create.restype = c.c_void_p
    core.relay_destroy.argtypes = core.relay_run.argtypes = [c.c_void_p]
    core.relay_on_link_lost.argtypes = [c.c_void_p, c.c_uint8]
    core.relay_is_authenticated.argtypes = [c.c_void_p, c.c_uint8]
    core.relay_is_authenticated.restype = c.c_bool
    core.relay_receive.argtypes = [c.c_void_p, c.c_uint8, c.c_char_p, c.c_size_t]
    return core


class Board:
    """Simulates the pins, timer, watchdog, buttons and flash. All logic runs in the C++ core."""

    def __init__(self, now, send, on_reset=lambda: None, clock_rate=1.0, clock_start_us=0):
        self.edges = []
        self.stop_down = self.release_down = self.hung = self.timer_broken = False
        self.reset_count = 0
        self._now, self._deliver, self._on_reset = now, send, on_reset
        self._clock_rate, self._clock_start_us = clock_rate, clock_start_us
        self._id = secrets.randbits(64)
        self.name = "stimloop-" + self._id.to_bytes(8, "little").hex().upper()
        self._flash = b"\xff" * 4096
        self._high_lines = set()
        self._core = load_core_library()
        self._callbacks = _Callbacks(
            *(kind(getattr(self, f"_{n}")) for n, kind in _CALLBACK_TYPES.items())
        )
        self._boot()

    @property
    def pulses(self):
        """The times of the pin's rising edges."""
        return self.get_edge_times("pin", high=True)

    def get_edge_times(self, line, high):
        return [edge.at for edge in list(self.edges) if (edge.line, edge.high) == (line, high)]

    def is_high(self, line):
        return line in self._high_lines

    def run(self):
        if self._step_hardware():
            self._core.relay_run(self._device)

    def receive(self, channel, data):
        if self._step_hardware():
            self._core.relay_receive(self._device, channel, data, len(data))

    def on_link_lost(self, channel):
        if self._step_hardware():
            self._core.relay_on_link_lost(self._device, channel)

    def is_authenticated(self, channel):
        return self._core.relay_is_authenticated(self._device, channel)

    def reset(self):
        self._end_pulse()
        self._core.relay_destroy(self._device)
        self.reset_count += 1
        self._boot()
        self._on_reset()

    def skip_startup_lockout(self):
        """Advance the board's clock past the lockout that follows a reset."""
        self._booted_at -= (STARTUP_LOCKOUT_S + 0.001) / self._clock_rate
        self.run()

    def _boot(self):
        self.hung = False
        self._booted_at = self._now()
        self._timer_at = self._watchdog_at = float("inf")
        callbacks = c.byref(self._callbacks)
        self._device = self._core.relay_create(callbacks, self._id, secrets.randbits(64))

    def _step_hardware(self):
        """Run the pulse timer and the watchdog. Return whether the core can run."""
        if self._now() >= self._timer_at:
            self._end_pulse()
        # Only for an injected hang: a loaded test machine must not trip the watchdog.
        if self.hung and self._now() >= self._watchdog_at:
            self.reset()
        return not self.hung

    def _read_clock_us(self):
        self._read_at = self._now()
        elapsed_us = round((self._read_at - self._booted_at) * self._clock_rate * 1e6)
        return (self._clock_start_us + elapsed_us) % 2**32

    def _start_pulse(self, pin, length_us):
        # The board disables interrupts from its last clock read to the edge.
        for line in ("pin", "led") if pin else ("led",):
            self._high_lines.add(line)
            self.edges.append(Edge(self._read_at, line, True))
        if not self.timer_broken:
            self._timer_at = self._read_at + length_us / 1e6 / self._clock_rate

    def _end_pulse(self):
        at = min(self._now(), self._timer_at)
        self.edges += [Edge(at, line, False) for line in sorted(self._high_lines)]
        self._high_lines.clear()
        self._timer_at = float("inf")

    def _is_stop_pressed(self):
        return self.stop_down

    def _is_release_pressed(self):
        return self.release_down

    def _feed_watchdog(self, timeout_ms):
        self._watchdog_at = self._now() + timeout_ms / 1000

    def _send(self, channel, address, size):
        self._deliver(channel, c.string_at(address, size))

    def _load_state(self, address, size):
        c.memmove(address, self._flash, size)

    def _save_state(self, address, size):
        self._flash = c.string_at(address, size)
