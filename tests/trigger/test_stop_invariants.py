"""S7's races, and the time limit. test_mutations.py checks that no marked line escapes them."""

import pytest

from stimloop_core.state.journal import ENTRY
from stimloop_core.station.commands import ARM_CANCELLED_REASON, FALL_REASON, HostTime, Stop
from stimloop_core.wire.events import Refusal
from stimloop_core.wire.messages import Fall
from tests.trigger.trigger_harness import TriggerHarness, create_armed_harness


def read_host_time(harness, boot=None):
    harness.wait(0.1)
    return HostTime(boot=boot or harness.now.boot, monotonic=harness.now.monotonic)


def test_s7_stop_still_unread_on_the_port_withholds(sqlite):
    harness = create_armed_harness(sqlite)
    harness.wait_for_stops = lambda deadline: bool(harness.begin_direct_stop())
    assert harness.perform_step().refusal is Refusal.DISARMED
    assert not harness.orders


def test_s7_pulse_is_withheld_if_the_port_cannot_be_drained_in_time(sqlite):
    harness = create_armed_harness(sqlite)
    harness.wait_for_stops = lambda deadline: False
    assert harness.perform_step().refusal is Refusal.TOO_LATE
    assert not harness.orders


def test_s7_waiting_for_the_port_does_not_extend_the_order(sqlite):
    harness = create_armed_harness(sqlite)
    harness.wait_for_stops = lambda deadline: harness.advance_clock(0.2) or True
    assert harness.perform_step().stimulation == "withheld"
    assert not harness.edges


def test_s11_fall_disarms_and_is_journalled_even_while_disarmed(sqlite):
    harness = create_armed_harness(sqlite)
    header = harness.setup.build_header()
    harness.feed_messages(Fall(**header | {"session": "earlier"}, t=1))
    assert harness.arming.armed
    harness.feed_messages(Fall(**header, t=2), Fall(**header, t=9))
    changes = [ENTRY.validate_json(entry) for _, entry in sqlite.read_journal(1000)]
    assert [(c.armed, c.why, c.fall_at) for c in changes[-2:]] == [
        (False, FALL_REASON, 2),
        (False, FALL_REASON, 9),
    ]
    assert harness.perform_step().refusal is Refusal.DISARMED
    assert not harness.orders


def send_fast_stop(harness, _issued_at):
    harness.feed_messages(harness.begin_direct_stop())


def send_direct_stop(harness, issued_at):
    harness.feed_messages(Stop(id="direct", by="test", issued_at=issued_at))


def store_stop(harness, issued_at):
    harness.store_stop(issued_at=issued_at)


def store_stop_and_restart(harness, issued_at):
    store_stop(harness, issued_at)
    harness.restart()


STOP_PATHS = [send_direct_stop, store_stop, store_stop_and_restart]


@pytest.mark.parametrize(
    ("send_stop", "boot"),
    [(send_fast_stop, None), *((path, boot) for path in STOP_PATHS for boot in (None, "remote"))],
)
def test_s7_arm_issued_before_a_stop_is_refused_even_with_a_new_ticket(sqlite, send_stop, boot):
    harness = TriggerHarness(sqlite)
    arm_issued_at = read_host_time(harness, boot)
    send_stop(harness, read_host_time(harness, boot))
    arming = harness.arm(issued_at=arm_issued_at)
    assert (arming.armed, arming.why) == (False, ARM_CANCELLED_REASON)
    assert harness.perform_step().refusal is Refusal.DISARMED
    assert harness.arm(issued_at=read_host_time(harness, boot)).armed


@pytest.mark.parametrize("send_stop", STOP_PATHS)
def test_arm_issued_after_a_stop_is_accepted_however_late_the_stop_arrived(sqlite, send_stop):
    harness = TriggerHarness(sqlite)
    stop_issued_at, arm_issued_at = read_host_time(harness), read_host_time(harness)
    harness.wait(0.5)
    send_stop(harness, stop_issued_at)
    assert harness.arm(issued_at=arm_issued_at).armed


def test_stop_with_a_future_timestamp_does_not_block_arming(sqlite):
    harness = TriggerHarness(sqlite)
    send_direct_stop(harness, HostTime(boot=harness.now.boot, monotonic=1e12))
    assert harness.arm(issued_at=read_host_time(harness)).armed


def test_s1_time_limit_disarms_without_the_launcher(sqlite):
    harness = TriggerHarness(sqlite)
    harness.change_setup(expires_at=harness.now.monotonic + 3)
    assert harness.arm().armed
    assert harness.perform_step(after_s=2).stimulation == "delivered"
    assert harness.perform_step(after_s=2).refusal is Refusal.DISARMED
    assert (harness.arm().armed, harness.arming.why) == (False, "The session has ended.")


def test_s1_no_order_outlives_the_time_limit(sqlite):
    harness = TriggerHarness(sqlite)
    harness.change_setup(expires_at=harness.now.monotonic + 2.01)
    harness.arm()
    harness.on_order = lambda order: harness.advance_clock(0.02)
    assert harness.perform_step(after_s=2).stimulation == "withheld"
    assert not harness.edges


def test_s7_the_store_is_polled_fast_while_armed_and_slowly_when_idle(sqlite):
    harness = TriggerHarness(sqlite)
    assert harness.trigger.needs_fast_poll
    harness.wait(5)
    assert not harness.trigger.needs_fast_poll
    assert harness.arm().armed
    assert harness.trigger.needs_fast_poll
    harness.store_stop()
    harness.poll()
    assert not harness.trigger.needs_fast_poll
    assert not harness.trigger.needs_landmarks
    harness.send("check")
    harness.poll()
    assert harness.trigger.needs_fast_poll
    assert harness.trigger.needs_landmarks
