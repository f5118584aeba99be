"""S8 and S9 in the C++ core, on a simulated clock."""

import random
from itertools import pairwise

import pytest

from harness.relay.firmware import RADIO, STARTUP_LOCKOUT_S, USB, Board
from stimloop_trigger.relay import protocol, usb
from stimloop_trigger.relay.protocol import Outcome, Session, State
from stimloop_trigger.relay.relay_clock import RelayClock

pytestmark = pytest.mark.system

KEY = bytes(range(16))
OTHER_KEY = bytes(range(1, 17))
WRAP_PERIOD_S = 2**32 / 1e6


class CoreHarness:
    """A simulated board, and a host on each channel that the test drives frame by frame."""

    def __init__(self, paired=True, **clock):
        self.now = 0.0
        self._sent = []
        self.board = Board(lambda: self.now, lambda _, data: self._sent.append(data), **clock)
        self.board.skip_startup_lockout()
        self.sessions, self.arming_ids = {}, {}
        if paired:
            self.send_frame(protocol.encode_set_key(KEY), USB)

    def send_frame(self, frame, channel=RADIO):
        """Send `frame` and return the reply, or None."""
        self._sent.clear()
        self.board.receive(channel, usb.encode_line(frame) if channel == USB else frame)
        if not self._sent:
            return None
        (reply,) = self._sent
        return usb.LineReader().feed(reply)[0] if channel == USB else reply

    def send_command(self, frame, channel=RADIO):
        reply = self.send_frame(frame, channel)
        return reply and self.sessions[channel].decode_answer(reply)

    def open_session(self, channel=RADIO, key=KEY, hello=None):
        self.hello = hello or protocol.encode_hello()
        self.sessions[channel] = Session(key, self.hello, self.send_frame(self.hello, channel))
        self.arming_ids[channel] = 0
        return self

    def arm(self, channel=RADIO):
        self.arming_ids[channel] += 1
        self.poll(channel)
        return self

    def poll(self, channel=RADIO, heartbeat=True):
        return self.send_command(
            self.sessions[channel].encode_poll(self.arming_ids[channel], heartbeat), channel
        )

    def encode_order(self, channel=RADIO, ahead_us=100_000, length_ms=1000, sham=False):
        deadline_us = (self.board._read_clock_us() + ahead_us) % 2**32
        return self.sessions[channel].encode_pulse(deadline_us, length_ms, sham)

    def request_pulse(self, channel=RADIO, **options):
        answer = self.send_command(self.encode_order(channel, **options), channel)
        return answer and answer.outcome

    def advance_time(self, seconds, polling=True, heartbeat=True):
        end = self.now + seconds
        while self.now < end:
            self.now = min(end, self.now + 0.05)
            self.board.run()
            for channel in self.sessions if polling else ():
                self.poll(channel, heartbeat)

    def press_button(self, button):
        setattr(self.board, button, True)
        self.board.run()
        setattr(self.board, button, False)


@pytest.fixture
def harness():
    return CoreHarness().open_session().arm()


@pytest.fixture
def pulsing_harness(harness):
    assert harness.request_pulse() is Outcome.DELIVERED
    assert harness.board.is_high("pin")
    return harness


@pytest.mark.parametrize("channel", [USB, RADIO])
def test_pulse_is_acknowledged_with_the_time_of_its_edge(channel):
    harness = CoreHarness().open_session(channel).arm(channel)
    harness.advance_time(0.25)
    answer = harness.send_command(harness.encode_order(channel, length_ms=400), channel)
    assert (answer.outcome, answer.clock_us) == (Outcome.DELIVERED, harness.board._read_clock_us())
    harness.advance_time(1)
    for line in ("pin", "led"):
        assert harness.board.get_edge_times(line, high=True) == [0.25]
        assert harness.board.get_edge_times(line, high=False) == [pytest.approx(0.65)]


@pytest.mark.parametrize("length_ms", [0, 1001, 65535])
def test_length_out_of_bounds_is_refused(harness, length_ms):
    assert harness.request_pulse(length_ms=length_ms) is Outcome.BAD_LENGTH
    assert harness.board.edges == []


