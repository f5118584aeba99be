"""Publishes events, and prints the markers that an LSL inlet gets from `stimloop lsl`.

LSL announces itself to the network, so this runs only where there is nothing but loopback.
"""

import json
import socket
import subprocess
import sys
import time
from contextlib import closing

from harness.dashboard import factories
from harness.stack import STIMLOOP
from stimloop.launcher.stack import Stack
from stimloop_core.running import clock
from stimloop_core.settings import load_settings
from stimloop_core.wire.bus import Bus
from stimloop_core.wire.messages import Timing

if {"lo"} != {name for _, name in socket.if_nameindex()} - {"tunl0", "sit0", "ip6tnl0"}:
    sys.exit("Run this in a network namespace of its own.")

import pylsl

with Stack(load_settings()) as stack:
    stack.start_broker()
    with subprocess.Popen([*STIMLOOP, "lsl"]) as sender:
        try:
            [stream] = pylsl.resolve_byprop("name", "stimloop", timeout=60)
            inlet = pylsl.StreamInlet(stream)
            inlet.open_stream(60)
            with closing(Bus(stack.get_broker_url("trigger"), print)) as trigger:
                trigger.wait_until_ready(60)
                captured, captured_on_lsl_clock = clock.monotonic() - 3, pylsl.local_clock() - 3
                trigger.publish(
                    factories.make_event(
                        2,
                        at=time.time(),
                        verdict=factories.make_verdict(2, decided=2.25),
                        timing=Timing(captured=captured),
                        capture_to_relay_ms=500,
                    )
                )
                samples = [inlet.pull_sample(60) for _ in range(2)]
        finally:
            sender.terminate()
print(json.dumps({marker: stamp - captured_on_lsl_clock for [marker], stamp in samples}))
sys.exit(sender.returncode)
