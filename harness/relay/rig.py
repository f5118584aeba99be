"""A test rig: the real firmware core in real time, on a pseudo-terminal and virtual Bluetooth.

    with Rig(directory) as rig:
        rig.pair(home / "relays")
        subprocess.run([*rig.get_cli_command(), "run", "--relay", "ble"])
        rig.pulses  # when the pin rose, on stimloop_core.running.clock.monotonic()

It runs on a thread of its own, and its methods may be called from any other.
"""

import asyncio
import os
import random
import sys
import tempfile
import threading
import tty
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.relay import radio
from harness.relay.firmware import RADIO, USB, Board
from stimloop_core.running.clock import monotonic
from stimloop_trigger.relay import bluetooth, handshake

_STEP_S = 0.01


@dataclass
class LinkFaults:
    """The faults injected into frames in one direction. The fields can be set at any time."""

    drop: float = 0.0
    """The probability that a frame is lost."""
    corrupt: float = 0.0
    """The probability that one of its bits is flipped."""
    delay_s: float = 0.0
    """Frames keep their order, as on a real link."""


class Rig:
    def __init__(
        self,
        directory,
        seed=0,
        published=False,
        write_properties=radio.WRITE | radio.WRITE_WITHOUT_RESPONSE,
        local_name_length=None,
        **clock,
    ):
        """`published` simulates the one-byte relay: writes are only appended to `received`."""
        self._write_properties, self._local_name_length = write_properties, local_name_length
        self.port = str(Path(directory) / "relay-port")
        self.address = radio.ADDRESS
        self.to_relay, self.to_host = LinkFaults(), LinkFaults()
        self.received = []
        """Every frame that the host sent, before any fault."""
        self._published = published
        self._random = random.Random(seed)
        # Not in `directory`, whose path may be too long for a socket's.
        self._sockets = tempfile.TemporaryDirectory(prefix="radio-")
        self.radio_socket = f"{self._sockets.name}/hci"
        self.board = Board(monotonic, self._handle_core_frame, self._handle_reset, **clock)
        self.board.skip_startup_lockout()
        self.name = self.board.name
        self._terminal = None
        self._is_disconnected = False

    def __enter__(self):
        started = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._run(started)], daemon=True)
        self._thread.start()
        assert started.wait(30), "the rig did not start"
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(10)
        self._sockets.cleanup()

    @property
    def edges(self):
        return list(self.board.edges)

    @property
    def pulses(self):
        return self.board.pulses

    def pair(self, key_directory):
        return asyncio.run(handshake.pair_relay(self.port, Path(key_directory)))

    def get_cli_command(self):
        """Return the command that runs `stimloop` with this rig's link as its Bluetooth adapter."""
        return [sys.executable, str(Path(__file__).with_name("on_rig.py")), self.radio_socket]

    def press_stop(self):
        self._run_on_loop(lambda: self._press_button("stop_down"))

    def release_stop(self):
        self._run_on_loop(lambda: self._press_button("release_down"))

    def hang(self):
        """The core stops running, until the watchdog resets the board."""
        self.board.hung = True

    def reset(self, skip_lockout=False):
        """After a reset the relay refuses pulses for 13.2 s, unless that is skipped."""
        self._run_on_loop(
            self.board.reset, *([self.board.skip_startup_lockout] if skip_lockout else [])
        )

    def cut_links(self):
        """Disconnect both USB and Bluetooth."""
        self._run_on_loop(lambda: self._set_connected(False))

    def restore_links(self):
        """Reconnect both links and clear all injected faults."""
        self.to_relay, self.to_host = LinkFaults(), LinkFaults()
        self._run_on_loop(lambda: self._set_connected(True))

    def send_to_host(self, channel, data):
        self._run_on_loop(lambda: self._handle_core_frame(channel, data))

    def _run_on_loop(self, *actions):
        async def run_actions():
            for action in actions:
                action()

        asyncio.run_coroutine_threadsafe(run_actions(), self._loop).result(10)

    async def _run(self, started):
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        self._inbound, self._outbound = asyncio.Queue(), asyncio.Queue()
        self._radio = radio.Peripheral(
            bluetooth.PUBLISHED_PROFILE if self._published else bluetooth.SIGNED_PROFILE,
            self.name[: self._local_name_length],
            lambda frame: self._handle_host_frame(RADIO, frame),
            lambda: self.board.on_link_lost(RADIO),
            self._write_properties,
        )
        await self._radio.start(self.radio_socket)
        self._open_terminal()
        forwarders = [
            asyncio.create_task(self._forward_frames(self._inbound, self.board.receive)),
            asyncio.create_task(self._forward_frames(self._outbound, self._deliver_to_host)),
        ]
        started.set()
        while not self._closing.is_set():
            self.board.run()
            await asyncio.sleep(_STEP_S)
        for forwarder in forwarders:
            forwarder.cancel()
        self._radio.close()
        self._close_terminal()

    def _press_button(self, button):
        setattr(self.board, button, True)
        self.board.run()
        setattr(self.board, button, False)

    def _handle_reset(self):
        if not self._is_disconnected:
            self._set_connected(False)
            self._set_connected(True)

    def _set_connected(self, connected):
        if connected == self._is_disconnected:
            self._is_disconnected = not connected
            self._radio.set_enabled(connected)
            (self._open_terminal if connected else self._close_terminal)()

    def _open_terminal(self):
        self._terminal = master_fd, slave_fd = os.openpty()
        self._partial = b""
        tty.setraw(slave_fd)
        os.set_blocking(master_fd, False)
        Path(self.port).symlink_to(os.ttyname(slave_fd))
        self._loop.add_reader(master_fd, self._read_terminal)

    def _close_terminal(self):
        if self._terminal:
            Path(self.port).unlink()
            self._loop.remove_reader(self._terminal[0])
            for descriptor in self._terminal:
                os.close(descriptor)
            self._terminal = None
            self.board.on_link_lost(USB)

    def _read_terminal(self):
        with suppress(BlockingIOError):
            data = self._partial + os.read(self._terminal[0], 4096)
            *lines, self._partial = data.split(b"\n")
            for line in lines:
                self._handle_host_frame(USB, line + b"\n")

    def _handle_host_frame(self, channel, data):
        self.received.append(data)
        if not self._published:
            self._enqueue_with_faults(self.to_relay, self._inbound, channel, data)

    def _handle_core_frame(self, channel, data):
        self._enqueue_with_faults(self.to_host, self._outbound, channel, data)

    def _enqueue_with_faults(self, faults, queue, channel, data):
        if self._random.random() < faults.drop:
            return
        if self._random.random() < faults.corrupt:
            bit_mask = 1 << self._random.randrange(8 * len(data))
            data = (int.from_bytes(data) ^ bit_mask).to_bytes(len(data))
        queue.put_nowait((monotonic() + faults.delay_s, channel, data))

    async def _forward_frames(self, queue, deliver):
        while True:
            due_at, channel, data = await queue.get()
            if due_at > monotonic():
                await asyncio.sleep(due_at - monotonic())
            if not self._is_disconnected:
                deliver(channel, data)

    def _deliver_to_host(self, channel, data):
        if channel == RADIO:
            self._radio.notify(data)
        else:
            with suppress(BlockingIOError):
                os.write(self._terminal[0], data)
