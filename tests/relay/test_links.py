"""The host's drivers against the real core, in real time, over both links."""

import subprocess
import sys
import time

import pytest
from bleak import BleakClient

from harness.relay import radio
from harness.relay.firmware import RADIO, USB
from stimloop_core.errors import StimloopError
from stimloop_core.running.clock import monotonic
from stimloop_trigger.relay import usb
from stimloop_trigger.relay.factory import open_relay
from tests.relay.mock_trigger import MockTrigger, wait_until

both_links = pytest.mark.parametrize("kind", ["ble", "serial"])


@pytest.fixture
def connect(key_directory, request):
    def connect(kind, address=None):
        trigger = MockTrigger(kind, address, key_directory)
        request.addfinalizer(trigger.close)
        return trigger

    return connect


def get_pulse_frames(rig):
    return [frame for frame in rig.received if frame.startswith((b"\x04", b"04"))]


@pytest.mark.system
@both_links
def test_order_raises_the_pin_once_for_its_length(rig, connect, kind):
    trigger = connect(kind).arm()
    sent = monotonic()
    order = trigger.send_order(length_s=0.2)
    answer = trigger.wait_for_answer(order)
    assert answer.outcome == "delivered"
    (fall_time,) = wait_until(lambda: rig.board.get_edge_times("pin", high=False))
    (rise_time,) = rig.pulses
    assert fall_time - rise_time == pytest.approx(0.2, abs=1e-4)
    assert sent <= rise_time <= order.deadline
    assert sent <= answer.edge <= order.deadline
    assert not trigger.statuses[0].ready
    assert {status.identity for status in trigger.statuses} == {rig.name}


@pytest.mark.system
@both_links
def test_sham_is_delivered_with_the_led_alone(rig, connect, kind):
    answer = connect(kind).arm().request_pulse(sham=True)
    assert (answer.outcome, answer.reason) == ("delivered", "")
    assert {edge.line for edge in rig.edges} == {"led"}


@pytest.mark.system
@both_links
def test_relay_is_found_by_its_port_or_bluetooth_address(rig, connect, kind):
    trigger = connect(kind, rig.address.lower() if kind == "ble" else rig.port).wait_until_ready()
    assert trigger.statuses[-1].identity == rig.name


@pytest.mark.system
@pytest.mark.parametrize(
    ("write_properties", "expected_response"),
    [(radio.WRITE | radio.WRITE_WITHOUT_RESPONSE, False), (radio.WRITE, True)],
    ids=["current firmware", "firmware 0.1.0"],
)
def test_writes_wait_for_a_response_only_if_the_firmware_requires_it(
    make_rig, key_directory, connect, monkeypatch, write_properties, expected_response
):
    response_flags, write_characteristic = set(), BleakClient.write_gatt_char

    async def record_write(client, characteristic, frame, response):
        response_flags.add(response)
        await write_characteristic(client, characteristic, frame, response)

    monkeypatch.setattr(BleakClient, "write_gatt_char", record_write)
    make_rig(write_properties=write_properties).pair(key_directory)
    assert connect("ble").arm().request_pulse().outcome == "delivered"
    assert response_flags == {expected_response}


@pytest.mark.system
def test_relay_is_discovered_by_its_truncated_gatt_name(make_rig, key_directory, connect):
    rig = make_rig(local_name_length=20)
    rig.pair(key_directory)
    assert connect("ble").wait_until_ready().statuses[-1].identity == rig.name


@pytest.mark.system
def test_nothing_is_sent_before_enable_or_after_halt(rig, connect):
    trigger = connect("serial").wait_until_ready()
    assert trigger.request_pulse().outcome == "withheld"
    trigger.arm().relay.halt()
    assert trigger.request_pulse().outcome == "withheld"
    trigger.arm().close()
    assert trigger.request_pulse().outcome == "withheld"
    assert get_pulse_frames(rig) == []


@pytest.mark.system
@pytest.mark.parametrize(
    "options", [{"ahead_s": -0.001}, {"length_s": 66.0}, {"length_s": float("nan")}]
)
def test_expired_or_overlong_order_is_never_sent(rig, connect, options):
    assert connect("serial").arm().request_pulse(**options).outcome == "withheld"
    assert get_pulse_frames(rig) == []