@pytest.mark.parametrize(
    ("ahead_us", "outcome"),
    [
        (-(10**9), Outcome.LATE),
        (0, Outcome.LATE),
        (1, Outcome.DELIVERED),
        (250_000, Outcome.DELIVERED),
        (250_001, Outcome.BAD_DEADLINE),
    ],
)
@pytest.mark.parametrize("clock_us", [20_000_000, 2**31 - 1, 2**32 - 1, 0])
def test_deadline_is_enforced_at_any_clock_value(clock_us, ahead_us, outcome):
    harness = CoreHarness(clock_start_us=clock_us - 13_201_000).open_session().arm()
    assert harness.board._read_clock_us() == clock_us
    assert harness.request_pulse(ahead_us=ahead_us) is outcome
    assert len(harness.board.pulses) == (outcome is Outcome.DELIVERED)


def test_minimum_gap_is_enforced_across_a_reconnection_and_a_change_of_link(harness):
    harness.advance_time(60)
    assert harness.request_pulse() is Outcome.DELIVERED
    harness.board.on_link_lost(RADIO)
    harness.open_session(USB).arm(USB).advance_time(1.199)
    assert harness.request_pulse(USB) is Outcome.TOO_SOON
    harness.advance_time(0.0011)
    assert harness.request_pulse(USB) is Outcome.DELIVERED


def test_forty_first_pulse_in_a_minute_is_refused(harness):
    harness.advance_time(60)
    outcomes = []
    for _ in range(41):
        outcomes.append(harness.request_pulse())
        harness.advance_time(1.21)
    assert outcomes == [Outcome.DELIVERED] * 40 + [Outcome.TOO_MANY]


def test_pulses_are_refused_during_the_lockout_after_a_reset(harness):
    harness.board.reset()
    assert harness.open_session().arm().request_pulse() is Outcome.STARTING
    harness.advance_time(STARTUP_LOCKOUT_S - 0.001)
    assert harness.request_pulse() is Outcome.STARTING
    harness.advance_time(0.002)
    assert harness.request_pulse() is Outcome.DELIVERED


@pytest.mark.parametrize("seed", range(4))
def test_no_flood_reset_or_wraparound_bypasses_the_rate_limits(seed):
    generator = random.Random(seed)
    harness = (
        CoreHarness(clock_start_us=2**32 - generator.randrange(20_000_000, 60_000_000))
        .open_session()
        .arm()
    )
    while harness.now < 500:
        harness.advance_time(generator.uniform(0, 0.1))
        if harness.request_pulse() is Outcome.DELIVERED and generator.random() < 0.1:
            generator.choice([harness.board.reset, lambda: harness.board.on_link_lost(RADIO)])()
            harness.open_session().arm()
    pulses = harness.board.pulses
    assert len(pulses) > 100
    assert min(b - a for a, b in pairwise(pulses)) > 1.2 - 1e-5
    assert min(b - a for a, b in zip(pulses, pulses[40:], strict=False)) > 60 - 1e-5


def test_pulse_is_not_refused_after_the_clock_wraps(pulsing_harness):
    pulsing_harness.advance_time(WRAP_PERIOD_S + 0.1, polling=False)
    assert pulsing_harness.open_session().arm().request_pulse() is Outcome.DELIVERED


def test_relay_starts_disabled():
    harness = CoreHarness().open_session()
    assert harness.request_pulse() is Outcome.DISABLED
    assert harness.board.edges == []


def test_halt_lowers_the_pin_and_disables(pulsing_harness):
    assert (
        pulsing_harness.send_command(pulsing_harness.sessions[RADIO].encode_poll(0, True)).state
        is State.DISABLED
    )
    assert not pulsing_harness.board.is_high("pin")


def test_missed_heartbeats_lower_the_pin_and_only_a_new_arming_enables(pulsing_harness):
    pulsing_harness.advance_time(0.49, heartbeat=False)
    assert pulsing_harness.board.is_high("pin")
    pulsing_harness.advance_time(0.02, heartbeat=False)
    assert not pulsing_harness.board.is_high("pin")
    pulsing_harness.advance_time(2)
    assert pulsing_harness.request_pulse() is Outcome.DISABLED
    assert pulsing_harness.arm().request_pulse() is Outcome.DELIVERED


def test_heartbeat_queued_during_a_stall_does_not_prevent_the_timeout(harness):
    harness.now += 0.6
    assert harness.poll().state is State.DISABLED


def test_lost_link_lowers_the_pin_and_ends_the_session(pulsing_harness):
    pulsing_harness.board.on_link_lost(USB)
    assert pulsing_harness.board.is_high("pin")
    pulsing_harness.board.on_link_lost(RADIO)
    assert not pulsing_harness.board.is_high("pin")
    assert pulsing_harness.poll() is None


