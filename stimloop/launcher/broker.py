"""The embedded MQTT broker: loopback only, with an account for each service, readers and devices.

It stores nothing: there are no retained messages, wills or persistent sessions, so an old verdict
can never reach a new subscriber. Subscribers get QoS 0, which loses nothing on a clean session.

Run as a module, with its port as the argument and `{account: password}` in BROKER_ACCOUNTS.
"""

import asyncio
import gc
import json
import logging
import os
import secrets
import sys
from functools import lru_cache
from typing import cast

from paho.mqtt.client import topic_matches_sub
from paho.mqtt.enums import ConnackCode

from stimloop.launcher import mqtt_codec as codec
from stimloop.launcher.parent_watchdog import exit_with_launcher
from stimloop_core.wire.topics import (
    DEVICE,
    MAX_MESSAGE_BYTES,
    MAX_TOPIC_LENGTH,
    SERVICES,
    parse_topic_path,
)

log = logging.getLogger(__name__)

MAX_TOPIC_FILTERS = 1000
"""The limit per client. The dashboard has about a dozen filters per station."""
_MAX_PACKET_BYTES = MAX_MESSAGE_BYTES + MAX_TOPIC_LENGTH
_MAX_UNREAD_BYTES = 2_000_000
"""About 25 s of one station's messages. A client that falls further behind is disconnected."""
_CONNECT_TIMEOUT_S = 10


class _Client(asyncio.BufferedProtocol):
    """One connection. It handles each packet in the read callback, with no task or queue."""

    def __init__(self, broker: "Broker") -> None:
        self.account = ""
        """Empty until the client has authenticated."""
        self.topic_filters: set[str] = set()
        self._broker = broker
        self._buffer = memoryview(bytearray(_MAX_PACKET_BYTES))
        self._buffered_count = 0

    @property
    def delivery_rank(self) -> int:
        return SERVICES.index(self.account) if self.account in SERVICES else len(SERVICES)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.WriteTransport, transport)
        self._connect_timer = asyncio.get_running_loop().call_later(
            _CONNECT_TIMEOUT_S, transport.close
        )

    def connection_lost(self, exc: Exception | None) -> None:
        self._connect_timer.cancel()
        self._broker.remove_client(self)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[self._buffered_count :]

    def buffer_updated(self, nbytes: int) -> None:
        """asyncio logs any exception that is not the client's fault, and closes the connection."""
        unread = self._buffer[: self._buffered_count + nbytes]
        try:
            while not self._transport.is_closing() and (
                length := codec.get_packet_length(unread, _MAX_PACKET_BYTES)
            ):
                self._handle_request(codec.decode_request(bytes(unread[:length])))
                unread = unread[length:]
        except codec.ProtocolError as error:
            self._broker.log_protocol_error(error)
            self._transport.close()
        self._buffered_count = len(unread)
        self._buffer[: len(unread)] = unread

    def _handle_request(self, request: codec.Request | None) -> None:
        if request and self.account:
            if response := self._broker.handle_request(self, request):
                self.write(response)
            return
        if isinstance(request, codec.Connect):
            self._connect_timer.cancel()
            self.write(codec.encode_connack(self._broker.admit_client(self, request)))
        if request is None or not self.account:
            self._transport.close()

    def write(self, data: bytes) -> None:
        if self._transport.is_closing():
            return
        self._transport.write(data)
        if self._transport.get_write_buffer_size() > _MAX_UNREAD_BYTES:
            self._transport.abort()

    def add_topic_filter(self, topic_filter: str) -> bool:
        """Return whether the subscription is granted. A device may read no patient's data."""
        is_granted = (
            self.account != DEVICE
            and 0 < len(topic_filter) <= MAX_TOPIC_LENGTH
            and len(self.topic_filters) < MAX_TOPIC_FILTERS
        )
        if is_granted:
            self.topic_filters.add(topic_filter)
        return is_granted


class Broker:
    """Authenticates clients, and forwards each permitted PUBLISH with no intermediate queue."""

    def __init__(self, passwords: dict[str, str]) -> None:
        self.clients: set[_Client] = set()
        self._passwords = passwords
        self._get_subscribers = lru_cache(maxsize=4096)(self._find_subscribers)
        self._protocol_error_count = 0

    def create_protocol(self) -> _Client:
        return _Client(self)

    def admit_client(self, client: _Client, request: codec.Connect) -> ConnackCode:
        """Authenticate `client`, and set its account if it is accepted."""
        if not request.is_version_311:
            return ConnackCode.CONNACK_REFUSED_PROTOCOL_VERSION
        expected = self._passwords.get(request.username, "")
        is_known = expected and secrets.compare_digest(request.password.encode(), expected.encode())
        if not is_known or request.has_will or not request.clean_session:
            return ConnackCode.CONNACK_REFUSED_NOT_AUTHORIZED
        client.account = request.username
        self.clients.add(client)
        return ConnackCode.CONNACK_ACCEPTED

    def remove_client(self, client: _Client) -> None:
        self.clients.discard(client)
        self._get_subscribers.cache_clear()

    def log_protocol_error(self, error: codec.ProtocolError) -> None:
        self._protocol_error_count += 1
        if self._protocol_error_count.bit_count() == 1:  # A flood must not fill the log.
            log.warning("Protocol error %d: %.200r", self._protocol_error_count, str(error))

    def handle_request(self, client: _Client, request: codec.Request) -> bytes:
        """Apply `request`, and return the encoded response, which may be empty."""
        match request:
            case codec.Publish(topic, packet) if len(topic) <= MAX_TOPIC_LENGTH:
                for subscriber in self._get_subscribers(client.account, topic):
                    subscriber.write(packet)
            case codec.Subscribe(packet_id, topic_filters):
                self._get_subscribers.cache_clear()
                granted = [client.add_topic_filter(topic_filter) for topic_filter in topic_filters]
                return codec.encode_suback(packet_id, granted)
            case codec.Unsubscribe(topic_filters):
                self._get_subscribers.cache_clear()
                client.topic_filters.difference_update(topic_filters)
            case codec.Connect():
                raise codec.ProtocolError("second CONNECT on one connection")
        return request.acknowledgement

    def _find_subscribers(self, publisher: str, topic: str) -> list[_Client]:
        """Return the subscribers in pipeline order, so that the next stage precedes observers.

        There are none if the account `publisher` may not publish on `topic`.
        """
        location = parse_topic_path(topic)
        if not (location and location[1].publisher == publisher):  # S9
            return []
        subscribers = (
            client
            for client in self.clients
            if any(topic_matches_sub(topic_filter, topic) for topic_filter in client.topic_filters)
        )
        return sorted(subscribers, key=lambda client: client.delivery_rank)


async def _serve_forever(port: int, passwords: dict[str, str]) -> None:
    # asyncio sets TCP_NODELAY on each connection.
    loop = asyncio.get_running_loop()
    server = await loop.create_server(Broker(passwords).create_protocol, "127.0.0.1", port)
    gc.freeze()
    await server.serve_forever()


if __name__ == "__main__":
    exit_with_launcher()
    logging.basicConfig(level=logging.WARNING)
    asyncio.run(_serve_forever(int(sys.argv[1]), json.loads(os.environ["BROKER_ACCOUNTS"])))