@pytest.mark.system
@both_links
@pytest.mark.parametrize("end", ["halt", "close"])
def test_halt_and_close_end_a_pulse_early(rig, connect, kind, end):
    trigger = connect(kind).arm()
    trigger.request_pulse()
    getattr(trigger.relay, end)()
    assert wait_until(lambda: rig.board.get_edge_times("pin", high=False))[0] < rig.pulses[0] + 0.99


@pytest.mark.system
def test_refusal_comes_with_its_reason(rig, connect):
    trigger = connect("serial").arm()
    first, second = trigger.send_order(), trigger.send_order()
    assert trigger.wait_for_answer(first).outcome == "delivered"
    assert trigger.wait_for_answer(second).outcome == "withheld"
    assert "1.2 s" in trigger.wait_for_answer(second).reason


@pytest.mark.system
@both_links
def test_order_delayed_past_its_deadline_gives_no_edge(rig, connect, kind):
    trigger = connect(kind).arm()
    rig.to_relay.delay_s = 0.11
    assert trigger.request_pulse(ahead_s=0.1).outcome != "delivered"
    time.sleep(0.2)
    assert rig.edges == []


@pytest.mark.system
@both_links
@pytest.mark.parametrize("direction", ["to_relay", "to_host"])
@pytest.mark.parametrize("fault", ["drop", "corrupt"])
def test_unacknowledged_order_is_unconfirmed_and_never_resent(rig, connect, kind, direction, fault):
    trigger = connect(kind).arm()
    setattr(getattr(rig, direction), fault, 1.0)
    assert trigger.request_pulse().outcome == "unconfirmed"
    wait_until(lambda: not trigger.statuses[-1].ready)
    rig.restore_links()
    trigger.arm()
    time.sleep(0.2)
    assert len(get_pulse_frames(rig)) == len(trigger.answers) == 1
    assert len(rig.pulses) == (direction == "to_host")


@pytest.mark.system
@both_links
@pytest.mark.parametrize("fault", ["cut_links", "reset", "hang"])
def test_lost_relay_is_reported_and_reconnects_disarmed(rig, connect, kind, fault):
    trigger = connect(kind).arm()
    assert trigger.get_reason_after_fault(getattr(rig, fault))
    rig.restore_links()
    wait_until(lambda: not rig.board.hung)
    assert trigger.wait_until_ready().request_pulse().outcome == "withheld"
    if fault == "cut_links":
        assert trigger.arm().request_pulse().outcome == "delivered"
    else:
        assert "after it starts" in trigger.arm().request_pulse().reason


@pytest.mark.system
@both_links
def test_relay_disarms_when_the_trigger_stops_its_heartbeat(rig, connect, kind):
    trigger = connect(kind).arm()
    assert "heartbeat" in trigger.get_reason_after_fault(lambda: setattr(trigger, "alive", False))
    trigger.alive = True
    assert trigger.wait_until_ready().request_pulse().outcome == "withheld"
    assert trigger.arm().request_pulse().outcome == "delivered"


@pytest.mark.system
@both_links
def test_stop_button_holds_until_released_at_the_relay(rig, connect, kind):
    trigger = connect(kind).arm()
    assert "stop button" in trigger.get_reason_after_fault(rig.press_stop)
    trigger.relay.enable()
    assert "stop button" in trigger.request_pulse().reason
    rig.release_stop()
    assert trigger.wait_until_ready().request_pulse().outcome == "withheld"
    assert trigger.arm().request_pulse().outcome == "delivered"


@pytest.mark.system
def test_second_program_cannot_take_an_armed_relay(rig, connect):
    first = connect("ble").arm()
    second = connect("serial")
    wait_until(lambda: "Another program" in second.statuses[-1].reason)
    second.relay.enable()
    assert second.request_pulse().outcome == "withheld"
    assert first.request_pulse().outcome == "delivered"


@pytest.mark.system
def test_second_program_cannot_open_the_port(rig, connect):
    connect("serial").wait_until_ready()
    second = connect("serial")
    wait_until(lambda: "no other program" in second.statuses[-1].reason)


