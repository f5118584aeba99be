"""The embedded broker, tested through reader and service connections."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from queue import SimpleQueue
from unittest.mock import Mock
from urllib.parse import urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from paho.mqtt import client as mqtt

from harness.servers import is_listening, wait_until
from stimloop.launcher.broker import MAX_TOPIC_FILTERS, Broker
from stimloop.launcher.stack import Stack
from stimloop_core.errors import StimloopError
from stimloop_core.settings import load_settings
from stimloop_core.wire.bus import Bus
from stimloop_core.wire.messages import Verdict
from stimloop_core.wire.topics import MAX_MESSAGE_BYTES, VERDICTS


def make_verdict(start):
    fields = {"station": "main", "session": "s", "epoch": 1, "side": "left", "person": 1}
    judgement = {"judged": True, "success": True, "score": 1, "criteria": [], "reasons": []}
    return Verdict(**fields, **judgement, start=start, end=start + 1, decided=start + 1)


@pytest.fixture
def stack():
    with closing(Stack(load_settings())) as stack:
        stack.start_broker()
        wait_until(lambda: is_listening(urlsplit(stack.get_broker_url("reader")).port))
        yield stack


def connect_client(stack, account, will=False, **options):
    url = urlsplit(stack.get_broker_url(account))
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, reconnect_on_failure=False, **options)
    client.username_pw_set(url.username, url.password)
    if will:
        client.will_set(VERDICTS.build_path("main"), make_verdict(0).model_dump_json())
    reason_codes = SimpleQueue()
    client.on_connect = lambda *arguments: reason_codes.put(arguments[3])
    client.connect(url.hostname, url.port)
    client.loop_start()
    return client, not reason_codes.get(timeout=30).is_failure


def publish_verdict(client, payload, **options):
    client.publish(VERDICTS.build_path("main"), payload, qos=1, **options).wait_for_publish(30)


def subscribe_to_verdicts(stack, account="trigger"):
    messages = SimpleQueue()
    bus = Bus(stack.get_broker_url(account), messages.put)
    bus.set_subscriptions([VERDICTS], ["main"])
    bus.wait_until_ready(30)
    return closing(bus), messages


def test_s9_only_the_classifiers_account_can_publish_a_verdict(stack):
    listener, messages = subscribe_to_verdicts(stack)
    with listener:
        for start, account in enumerate(("reader", "dashboard", "classifier")):
            publish_verdict(
                connect_client(stack, account)[0], make_verdict(start).model_dump_json()
            )
        assert messages.get(timeout=30).start == 2


def test_s9_wills_and_wrong_passwords_are_refused(stack):
    assert not connect_client(stack, "reader", will=True)[1]
    wrong_url = stack.get_broker_url("reader").replace("reader:", "classifier:")
    with pytest.raises(StimloopError, match="password was refused"):
        Bus(wrong_url, print).require_connection()


def test_retained_malformed_and_oversized_messages_reach_no_stage(stack):
    classifier, _ = connect_client(stack, "classifier")
    publish_verdict(classifier, make_verdict(0).model_dump_json(), retain=True)
    listener, messages = subscribe_to_verdicts(stack)
    with listener as bus:
        publish_verdict(
            classifier, make_verdict(1).model_dump_json().replace('"end":2.0', '"end":NaN')
        )
        classifier.publish(VERDICTS.build_path("main"), b" " * 2 * MAX_MESSAGE_BYTES)
        wait_until(lambda: not classifier.is_connected())
        publish_verdict(connect_client(stack, "classifier")[0], make_verdict(2).model_dump_json())
        assert (messages.get(timeout=30).start, bus.rejected) == (2, 1)


def test_stalled_reader_is_disconnected_instead_of_buffered(stack):
    reader, _ = connect_client(stack, "reader")
    subscribed = SimpleQueue()
    reader.on_subscribe = lambda *_: subscribed.put(True)
    reader.subscribe("#")
    subscribed.get(timeout=30)
    reader.loop_stop()
    classifier, _ = connect_client(stack, "classifier")
    for _ in range(300):
        publish_verdict(classifier, b" " * 60_000)
    reader.socket().settimeout(30)
    received = 0
    while chunk := reader.socket().recv(1 << 20):
        received += len(chunk)
    assert received < 300 * 60_000 / 2


@pytest.mark.parametrize("read_delay_s", [0.05, 3600])
def test_a_read_delay_loses_and_reorders_no_message_even_at_close(stack, read_delay_s):
    listener, messages = subscribe_to_verdicts(stack, "dashboard")
    later_listener, later_messages = subscribe_to_verdicts(stack, "reader")
    with listener as bus, later_listener:
        bus.set_read_delay(lambda: read_delay_s)
        classifier, _ = connect_client(stack, "classifier")
        for start in range(20):
            publish_verdict(classifier, make_verdict(start).model_dump_json())
        wait_until(lambda: later_messages.qsize() == 20)
        assert messages.empty() or read_delay_s < 1
    assert [messages.get_nowait().start for _ in range(20)] == list(range(20))


def test_concurrent_publishers_on_one_bus_keep_their_own_order(stack):
    listener, messages = subscribe_to_verdicts(stack)
    with listener, closing(Bus(stack.get_broker_url("classifier"), print)) as bus:
        bus.wait_until_ready(30)

        def publish_range(first):
            for start in range(first, first + 50):
                bus.publish(make_verdict(start))

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(publish_range, range(0, 200, 50)))
        starts = [messages.get(timeout=30).start for _ in range(200)]
    assert sorted(starts, key=lambda start: start // 50) == list(range(200))


def test_disconnected_and_refused_clients_are_removed():
    def connect_and_disconnect(broker, port):
        with closing(Bus(f"mqtt://reader:word@127.0.0.1:{port}", print)) as bus:
            bus.set_subscriptions([VERDICTS], ["main"])
            bus.wait_until_ready(30)
            assert len(broker.clients) == 1
        with pytest.raises(StimloopError, match="refused"):
            Bus(f"mqtt://reader:wrong@127.0.0.1:{port}", print).require_connection()
        wait_until(lambda: not broker.clients)

    async def serve():
        broker = Broker({"reader": "word"})
        loop = asyncio.get_running_loop()
        async with await loop.create_server(broker.create_protocol, "127.0.0.1") as server:
            await asyncio.to_thread(
                connect_and_disconnect, broker, server.sockets[0].getsockname()[1]
            )

    asyncio.run(serve())


def subscribe(client, topic_filters):
    """Return whether each filter was granted."""
    responses = SimpleQueue()
    client.on_subscribe = lambda *arguments: responses.put(arguments[3])
    client.subscribe([(topic_filter, 1) for topic_filter in topic_filters])
    return [not code.is_failure for code in responses.get(timeout=30)]


def test_persistent_sessions_and_mqtt_5_are_refused(stack):
    assert not connect_client(stack, "reader", client_id="persistent", clean_session=False)[1]
    assert not connect_client(stack, "reader", protocol=mqtt.MQTTv5)[1]


def test_a_device_reads_nothing_and_subscriptions_are_bounded(stack):
    assert subscribe(connect_client(stack, "device")[0], ["#"]) == [False]
    topic_filters = ["x" * 300, *map(str, range(MAX_TOPIC_FILTERS + 1))]
    granted = subscribe(connect_client(stack, "reader")[0], topic_filters)
    assert granted == [False, *[True] * MAX_TOPIC_FILTERS, False]


def test_each_qos_is_delivered_once_through_overlapping_filters_until_unsubscribed(stack):
    reader, classifier = connect_client(stack, "reader")[0], connect_client(stack, "classifier")[0]
    payloads = SimpleQueue()
    reader.on_message = lambda *arguments: payloads.put(arguments[2].payload)
    subscribe(reader, ["#", VERDICTS.build_path()])
    for qos in range(3):
        classifier.publish(VERDICTS.build_path("main"), str(qos), qos).wait_for_publish(30)
    assert [payloads.get(timeout=30) for _ in range(3)] == [b"0", b"1", b"2"]
    reader.unsubscribe(["#", VERDICTS.build_path()])
    subscribe(reader, [VERDICTS.build_path("gym")])
    publish_verdict(classifier, "unsubscribed")
    classifier.publish(VERDICTS.build_path("gym"), "subscribed")
    assert payloads.get(timeout=30) == b"subscribed"


CONNECT_PACKET = b"\x10\x13\x00\x04MQTT\x04\xc2\x00\x00\x00\x00\x00\x01r\x00\x02pw"
STRINGS = st.binary(max_size=6).map(lambda text: len(text).to_bytes(2) + text)
BODIES = st.lists(STRINGS | st.binary(max_size=3), max_size=6).map(b"".join)
PACKETS = st.builds(lambda kind, body: bytes([kind, len(body)]) + body, st.integers(0, 255), BODIES)


def feed_connection(broker, chunks):
    """Pass `chunks` to a new connection, then close it. Return what the broker wrote."""

    async def feed_chunks():
        protocol = broker.create_protocol()
        protocol.connection_made(transport)
        for chunk in chunks:
            if not transport.close.called:
                protocol.get_buffer(-1)[: len(chunk)] = chunk
                protocol.buffer_updated(len(chunk))
        protocol.connection_lost(None)

    transport = Mock()
    transport.is_closing = lambda: transport.close.called
    transport.get_write_buffer_size.return_value = 0
    asyncio.run(feed_chunks())
    return [call.args[0] for call in transport.write.call_args_list]


@settings(max_examples=500)
@given(st.booleans(), st.lists(PACKETS | st.binary(max_size=8), max_size=4))
def test_arbitrary_bytes_raise_nothing_and_leave_no_client(is_authenticated, packets):
    broker = Broker({"r": "pw"})
    responses = feed_connection(broker, [CONNECT_PACKET * is_authenticated, *packets])
    assert (b"\x20\x02\x00\x00" in responses) == is_authenticated
    assert not broker.clients


def encode_packet(first_byte, body):
    length = [len(body)] if len(body) < 128 else [len(body) % 128 + 128, len(body) // 128]
    return bytes([first_byte, *length]) + body


def encode_string(text):
    return len(text).to_bytes(2) + text.encode()


@given(
    st.lists(st.integers(0, 400), min_size=1, max_size=4), st.integers(1, 900), st.integers(0, 5)
)
def test_publishes_are_forwarded_whole_however_the_stream_is_split(sizes, chunk_size, flags):
    credentials = encode_string("classifier") + encode_string("pw")
    topic = encode_string(VERDICTS.build_path("main"))
    payloads, packet_id = [b"x" * size for size in sizes], b"\x01\x02" * (flags > 1)
    stream = b"".join(
        [
            encode_packet(0x10, b"\x00\x04MQTT\x04\xc2\x00\x00\x00\x00" + credentials),
            encode_packet(0x82, b"\x00\x01" + topic + b"\x00"),
            *(encode_packet(0x30 | flags, topic + packet_id + payload) for payload in payloads),
        ]
    )
    chunks = [stream[start : start + chunk_size] for start in range(0, len(stream), chunk_size)]
    _, _, *responses = feed_connection(Broker({"classifier": "pw"}), chunks)
    acknowledgements = [encode_packet(0x40 if flags < 4 else 0x50, packet_id)] if packet_id else []
    assert responses == [
        packet
        for payload in payloads
        for packet in (encode_packet(0x30, topic + payload), *acknowledgements)
    ]


def test_a_host_name_that_cannot_exist_is_refused():
    with pytest.raises(StimloopError, match="URL must look like"):
        Bus("mqtt://a..b", print)
