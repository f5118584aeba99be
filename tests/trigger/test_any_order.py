"""No order of verdicts, faults and operator actions breaks an invariant.

Each order is judged as it reaches the relay, by books that the test keeps for itself.
"""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from stimloop_core.wire.messages import Timing, Tracking
from stimloop_trigger.relay.interface import RelayStatus
from tests.trigger.hand_check_simulation import run_hand_check
from tests.trigger.trigger_harness import SimulatedCrash, TriggerHarness
from tests.trigger.wearable_harness import build_ear_check, create_wearable_harness

DOSE = {"min_interval_s": 1.5, "per_minute": 3, "per_session": 4, "per_day": 6}
GAPS_S = st.sampled_from([0.05, 0.5, 1.3, 1.6, 2.5, 21])


class Station(RuleBasedStateMachine):
    def __init__(self, store, totals):
        super().__init__()
        self.totals = totals
        if left := store.read_journal(100_000):
            store.trim_journal(left[-1][0])
        self.harness = harness = self.set_up(store)
        harness.on_order = self.check_order
        self.allowed, self.crashing = False, False
        self.sent, self.pulsed = [], []
        self.arm()

    def set_up(self, store):
        harness = TriggerHarness(store)
        harness.set_prescription(dose=DOSE)
        return harness

    def check_order(self, order):
        harness, verdict = self.harness, self.current
        if harness.now.monotonic <= order.deadline:
            now = harness.t  # Source time is true time here, through every clock step and reboot.
            assert self.allowed, "S1, S7"
            assert verdict.success
            assert (verdict.epoch, verdict.person) == (harness.setup.epoch, self.armed_for), "S1"
            session = [v for _, v in self.pulsed if v.session == verdict.session]
            assert not any(v.start < verdict.end and verdict.start < v.end for v in session), "S2"
            assert now - verdict.end + 0.74 <= 2.001, "S3"
            ages = [now - at for at, _ in self.pulsed]
            assert min(ages, default=9) >= 1.499, "S4"
            assert sum(age < 59.99 for age in ages) < DOSE["per_minute"], "S4"
            assert len(session) < DOSE["per_session"], "S4"
            assert len(ages) < DOSE["per_day"], "S4"
            assert (order.id, "unconfirmed") in [
                (e.id, e.stimulation) for e in harness.read_journalled_events()
            ]
            self.pulsed.append((now, verdict))
            self.totals.append(order)
        if self.crashing:
            raise SimulatedCrash

    def deliver(self, verdict):
        self.current = verdict
        self.sent.append(verdict)
        self.harness.feed_messages(verdict)

    @rule()
    def arm(self):
        self.harness.store_proxy.is_disconnected = False
        self.harness.send_sample()
        if self.harness.arm().armed and not self.allowed:
            self.allowed, self.armed_for = True, self.harness.person

    @rule(
        gap_s=GAPS_S,
        age_s=st.sampled_from([0, 0, 0, 1.1, 1.3]),
        good=st.integers(0, 5),
        rearm=st.booleans(),
    )
    def perform_step(self, gap_s, age_s, good, rearm):
        if rearm:
            self.arm()
        self.harness.wait(gap_s)
        self.deliver(self.harness.build_verdict(age_s, success=good < 5))

    @rule(count=st.integers(2, 5), gap_s=GAPS_S)
    def many_steps(self, count, gap_s):
        for _ in range(count):
            self.perform_step(gap_s, 0, 0, rearm=False)

    @precondition(lambda self: self.sent)
    @rule(back=st.integers(1, 3), gap_s=GAPS_S, stretched=st.booleans())
    def duplicate(self, back, gap_s, stretched):
        harness, old = self.harness, self.sent[-min(back, len(self.sent))]
        harness.wait(gap_s)
        if stretched:  # A doubled stage that cut the same movement longer.
            fresh = {
                "end": harness.t,
                "decided": harness.t,
                "timing": Timing(captured=harness.now.monotonic),
            }
            old = old.model_copy(update=fresh | {"start": old.start + 0.01})
        self.deliver(old)

    @rule(when=st.sampled_from(["before_commit", "after_commit", "order"]), what=st.data())
    def inject_fault_during_step(self, when, what):
        harness = self.harness
        self.arm()
        harness.wait(2)
        stops = []

        def inject_fault():
            kind = what.draw(st.sampled_from(["crash", "cut", "stall", "stop", "direct stop"]))
            if kind == "crash":
                raise SimulatedCrash
            if kind == "stall":
                return harness.advance_clock(what.draw(GAPS_S))
            self.allowed = False
            if kind == "cut":
                harness.store_proxy.is_disconnected = True
            elif kind == "stop":
                harness.store_stop()
            else:
                stops.append(harness.begin_direct_stop())
            return None

        self.crashing = when == "order"
        if not self.crashing:
            setattr(harness.store_proxy, when, inject_fault)
        try:
            self.deliver(harness.build_verdict())
        except SimulatedCrash:
            self.restart()
        self.crashing, harness.store_proxy.before_commit, harness.store_proxy.after_commit = (
            False,
            None,
            None,
        )
        harness.feed_messages(*stops)

    @rule()
    def restart(self):
        self.allowed = False
        self.harness.restart()

    @rule(date_error_s=st.sampled_from([0, -1e9, 1e6]))
    def reboot(self, date_error_s):
        self.allowed = False
        self.harness.reboot(30, date_error_s)
        self.sent.clear()  # The broker and its clients went down with the host.

    @rule(seconds=st.sampled_from([-1e5, -2, 2, 1e5]))
    def shift_date(self, seconds):
        self.harness.now = self.harness.now._replace(wall=self.harness.now.wall + seconds)

    @rule(direct=st.booleans())
    def stop(self, direct):
        self.allowed = False
        if direct:
            self.harness.feed_messages(self.harness.begin_direct_stop())
        else:
            self.harness.store_stop()

    @rule()
    def poll(self):
        self.harness.poll()

    @rule(new_session=st.booleans())
    def change_setup(self, new_session):
        self.allowed = False
        session = f"n{self.harness.setup.epoch}" if new_session else self.harness.setup.session
        self.harness.change_setup(session=session)

    @rule(fault=st.sampled_from(["store", "relay", "camera", "person"]))
    def inject_loss(self, fault):
        harness, self.allowed = self.harness, False
        if fault == "store":
            harness.store_proxy.is_disconnected = True
            harness.poll()
        elif fault == "relay":
            harness.feed_messages(
                RelayStatus(False, "virtual", "Lost."), RelayStatus(True, "virtual")
            )
        elif fault == "camera":
            harness.advance_clock(1.2)
        else:
            harness.person += 1
            harness.send_sample()


