"""Runs a paho client through its external event loop API.

Unlike `Client.loop_start`, it lets the publishing thread write to the socket, which saves a thread
wake-up for each message, and it can batch reads.
"""

import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from select import select
from typing import Any

from paho.mqtt.client import Client, MQTTMessage

_RETRY_S = 0.3
_KEEPALIVE_CHECK_S = 0.7
"""Plus the read delay, it is under half of the keepalive, the broker's grace period."""
_MAX_DRAIN_S = 1.0


class NetworkLoop:
    """Connects, reads and reconnects on its own thread. It calls `receive` without `lock`."""

    def __init__(
        self,
        client: Client,
        receive: Callable[[MQTTMessage], None],
        on_connection_error: Callable[[OSError | None], None],
    ) -> None:
        self.lock = threading.RLock()
        """Guards `client`, which other threads may use only between `on_connect` and
        `on_connection_error`."""
        self.get_read_delay_s: Callable[[], float] = lambda: 0.0
        """Returns how long to let messages accumulate in the socket before reading them all."""
        self._client = client
        self._receive = receive
        self._on_connection_error = on_connection_error
        self._packets: list[MQTTMessage] = []
        client.on_message = lambda _client, _data, packet: self._packets.append(packet)
        self._closing = threading.Event()
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        self._thread = threading.Thread(target=self._run, name="bus", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake_thread(self) -> None:
        """Make the thread send the data that `client` could not write immediately."""
        with suppress(OSError):  # A wake-up is already pending, or the loop has ended.
            self._wakeup_writer.send(b"\0")

    def close(self) -> None:
        """Deliver the messages that the read delay has deferred, and disconnect."""
        self._closing.set()
        self.wake_thread()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _run(self) -> None:
        with self._wakeup_reader, self._wakeup_writer:
            while not self._closing.is_set():
                try:
                    self._client.reconnect()
                except OSError as error:
                    self._on_connection_error(error)
                else:
                    self._serve_connection()
                    with self.lock:
                        self._on_connection_error(None)
                self._closing.wait(_RETRY_S)

    def _serve_connection(self) -> None:
        while connection := self._client.socket():
            is_readable = self._wait_for_socket(connection, _KEEPALIVE_CHECK_S)
            if is_readable and (delay_s := self.get_read_delay_s()):
                select([self._wakeup_reader], [], [], 0 if self._closing.is_set() else delay_s)
                self._drain_socket(connection)
            elif is_readable:
                self._read_packet()
            with self.lock:
                self._client.loop_misc()
            if self._closing.is_set():
                self._disconnect(connection)
                return

    def _disconnect(self, connection: Any) -> None:
        if self.get_read_delay_s():
            self._drain_socket(connection)
        with self.lock:
            self._client.disconnect()
        deadline = time.monotonic() + _MAX_DRAIN_S
        while self._client.socket() and time.monotonic() < deadline:
            if self._wait_for_socket(connection, _MAX_DRAIN_S):
                self._read_packet()
        connection.close()

    def _drain_socket(self, connection: Any) -> None:
        deadline = time.monotonic() + _MAX_DRAIN_S
        while time.monotonic() < deadline:
            if not (self._read_packet() or self._wait_for_socket(connection, 0)):
                return

    def _wait_for_socket(self, connection: Any, timeout_s: float) -> bool:
        """Send any queued data, and return whether `connection` is readable."""
        with self.lock:
            if self._client.want_write():
                self._client.loop_write()
            if self._client.socket() is None:
                return False
            if isinstance(connection, ssl.SSLSocket) and connection.pending():
                return True
            writers = [connection] if self._client.want_write() else []
            descriptor = connection.fileno()
        try:
            readable = select([descriptor, self._wakeup_reader], writers, [], timeout_s)[0]
        except (OSError, ValueError):  # A publishing thread closed `connection` after an error.
            return True
        if self._wakeup_reader in readable:
            self._wakeup_reader.recv(4096)
        return descriptor in readable

    def _read_packet(self) -> bool:
        """Read without blocking, and return whether any message was delivered."""
        with self.lock:
            self._client.loop_read()
        packets, self._packets = self._packets, []
        for packet in packets:
            self._receive(packet)
        return bool(packets)