def test_timer_ends_the_pulse_of_a_hung_core_and_the_watchdog_resets_it(harness):
    harness.request_pulse(length_ms=200)
    harness.board.run()
    harness.board.hung = True
    harness.advance_time(0.45)
    assert harness.board.get_edge_times("pin", high=False) == [pytest.approx(0.2)]
    assert harness.board.reset_count == 0
    harness.advance_time(0.1)
    assert harness.board.reset_count == 1
    assert harness.poll() is None


def test_core_ends_the_pulse_if_the_timer_fails(harness):
    harness.board.timer_broken = True
    harness.request_pulse()
    harness.advance_time(1.001)
    assert not harness.board.is_high("pin")


def test_stop_button_lowers_the_pin_and_latches(pulsing_harness):
    pulsing_harness.press_button("stop_down")
    assert not pulsing_harness.board.is_high("pin")
    pulsing_harness.advance_time(2)
    assert pulsing_harness.open_session().arm().request_pulse() is Outcome.DISABLED
    assert pulsing_harness.poll().state is State.STOPPED


def test_stop_persists_across_a_reset_and_a_new_key(harness):
    harness.press_button("stop_down")
    harness.send_frame(protocol.encode_set_key(KEY), USB)
    harness.board.reset()
    assert harness.open_session().poll().state is State.STOPPED
    harness.press_button("release_down")
    harness.board.reset()
    assert harness.open_session().poll().state is State.DISABLED


def test_stop_cannot_be_released_while_it_is_down(harness):
    harness.board.stop_down = True
    harness.press_button("release_down")
    harness.board.stop_down = False
    assert harness.poll().state is State.STOPPED


def test_arming_made_while_stopped_does_not_survive_the_release(harness):
    harness.press_button("stop_down")
    harness.arm().press_button("release_down")
    assert harness.poll().state is State.DISABLED
    assert harness.arm().request_pulse() is Outcome.DELIVERED


def test_sham_lights_the_led_counts_as_a_pulse_and_leaves_the_pin_low(harness):
    assert harness.request_pulse(sham=True) is Outcome.DELIVERED
    assert harness.request_pulse() is Outcome.TOO_SOON
    harness.advance_time(2)
    assert harness.board.edges == [(0, "led", True), (1, "led", False)]


def test_sham_and_paired_frames_differ_only_in_their_tags():
    captured = []
    for sham in (False, True):
        harness = CoreHarness().open_session().arm()
        order = harness.encode_order(sham=sham)
        captured.append((order[:12], harness.send_frame(order)[:12]))
    assert captured[0] == captured[1]


def test_host_with_the_wrong_key_cannot_arm_or_fire():
    harness = CoreHarness().open_session(key=OTHER_KEY).arm()
    assert harness.request_pulse() is None
    assert not harness.board.is_authenticated(RADIO)
    assert harness.board.edges == []


@pytest.mark.parametrize("key", [b"\xff" * 16, bytes(16)])
def test_unpaired_relay_authenticates_no_key(key):
    harness = CoreHarness(paired=False).open_session(key=key).arm()
    assert harness.request_pulse() is None


@pytest.mark.parametrize("sham", [False, True])
def test_order_with_any_bit_changed_is_ignored(harness, sham):
    order = harness.encode_order(sham=sham)
    for bit in range(160):
        assert harness.send_frame((int.from_bytes(order) ^ 1 << bit).to_bytes(20)) is None
    assert harness.board.edges == []
    assert harness.send_command(order).outcome is Outcome.DELIVERED


def test_order_of_another_size_is_ignored(harness):
    order = harness.encode_order()
    for frame in (b"", order[:-1], order + b"\0"):
        assert harness.send_frame(frame) is harness.send_frame(frame, USB) is None
    assert harness.board.edges == []


def test_byte_of_the_published_relay_does_nothing(harness):
    for channel in (USB, RADIO):
        for data in (b"a", b"a\n", b"a" * 20, b"a" * 40 + b"\n"):
            harness.board.receive(channel, data)
    assert harness.board.edges == []


def test_refused_order_cannot_be_replayed_once_it_would_pass():
    harness = CoreHarness().open_session()
    order = harness.encode_order()
    assert harness.send_command(order).outcome is Outcome.DISABLED
    assert harness.send_frame(order) is None
    assert harness.arm().send_frame(order) is None
    assert harness.board.edges == []


