"""`python -m tests.relay.timings`: measures the host's share of the relay's latency, on the rig."""

import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from harness.relay import radio
from harness.relay.rig import Rig
from stimloop_core.running.clock import monotonic
from tests.relay.mock_trigger import MockTrigger, wait_until

ROUNDS = 20


def measure_round(rig, trigger):
    trigger.arm()
    time.sleep(1.2)
    sent = monotonic()
    answer = trigger.request_pulse(ahead_s=0.1)
    assert answer.outcome == "delivered", answer
    yield "order to edge", rig.pulses[-1] - sent
    yield "error of the reported edge", abs(answer.edge - rig.pulses[-1])
    for name, fault in (
        ("cut link", rig.cut_links),
        ("silent link", lambda: setattr(rig.to_host, "drop", 1)),
    ):
        fault_at = monotonic()
        trigger.get_reason_after_fault(fault)
        yield f"{name}: reported", monotonic() - fault_at
        time.sleep(0.3)
        rig.restore_links()
        restored_at = monotonic()
        wait_until(lambda: trigger.statuses[-1].ready)
        yield f"{name}: ready after restore", monotonic() - restored_at


if __name__ == "__main__":
    for kind in ("serial", "ble"):
        with tempfile.TemporaryDirectory() as directory, Rig(directory) as rig:
            radio.install_backends(rig.radio_socket)
            rig.pair(directory)
            samples_ms = {}
            with closing(MockTrigger(kind, None, Path(directory))) as trigger:
                for _ in range(ROUNDS):
                    for name, seconds in measure_round(rig, trigger):
                        samples_ms.setdefault(name, []).append(seconds * 1000)
        for name, ms in samples_ms.items():
            print(f"{kind:<7}{name:<36}median {median(ms):7.1f} ms   max {max(ms):7.1f} ms")