@pytest.mark.system
@pytest.mark.parametrize(("kind", "channel"), [("ble", RADIO), ("serial", USB)])
def test_replayed_answers_do_not_hide_a_lost_relay(rig, connect, monkeypatch, kind, channel):
    trigger = connect(kind).wait_until_ready()
    sent_frames = []
    deliver = rig.board._deliver
    monkeypatch.setattr(
        rig.board, "_deliver", lambda *sent: (sent_frames.append(sent), deliver(*sent))
    )
    _, answer = wait_until(lambda: sent_frames)[0]
    initial_count = len(trigger.statuses)
    rig.to_relay.drop = 1.0
    wait_until(
        lambda: rig.send_to_host(channel, answer) or trigger.statuses[initial_count:], timeout_s=5
    )
    assert "stopped answering" in trigger.statuses[initial_count].reason


@pytest.mark.system
@both_links
def test_computer_whose_key_was_replaced_is_told_to_pair(rig, connect, tmp_path, kind):
    rig.pair(tmp_path / "elsewhere")
    trigger = connect(kind)
    wait_until(lambda: "relay pair" in trigger.statuses[-1].reason)
    assert not any(status.ready for status in trigger.statuses)


@pytest.mark.system
@both_links
def test_every_order_gets_one_correct_answer_on_a_lossy_link(
    make_rig, key_directory, connect, kind
):
    # A slow clock that wraps during the test.
    rig = make_rig(seed=3, clock_rate=0.97, clock_start_us=2**32 - 15_500_000)
    rig.pair(key_directory)
    trigger = connect(kind).wait_until_ready()
    for faults in (rig.to_relay, rig.to_host):
        faults.drop = faults.corrupt = 0.08
    orders = []
    while len(orders) < 60 or len(rig.pulses) < 2:
        assert len(orders) < 1000
        rig.to_relay.delay_s, rig.to_host.delay_s = len(orders) % 7 * 0.015, len(orders) % 3 * 0.01
        trigger.relay.enable()
        orders.append(trigger.send_order(ahead_s=0.1))
        time.sleep(0.05)
    trigger.close()
    assert sorted(answer.id for answer in trigger.answers) == sorted(order.id for order in orders)
    unmatched_edges = rig.pulses
    for order in orders:
        if trigger.wait_for_answer(order).outcome == "delivered":
            matching_edges = [
                edge_time
                for edge_time in unmatched_edges
                if order.deadline - 0.1 <= edge_time <= order.deadline
            ]
            unmatched_edges.remove(matching_edges[0])
    unconfirmed = [
        order for order in orders if trigger.wait_for_answer(order).outcome == "unconfirmed"
    ]
    for edge_time in unmatched_edges:
        assert any(order.deadline - 0.1 <= edge_time <= order.deadline for order in unconfirmed)


@pytest.mark.system
def test_published_relay_gets_one_byte_and_none_for_a_sham(make_rig, connect):
    rig = make_rig(published=True)
    trigger = connect("published", rig.address).wait_until_ready()
    assert trigger.request_pulse().outcome == "withheld"
    sham = trigger.arm().request_pulse(sham=True)
    assert trigger.request_pulse(ahead_s=-0.001).outcome == "withheld"
    assert rig.received == []
    real = trigger.request_pulse()
    assert (real.outcome, real.reason) == (sham.outcome, sham.reason)
    assert real.outcome == "unconfirmed"
    assert wait_until(lambda: rig.received) == [b"a"]
    assert trigger.get_reason_after_fault(rig.cut_links)
    rig.restore_links()
    assert trigger.wait_until_ready().request_pulse().outcome == "withheld"


def test_published_relay_requires_an_address(key_directory):
    with pytest.raises(StimloopError, match="address"):
        open_relay("published", None, key_directory, print)


def test_serial_frames_never_contain_the_byte_that_fires_other_relays():
    assert b"a" not in usb.encode_line(bytes(range(256)))


def test_bleak_is_loaded_only_for_bluetooth():
    check = "import sys, stimloop_trigger.relay.factory; sys.exit('bleak' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