@pytest.mark.parametrize("between", ["nothing", "link lost", "reset"])
def test_recorded_session_cannot_be_replayed(between):
    harness = CoreHarness()
    harness.board.reset()
    harness.board.skip_startup_lockout()
    harness.open_session()
    recorded = [harness.sessions[RADIO].encode_poll(1, True), harness.encode_order()]
    if between == "link lost":
        harness.board.on_link_lost(RADIO)
    if between == "reset":
        harness.board.reset()
        harness.board.skip_startup_lockout()
    harness.send_frame(harness.hello)
    assert [harness.send_frame(frame) for frame in recorded] == [None, None]


def test_order_delayed_by_one_wrap_period_is_ignored():
    harness = CoreHarness().open_session()
    delayed_frames = [harness.sessions[RADIO].encode_poll(1, True), harness.encode_order()]
    harness.advance_time(WRAP_PERIOD_S, polling=False)
    assert [harness.send_frame(frame) for frame in delayed_frames] == [None, None]


def test_reflected_answer_is_not_a_command(harness):
    answer = harness.send_frame(harness.sessions[RADIO].encode_poll(1, True))
    session = harness.sessions[RADIO]
    payload = answer[:1] + (session.counter + 1).to_bytes(4, "little") + answer[5:12]
    assert harness.send_frame(answer) is None
    assert harness.send_frame(payload + session._compute_tag(payload, sham=False)) is None


def test_host_accepts_only_answers_that_the_relay_signed(harness):
    session = harness.sessions[RADIO]
    command = session.encode_poll(1, True)
    answer = harness.send_frame(command)
    assert session.decode_answer(answer).state is State.ENABLED
    flipped = [(int.from_bytes(answer) ^ 1 << bit).to_bytes(20) for bit in range(160)]
    for frame in (command, b"", answer[:-1], answer + b"\0", *flipped):
        assert session.decode_answer(frame) is None


def test_key_cannot_be_set_by_radio():
    harness = CoreHarness()
    harness.send_frame(protocol.encode_set_key(OTHER_KEY), RADIO)
    assert harness.open_session(key=OTHER_KEY).poll() is None
    assert harness.open_session().poll()


def test_damaged_command_does_not_become_the_key():
    harness = CoreHarness().open_session(USB)
    harness.send_frame(b"\x02" + harness.sessions[USB].encode_poll(0, True)[1:], USB)
    assert harness.open_session().poll()


def test_key_cannot_be_changed_while_armed(harness):
    harness.send_frame(protocol.encode_set_key(OTHER_KEY), USB)
    assert harness.request_pulse() is Outcome.DELIVERED


def test_new_key_ends_the_old_sessions_and_persists_across_a_reset():
    harness = CoreHarness().open_session()
    harness.send_frame(protocol.encode_set_key(OTHER_KEY), USB)
    assert harness.poll() is None
    harness.board.reset()
    assert harness.open_session().poll() is None
    assert harness.open_session(key=OTHER_KEY).poll()


def test_other_link_can_neither_take_nor_disturb_an_armed_relay():
    harness = CoreHarness().open_session(USB).arm(USB).open_session(RADIO)
    assert harness.poll(RADIO).state is State.BUSY
    assert harness.arm(RADIO).request_pulse(RADIO) is Outcome.DISABLED
    assert harness.request_pulse(USB) is Outcome.DELIVERED


@pytest.mark.parametrize("clock_rate", [0.901, 0.98, 1.0, 1.1])
def test_no_delay_or_drift_puts_an_edge_past_the_hosts_deadline(clock_rate):
    generator = random.Random(1)
    harness = (
        CoreHarness(clock_rate=clock_rate, clock_start_us=2**32 - 100_000_000).open_session().arm()
    )
    clock = RelayClock(harness.poll().clock_us, harness.now)
    outcomes = []
    for _ in range(400):
        harness.advance_time(1.7)
        for _ in range(3):
            answer = harness.poll()
            harness.now += generator.choice([0, 0.03]) * generator.random()
            clock.add_reading(answer.clock_us, harness.now)
        harness.now += generator.uniform(0, 0.2)
        deadline = harness.now + 0.1
        order = harness.sessions[RADIO].encode_pulse(
            clock.to_relay_deadline_us(deadline), 100, False
        )
        harness.now += generator.uniform(0, 0.12)
        outcomes.append(harness.send_command(order).outcome)
        assert outcomes[-1] is Outcome.LATE or harness.board.pulses[-1] <= deadline
    assert outcomes.count(Outcome.DELIVERED) > 100 < 2 * outcomes.count(Outcome.LATE)
