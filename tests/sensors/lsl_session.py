"""An LSL outlet and capture's feed. Run it only in a network namespace: outlets multicast."""

import json
from contextlib import closing

import pylsl

from harness.sensors.mock_sensors import MockSensor, make_setup, simulate_blocks
from harness.servers import wait_until
from stimloop_capture.sensors.lsl import LslSensor
from stimloop_capture.service import Capture
from stimloop_core.errors import StimloopError
from stimloop_core.running.runner import Station
from stimloop_core.settings import load_settings
from stimloop_core.state import open_store
from stimloop_core.station.setup import SampleFormat
from stimloop_core.wire.messages import Tracking


class Outlet(MockSensor):
    def __init__(self, blocks):
        super().__init__(blocks)
        info = pylsl.StreamInfo("Arm band", "EMG", 8, 1000, "float32", "")
        info.set_channel_labels([f"m{number}" for number in range(8)])
        self._outlet, self.sent = pylsl.StreamOutlet(info), []
        self._started_at = pylsl.local_clock()

    def send(self, block):
        self.sent += block.values.tolist()
        self._outlet.push_chunk(block.values.tolist(), self._started_at + block.t[-1])

    def disconnect(self):
        del self._outlet


def main():
    samples, failures = [], []
    station = Station("main", samples.append, failures.append)
    with closing(open_store(load_settings())) as store, station.on_release:
        with Outlet(simulate_blocks("strong-effort")) as outlet:
            capture = Capture(station, store, None, None)
            capture.process(make_setup("strong-effort", "lsl", "Arm band"))
            wait_until(lambda: sum(len(sample.rows) for sample in samples) > 1000, 60)
            with Outlet([]):
                try:
                    duplicate_result = LslSensor("Arm band", SampleFormat()).name
                except StimloopError as error:
                    duplicate_result = str(error)
        wait_until(lambda: samples[-1].tracking is Tracking.SENSOR_LOST)
    first = next(sample for sample in samples if sample.rows)
    index = outlet.sent.index(first.rows[0])
    result = {"channels": first.channels, "rate_hz": first.rate_hz, "live": first.live}
    result |= {"intact": first.rows == outlet.sent[index : index + len(first.rows)]}
    print(json.dumps(result | {"doubled": duplicate_result, "failures": [*map(repr, failures)]}))


if __name__ == "__main__":
    main()
