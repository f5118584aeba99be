"""Mock sensors that send over real serial and MQTT links."""

import json
import os
import threading
import time
import tty
from contextlib import closing, suppress
from urllib.parse import urlsplit

from paho.mqtt.client import CallbackAPIVersion, Client

from harness.servers import wait_until
from stimloop.live.wearables import Wearable, apply_wearable_options
from stimloop.simulator.kinds import simulate_source
from stimloop_core.errors import StimloopError
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.running.clock import monotonic
from stimloop_core.settings import load_settings
from stimloop_core.state import open_store
from stimloop_core.station import control
from stimloop_core.station.setup import Setup, Source


def make_setup(exercise, kind="simulator", location="0", model=None, **wearable_options):
    source = Source(kind=kind, location=str(location))
    setup = Setup(station="main", session="s", source=source, exercise=load_exercise(exercise))
    return apply_wearable_options(setup, Wearable(**wearable_options), model)


def simulate_blocks(exercise):
    return simulate_source(make_setup(exercise))


class MockSensor(threading.Thread):
    """Sends each block when it is due. While `is_buffering`, it queues them for one burst."""

    def __init__(self, blocks):
        super().__init__(daemon=True)
        self.blocks, self.is_buffering, self.is_stuck = blocks, False, False
        self._stop_requested = threading.Event()

    def run(self):
        started_at, pending = monotonic(), []
        for block in self.blocks:
            if self._stop_requested.wait(started_at + block.t[-1] - monotonic()):
                return
            pending.append(block._replace(values=block.values * 0 + 1) if self.is_stuck else block)
            while pending and not self.is_buffering:
                self.send(pending.pop(0))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._stop_requested.set()
        self.join()
        self.disconnect()


class MockSerialSensor(MockSensor):
    """Prints milliseconds and then its values, on a pseudo-terminal."""

    def __init__(self, blocks):
        super().__init__(blocks)
        self._master_fd, self._slave_fd = os.openpty()
        tty.setraw(self._slave_fd)
        os.set_blocking(self._master_fd, False)
        self.port = os.ttyname(self._slave_fd)

    def send(self, block):
        rows = zip((block.t * 1000).round(3).tolist(), block.values.tolist(), strict=True)
        lines = "".join(f"{ms:.10g},{','.join(f'{v:g}' for v in row)}\r\n" for ms, row in rows)
        with suppress(BlockingIOError):  # Nobody reads, and the port's buffer is full.
            os.write(self._master_fd, lines.encode())

    def disconnect(self):
        os.close(self._master_fd)
        os.close(self._slave_fd)


def connect_mqtt_client(url):
    parts, client = urlsplit(url), Client(CallbackAPIVersion.VERSION2)
    client.username_pw_set(parts.username, parts.password)
    client.connect(parts.hostname, parts.port)
    client.loop_start()
    wait_until(client.is_connected)
    return client


class MockMqttSensor(MockSensor):
    """Publishes in the format of docs/wearables.md, without the product's message classes."""

    def __init__(self, blocks, url):
        super().__init__(blocks)
        self._client, self._clock_s = connect_mqtt_client(url), time.time()

    def send(self, block):
        message = {"station": "main", "t": self._clock_s + block.t[0], "rate_hz": block.rate_hz}
        self._client.publish(
            "stimloop/v1/main/device", json.dumps(message | {"rows": block.values.tolist()})
        )

    def disconnect(self):
        self._client.disconnect()
        self._client.loop_stop()


def wait_for_pulse(run):
    """Waits for a delivered pulse. Re-arms if a stall under load disarmed the station."""

    def has_pulsed():
        with suppress(StimloopError):
            control.read_arming(store, "main").armed or control.arm_station(store, "main", "test")
        time.sleep(0.2)
        return "[delivered]" in run.read_stderr()

    with closing(open_store(load_settings())) as store:
        wait_until(has_pulsed, 180)
