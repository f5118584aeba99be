"""A mock of the trigger service, for driving a relay from the host's side."""

import itertools
import threading
import time

from stimloop_core.running.clock import monotonic
from stimloop_trigger.relay.factory import open_relay
from stimloop_trigger.relay.interface import PulseOrder, RelayAnswer, RelayStatus


def wait_until(condition, timeout_s=20):
    deadline = monotonic() + timeout_s
    while not (result := condition()):
        assert monotonic() < deadline, f"the condition was still false after {timeout_s} s"
        time.sleep(0.005)
    return result


class MockTrigger:
    """Drives a relay as the trigger does, and collects its reports."""

    def __init__(self, kind, address, key_directory):
        self.reports = []
        self.alive = True
        self._ids = map(str, itertools.count())
        self._closed = threading.Event()
        self.relay = open_relay(kind, address, key_directory, self.reports.append)
        threading.Thread(target=self._send_heartbeats, daemon=True).start()

    def _send_heartbeats(self):
        while not self._closed.wait(0.05):
            if self.alive:
                self.relay.heartbeat()

    def close(self):
        self._closed.set()
        self.relay.close()

    @property
    def statuses(self):
        return [report for report in self.reports if isinstance(report, RelayStatus)]

    @property
    def answers(self):
        return [report for report in self.reports if isinstance(report, RelayAnswer)]

    def wait_until_ready(self):
        wait_until(lambda: self.statuses[-1].ready)
        return self

    def arm(self):
        self.wait_until_ready().relay.enable()
        return self

    def get_reason_after_fault(self, inject_fault):
        """Call `inject_fault`, and return the reason of the first not-ready status after it."""
        initial_count = len(self.statuses)
        inject_fault()
        return wait_until(
            lambda: [status.reason for status in self.statuses[initial_count:] if not status.ready]
        )[0]

    def send_order(self, ahead_s=0.24, length_s=1.0, sham=False):
        # Near the relay's maximum deadline, so that orders are not late on a loaded machine.
        order = PulseOrder(next(self._ids), monotonic() + ahead_s, length_s, sham)
        self.relay.pulse(order)
        return order

    def wait_for_answer(self, order):
        return wait_until(lambda: [answer for answer in self.answers if answer.id == order.id])[0]

    def request_pulse(self, **options):
        return self.wait_for_answer(self.send_order(**options))