class RemoteSensorStation(Station):
    """A publishing device on a real relay, which it may drive only since a live check."""

    def set_up(self, store):
        harness = create_wearable_harness(store, "device", dose=DOSE)
        self.checked = run_hand_check(harness, takes_s=0.2, frame_s=0.3).outcome == "passed"
        return harness

    def check_order(self, order):
        assert self.checked or self.harness.now.monotonic > order.deadline, "S6"
        super().check_order(order)

    @initialize()
    def start_valid_session(self):
        self.perform_step(2.5, 0, 0, rearm=False)

    @precondition(lambda self: not self.checked)
    @rule(takes_s=st.sampled_from([0.2, 0.2, 0.2, 2.3]))
    def check(self, takes_s):
        self.stop(direct=True)
        self.harness.store_proxy.is_disconnected = False
        self.harness.send_sample()
        self.checked = (
            run_hand_check(self.harness, takes_s=takes_s, frame_s=0.3).outcome == "passed"
        )
        assert self.checked == (takes_s < 2)
        self.perform_step(2.5, 0, 0, rearm=True)

    @rule(fault=st.sampled_from(["lost", "stuck", "burst", "reconnected"]))
    def inject_signal_fault(self, fault):
        harness, self.allowed, self.checked = self.harness, False, False
        if fault == "burst":  # Held up for 1.5 s, and then all at once.
            harness.advance_clock(1.5)
            for age_s in (1.4, 0.7):
                harness.send_sample(
                    t=harness.t - age_s, timing=Timing(captured=harness.now.monotonic - age_s)
                )
        elif fault == "reconnected":
            harness.person += 1
        else:
            harness.send_sample(tracking=Tracking(f"sensor_{fault}"))
        self.perform_step(2.5, 0, 0, rearm=True)

    @rule()
    def restart(self):
        self.checked = False
        super().restart()

    @rule(new_session=st.booleans())
    def change_setup(self, new_session):
        super().change_setup(new_session)
        self.checked &= not new_session
        self.harness.change_setup(ear_check=build_ear_check(self.harness.setup.session))


def test_no_order_of_events_lets_an_unchecked_sensor_drive_a_real_relay(sqlite):
    pulses = []
    run_state_machine_as_test(
        lambda: RemoteSensorStation(sqlite, pulses),
        settings=settings(max_examples=30, stateful_step_count=20),
    )
    assert len(pulses) > 30


@pytest.mark.slow
def test_no_order_of_events_breaks_an_invariant(store):
    pulses = []
    run_state_machine_as_test(
        lambda: Station(store, pulses), settings=settings(max_examples=100, stateful_step_count=30)
    )
    assert len(pulses) > 100
