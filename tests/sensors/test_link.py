"""A live sensor's parsing, clock and sample age."""

import math
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.sensors.mock_sensors import make_setup
from stimloop_capture.sensors.blocks import Block
from stimloop_capture.sensors.connection import SensorConnection, select_channels
from stimloop_capture.sensors.lsl import dejitter_timestamps
from stimloop_capture.sensors.mqtt_sensor import MqttSensor
from stimloop_capture.sensors.sampler import Sampler
from stimloop_capture.sensors.serial_sensor import LineParser
from stimloop_core.errors import StimloopError
from stimloop_core.station.setup import SampleFormat
from stimloop_core.wire.topics import MAX_MESSAGE_BYTES, decode_message

OPENED_AT = 500.0


def make_packet(number, speed=1.0):
    """50 ms at 100 Hz, whose last sample was taken at OPENED + 0.05 * number."""
    t = 7000 + speed * (0.05 * number + np.arange(-4, 1) / 100)
    return Block(t, np.full((5, 3), float(number)), 100)


def make_connection():
    return SensorConnection("the sensor", OPENED_AT, OPENED_AT - 10, -math.inf)


@given(st.lists(st.sampled_from([0, 0, 0, 0.02, 0.3, 0.9, None]), min_size=1, max_size=60))
def test_s3_however_packets_are_delayed_or_lost_each_keeps_its_true_age(delays_s):
    sensor, arrived = make_connection(), 0.0
    for number, delay_s in enumerate([0, *delays_s]):
        if delay_s is not None:
            sampled_at = OPENED_AT + 0.05 * number
            arrived = max(arrived, sampled_at + delay_s)
            [(block, captured)] = sensor.split_and_timestamp_block(make_packet(number), arrived)
            assert captured == pytest.approx(sampled_at, abs=0.004)
            assert block.t[-1] == pytest.approx(10 + 0.05 * number)


def test_s3_each_piece_of_one_long_burst_has_its_own_age():
    sensor = make_connection()
    list(sensor.split_and_timestamp_block(make_packet(0), OPENED_AT))
    packets = [make_packet(number) for number in range(1, 19)]
    burst = Block(*(np.concatenate([packet[part] for packet in packets]) for part in (0, 1)), 100)
    pieces = list(sensor.split_and_timestamp_block(burst, OPENED_AT + 0.9))
    assert len(pieces) == 4
    for block, captured in pieces:
        assert captured == pytest.approx(OPENED_AT + block.t[-1] - 10)


@pytest.mark.parametrize(
    ("generate_packet", "expected_message"),
    [
        (lambda n: make_packet(min(n, 5)), "No new samples"),
        (lambda n: make_packet(n) if n < 5 else None, "No new samples"),
        (lambda n: make_packet(n - 1000 * (n > 5)), "No new samples"),
        (lambda n: make_packet(n, speed=1.5), "too fast"),
        (lambda n: make_packet(n, speed=0.5), "over 2 s late"),
        (lambda n: make_packet(n)._replace(rate_hz=100 + (n > 5)), "have changed"),
    ],
    ids=["repeats", "stops", "restarts", "fast", "slow", "another"],
)
def test_a_sensor_whose_clock_cannot_be_trusted_is_lost(generate_packet, expected_message):
    sensor = make_connection()
    with pytest.raises(StimloopError, match=expected_message):
        for number in range(100):
            list(
                sensor.split_and_timestamp_block(generate_packet(number), OPENED_AT + 0.05 * number)
            )


@given(st.lists(st.integers(0, 200), max_size=8))
def test_lines_give_the_same_samples_however_the_bytes_are_cut(cuts):
    data = b"7,8\r\n" + b"".join(b"%d, 1.5;-2\t%d\r\n" % (10 * n, n) for n in range(12))
    lines, edges = LineParser(SampleFormat(time_unit="ms")), [0, *sorted(cuts), len(data)]
    blocks = [lines.feed(data[a:b]) for a, b in pairwise(edges)]
    rows = np.vstack([np.c_[block.t, block.values] for block in filter(None, blocks)])
    # The first lines serve to tell how many numbers a line has.
    assert rows[-10:] == pytest.approx(np.array([[n / 100, 1.5, -2, n] for n in range(2, 12)]))


