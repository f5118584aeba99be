"""MQTT 3.1.1 packets to and from bytes, through amqtt's packet classes.

This is the only module that imports amqtt. Its manual does not cover those classes, so
`pyproject.toml` pins its version. PUBLISH is on every pulse's path, and is handled without them,
since they and a stream reader double the broker's CPU time.

amqtt's own broker is not used, because its public plugins can neither refuse retention nor order
delivery, and its queues add over 1 ms to each hop.
"""

from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from amqtt import mqtt
from amqtt.adapters import BufferReader
from amqtt.errors import AMQTTError, CodecError, MQTTError, NoDataError

T = TypeVar("T")
_MAX_HEADER_BYTES = 5
_ACKNOWLEDGEMENT_HEADERS = (b"", bytes([mqtt.PUBACK << 4, 2]), bytes([mqtt.PUBREC << 4, 2]))
"""By QoS. The 2-byte packet identifier follows."""


class ProtocolError(Exception):
    """The client sent a malformed, oversized or unexpected packet."""


@dataclass(frozen=True, slots=True)
class Connect:
    is_version_311: bool
    username: str
    password: str = field(repr=False)
    has_will: bool
    clean_session: bool


@dataclass(frozen=True, slots=True)
class Publish:
    topic: str
    packet: bytes
    """Encoded as subscribers receive it."""
    acknowledgement: bytes
    """The encoded PUBACK or PUBREC; empty for QoS 0."""


@dataclass(frozen=True, slots=True)
class Subscribe:
    packet_id: int
    topic_filters: list[str]


@dataclass(frozen=True, slots=True)
class Unsubscribe:
    topic_filters: list[str]
    acknowledgement: bytes


@dataclass(frozen=True, slots=True)
class StatelessRequest:
    """PINGREQ or PUBREL, which need only their encoded response."""

    acknowledgement: bytes


Request = Connect | Publish | Subscribe | Unsubscribe | StatelessRequest


def get_packet_length(data: memoryview, max_bytes: int) -> int | None:
    """Return the length of the packet at the start of `data`, or None if it is incomplete."""
    body_length = 0
    for index, byte in enumerate(data[1:_MAX_HEADER_BYTES]):
        body_length |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            length = index + 2 + body_length
            if length > max_bytes:
                raise ProtocolError(f"packet of {length} bytes; limit {max_bytes}")
            return length if length <= len(data) else None
    if len(data) >= _MAX_HEADER_BYTES:
        raise ProtocolError("malformed packet: its length field exceeds 4 bytes")
    return None


def decode_request(packet: bytes) -> Request | None:
    """Parse one complete packet. Return None for DISCONNECT."""
    try:
        if packet[0] >> 4 == mqtt.PUBLISH:
            return _decode_publish(packet)
        reader = BufferReader(packet)
        header = _run_coroutine(mqtt.MQTTFixedHeader.from_stream(reader))
        if header is None or header.packet_type == mqtt.DISCONNECT:
            return None
        packet_class = mqtt.packet_class(header)
        return _convert_packet(_run_coroutine(packet_class.from_stream(reader, header)))
    except (AMQTTError, CodecError, MQTTError, NoDataError, UnicodeDecodeError) as error:
        raise ProtocolError(f"malformed packet: {error}") from error


def _decode_publish(packet: bytes) -> Publish:
    """Parse a PUBLISH, and re-encode it with QoS 0 and the retain flag clear."""
    qos, header_length = packet[0] >> 1 & 3, 2
    while packet[header_length - 1] >= 0x80:
        header_length += 1
    topic_start = header_length + 2
    topic_end = topic_start + int.from_bytes(packet[header_length:topic_start])
    payload_start = topic_end + 2 if qos else topic_end
    if qos > 2 or payload_start > len(packet):
        raise ProtocolError(f"malformed PUBLISH of {len(packet)} bytes with QoS {qos}")
    topic = packet[topic_start:topic_end].decode()
    if packet[0] == mqtt.PUBLISH << 4:
        return Publish(topic, packet, b"")
    body = packet[header_length:topic_end] + packet[payload_start:]
    return Publish(
        topic,
        bytes([mqtt.PUBLISH << 4, *_encode_length(len(body))]) + body,
        _ACKNOWLEDGEMENT_HEADERS[qos] + packet[topic_end:payload_start],
    )


def _encode_length(length: int) -> list[int]:
    return [length] if length < 0x80 else [length & 0x7F | 0x80, *_encode_length(length >> 7)]


def _run_coroutine(coroutine: Coroutine[Any, Any, T]) -> T:
    """Return the result of an amqtt parser, which never suspends on a `BufferReader`."""
    try:
        coroutine.send(None)
    except StopIteration as completion:
        return cast(T, completion.value)
    raise RuntimeError("An amqtt parser suspended on a complete packet.")


def _convert_packet(packet: object) -> Request:
    match packet:
        case mqtt.PingReqPacket():
            return StatelessRequest(mqtt.PingRespPacket.build().to_bytes())
        case mqtt.PubrelPacket():
            return StatelessRequest(mqtt.PubcompPacket.build(packet.packet_id).to_bytes())
        case mqtt.ConnectPacket():
            return Connect(
                is_version_311=(packet.proto_name, packet.proto_level) == ("MQTT", 4),
                username=packet.username or "",
                password=packet.password or "",
                has_will=packet.will_flag,
                clean_session=packet.clean_session_flag,
            )
        case mqtt.SubscribePacket() if packet.variable_header and packet.payload:
            topic_filters = [topic_filter for topic_filter, _ in packet.payload.topics]
            return Subscribe(packet.variable_header.packet_id, topic_filters)
        case mqtt.UnsubscribePacket() if packet.variable_header and packet.payload:
            unsuback = mqtt.UnsubackPacket.build(packet.variable_header.packet_id)
            return Unsubscribe(packet.payload.topics, unsuback.to_bytes())
    raise ProtocolError(f"unexpected {type(packet).__name__}")


def encode_connack(return_code: int) -> bytes:
    return mqtt.ConnackPacket.build(0, return_code).to_bytes()


def encode_suback(packet_id: int, granted: list[bool]) -> bytes:
    """Grant QoS 0 for each true entry of `granted`, and report failure for the others."""
    return mqtt.SubackPacket.build(packet_id, [0 if ok else 0x80 for ok in granted]).to_bytes()
