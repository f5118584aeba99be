"""A connection to the MQTT broker that carries typed messages."""

import logging
import secrets
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from stimloop_core.errors import StimloopError
from stimloop_core.wire.messages import Message
from stimloop_core.wire.network_loop import NetworkLoop
from stimloop_core.wire.topics import Topic, decode_message, get_topic

log = logging.getLogger(__name__)

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
_KEEPALIVE_S = 2
_MAX_UNSENT = 256
_MAX_BACKLOG = 1024
"""paho bounds only its QoS 1 queue. This many QoS 0 pose samples are about 2 MB."""


class Bus:
    """Connects, and reconnects, in the background. `receive` is called on the bus's thread."""

    def __init__(
        self, url: str, receive: Callable[[Message], None], ca: Path | None = None
    ) -> None:
        self._receive = receive
        self._filters: dict[str, int] = {}
        self._unacknowledged: set[int | None] = set()
        self._connect_attempted = threading.Event()
        self._backlog_count = 0
        """The number of `publish` calls since the client's send queue was last empty."""
        self.rejected = 0
        """Messages dropped as malformed, oversized or retained."""
        self.needs_landmarks: Callable[[str], bool] = lambda _station: True
        """See `decode_message`."""
        self._client = client = Client(
            CallbackAPIVersion.VERSION2,
            # Unguessable, since a broker lets a second client with the same id evict the first.
            client_id=f"stimloop{secrets.token_hex(7)}",
        )
        host, port = self._configure_client(url, ca)
        self._broker_label = f"the broker at {host}:{port}"
        self.problem = self._unreachable = f"Cannot reach {self._broker_label}. Is it running?"
        """The connection error. Empty while connected."""
        client.on_socket_open = self._on_socket_open
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.connect_timeout = _KEEPALIVE_S
        client.max_queued_messages_set(_MAX_UNSENT)
        client.connect_async(host, port, _KEEPALIVE_S)
        self._loop = NetworkLoop(client, self._on_message, self._on_connection_error)
        self._lock = self._loop.lock
        self._loop.start()

    def _configure_client(self, url: str, ca: Path | None) -> tuple[str, int]:
        try:
            parts = urlsplit(url if "://" in url else f"mqtt://{url}")
            host, port = parts.hostname, parts.port or _DEFAULT_PORTS[parts.scheme]
            if not host or parts.scheme not in _DEFAULT_PORTS:
                raise ValueError(url)
            host.encode("idna")  # A name such as a..b would otherwise crash the bus's thread.
        except (KeyError, ValueError):
            raise StimloopError(
                "The broker's URL must look like mqtt://user:password@host:1883, or mqtts://…"
            ) from None
        if parts.username:
            self._client.username_pw_set(unquote(parts.username), unquote(parts.password or ""))
        if parts.scheme == "mqtts":
            try:
                self._client.tls_set(str(ca) if ca else None)
            except OSError as error:
                raise StimloopError(f"Cannot use {ca} as the broker's CA: {error}.") from error
        return host, port

    @property
    def ready(self) -> bool:
        """Whether the client is connected and every subscription is acknowledged."""
        with self._lock:
            return not self.problem and not self._unacknowledged

    def require_connection(self) -> None:
        """Wait for the first attempt to connect, and raise if it failed."""
        self._connect_attempted.wait(2 * _KEEPALIVE_S + 1)
        if problem := self.problem:
            self.close()
            raise StimloopError(problem)

    def wait_until_ready(self, timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while not self.ready:
            if time.monotonic() > deadline:
                problem = self.problem or f"No answer from {self._broker_label}."
                self.close()
                raise StimloopError(problem)
            time.sleep(0.01)

    def set_read_delay(self, get_delay_s: Callable[[], float]) -> None:
        """Receive in batches, `get_delay_s()` after the first message of each, to save wake-ups."""
        self._loop.get_read_delay_s = get_delay_s

    def set_subscriptions(self, topics: Iterable[Topic], stations: Iterable[str]) -> None:
        """Replace the current subscriptions with `topics` for each of `stations`."""
        self.set_station_subscriptions(product(topics, stations))

    def set_station_subscriptions(self, subscriptions: Iterable[tuple[Topic, str]]) -> None:
        """Replace the current subscriptions with these (topic, station) pairs."""
        requested = {topic.build_path(station): topic.qos for topic, station in subscriptions}
        with self._lock:
            previous, self._filters = self._filters, requested
            if not self.problem:
                if removed := [path for path in previous if path not in requested]:
                    self._client.unsubscribe(removed)
                self._subscribe(
                    {path: qos for path, qos in requested.items() if path not in previous}
                )
                if self._client.want_write():
                    self._loop.wake_thread()

    def publish(self, message: Message) -> None:
        """While disconnected or backlogged, drop `message`, since it would arrive stale."""
        topic, payload = get_topic(message), message.model_dump_json()
        with self._lock:
            if self.problem:
                return
            self._backlog_count = self._backlog_count + 1 if self._client.want_write() else 0
            if topic.qos or self._backlog_count < _MAX_BACKLOG:
                self._client.publish(topic.build_path(message.station), payload, topic.qos)
            if not self._backlog_count and self._client.want_write():
                self._loop.wake_thread()

    def close(self) -> None:
        self._loop.close()

    def _subscribe(self, filters: dict[str, int]) -> None:
        if filters:
            self._unacknowledged.add(self._client.subscribe(list(filters.items()))[1])

    def _on_socket_open(self, _client: Client, _data: Any, connection: Any) -> None:
        with suppress(OSError):  # Without this, bursts wait 35 to 110 ms.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _on_connect(self, _c: Client, _d: Any, _flags: Any, reason: ReasonCode, _p: Any) -> None:
        with self._lock:
            if reason.is_failure:
                self.problem = (
                    f"The user name or password was refused by {self._broker_label} ({reason})."
                )
            else:
                self.problem = ""
                self._unacknowledged.clear()
                self._subscribe(self._filters)
        self._connect_attempted.set()

    def _on_connection_error(self, error: OSError | None) -> None:
        """`error` is None if an open connection has ended."""
        if error is None:
            self.problem = self.problem or self._unreachable
            return
        self.problem = self._unreachable
        if isinstance(error, ssl.SSLCertVerificationError):
            self.problem = (
                f"The certificate of {self._broker_label} is not trusted: {error.verify_message}"
            )
        self._connect_attempted.set()

    def _on_subscribe(self, _c: Client, _d: Any, mid: int, reasons: Any, _p: Any) -> None:
        with self._lock:
            self._unacknowledged.discard(mid)
            if any(reason.is_failure for reason in reasons):
                self.problem = f"This account may not read its topics on {self._broker_label}."

    def _on_message(self, packet: MQTTMessage) -> None:
        try:
            if packet.retain:
                raise ValueError("retained, so of unknown age")
            message = decode_message(packet.topic, bytes(packet.payload), self.needs_landmarks)
        except ValueError as error:
            self.rejected += 1
            if self.rejected.bit_count() == 1:  # A flood must not fill the log.
                log.warning("Dropped bad message number %d: %.200r", self.rejected, str(error))
        else:
            self._receive(message)