def test_a_damaged_line_is_a_lost_sample_and_later_timestamps_are_unchanged():
    data = b"\nax:1,ay:2\nax:1,ay:2\n1 \xff2\n1\n3,4\n"
    block = LineParser(SampleFormat(rate_hz=100)).feed(data).select_valid_after(-1)
    assert (block.t.tolist(), block.values[-1].tolist()) == ([0.01, 0.02, 0.05], [3, 4])


@given(
    st.lists(st.binary(max_size=40) | st.text("0123456789,.-e\nnaif ").map(str.encode)),
    st.sampled_from([None, "s"]),
)
def test_any_bytes_give_messages_or_one_clear_error(chunks, time_unit):
    sample_format = SampleFormat(rate_hz=200, time_unit=time_unit)
    lines, sensor, sampler = (
        LineParser(sample_format),
        make_connection(),
        Sampler(make_setup("strong-effort")),
    )
    with suppress(StimloopError):
        for chunk in [b"\n1,2\n2,3\n3,4\n", *chunks]:
            block = lines.feed(chunk)
            for piece, _ in sensor.split_and_timestamp_block(
                block and select_channels(block, "emg", sample_format), OPENED_AT
            ):
                sample = sampler.process(piece)
                path = "stimloop/v1/main/samples/sensor"
                assert decode_message(path, sample.model_dump_json().encode()) == sample


def test_the_densest_signal_is_cut_to_fit_a_message():
    values = np.random.default_rng(0).normal(size=(3000, 16)) * -1e-100
    sampler = Sampler(make_setup("strong-effort"))
    pieces = list(Block(1e5 + np.arange(3000) / 1e4, values, 10_000).split_for_messages())
    assert sum(len(piece.t) for piece in pieces) == 3000
    assert max(len(sampler.process(p).model_dump_json()) for p in pieces) < MAX_MESSAGE_BYTES


def test_an_imus_units_are_converted_and_an_unstated_gyroscope_is_left_out():
    block = Block(np.zeros(1), np.array([[0.0, 1, 0, 0, 180, 0, 0]]))
    sample_format = SampleFormat(acc_unit="g", channels=list("234567"))
    assert select_channels(block, "imu", sample_format).values.tolist() == [[9.80665, 0, 0]]
    gyro_format = sample_format.model_copy(update={"gyro_unit": "deg/s"})
    assert select_channels(block, "imu", gyro_format).values[0, 3] == pytest.approx(math.pi)
    with pytest.raises(StimloopError, match="sends 7 values"):
        select_channels(block, "imu", SampleFormat())


def test_jitter_in_lsl_stamps_is_evened_out_and_a_gap_is_not():
    even = np.arange(1, 6) / 100
    assert dejitter_timestamps(even + 0.012, 0.0, 100) == pytest.approx(even)
    assert dejitter_timestamps(even + 0.06, 0.0, 100) == pytest.approx(even + 0.06)


def test_a_devices_message_ends_the_wait_only_once_a_block_is_due(monkeypatch):
    monkeypatch.setattr("stimloop_capture.sensors.mqtt_sensor._MAX_READ_INTERVAL_S", 0)
    packet = b'{"station":"main","t":0,"rate_hz":100,"rows":[[1]]}'
    message, sensor = decode_message("stimloop/v1/main/device", packet), MqttSensor()
    read_times = []
    for arrival in (10.0, 10.04, 10.08, 10.12, 10.215):
        monkeypatch.setattr("stimloop_capture.sensors.mqtt_sensor.monotonic", lambda t=arrival: t)
        sensor.enqueue_message(message)
        if sensor.wait_for_block():
            read_times.append(sensor.read()[1])
    assert read_times == [10.0, 10.12, 10.215]


def test_a_devices_packets_are_put_in_order_and_it_cannot_name_an_epoch():
    path, sensor = "stimloop/v1/main/device", MqttSensor()
    for t in (0.02, 0.0):
        packet = b'{"station":"main","t":%f,"rate_hz":100,"rows":[[1],[null]]}' % t
        sensor.enqueue_message(decode_message(path, packet))
    assert sensor.read()[0].t.tolist() == [0, 0.01, 0.02, 0.03]
    for invalid_fields in (b'"epoch":9,"rows":[[1]]', b'"rows":[[1],[1,2]]', b'"rows":[]'):
        with pytest.raises(ValueError):
            decode_message(path, b'{"station":"main","t":0,"rate_hz":100,%b}' % invalid_fields)
