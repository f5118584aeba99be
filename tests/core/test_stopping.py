"""S7 from the sender of a Stop to the trigger's port."""

import json
import socket
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from harness.dashboard import factories
from harness.servers import wait_until
from stimloop.launcher.stack import find_free_ports
from stimloop_core.errors import StimloopError
from stimloop_core.running import clock
from stimloop_core.running.health_server import HealthServer, fetch_health
from stimloop_core.settings import Settings
from stimloop_core.state import keys, open_store
from stimloop_core.state.setups import write_setup
from stimloop_core.station.commands import Stop
from stimloop_core.station.stopping import create_stop, stop_stations
from tests.mock_trigger import serve_mock_trigger

FAST_STOP_SCRIPT = """
import sys
from stimloop_core.station.fast_stop import stop_from_arguments
stop_from_arguments(sys.argv[1:])
assert not {"pydantic", "typer"} & set(sys.modules)
"""
STOP_BODY = b'{"id": "x", "by": "test"}'
STOP_HEADER = b"POST /stop/main HTTP/1.0\r\nContent-Length: %d\r\n\r\n" % len(STOP_BODY)


def test_s7_stop_leaves_before_any_large_library_loads_and_spares_other_stations(home):
    with serve_mock_trigger(Settings()) as stops:
        (home / "running" / "half-written.json").write_text("{")
        stale = {"vitals": {"trigger": f"http://127.0.0.1:{find_free_ports(1)[0]}"}}
        (home / "running" / "killed.json").write_text(json.dumps(stale))
        for arguments in (
            ["--station", "other"],
            ["--help"],
            ["--json", "--by", "Zoë"],
            ["--station", "other,main", "--by", "x" * 300],
        ):
            subprocess.run([sys.executable, "-c", FAST_STOP_SCRIPT, *arguments], check=True)
        wait_until(lambda: len(stops) >= 2)
    assert sorted((name, stop.by) for name, stop in stops) == [("main", "Zoë"), ("main", "x" * 200)]


def test_s7_every_launcher_is_stopped_with_the_state_store_down(home):
    settings = Settings(redis=f"redis://127.0.0.1:{find_free_ports(1)[0]}")
    with (
        serve_mock_trigger(Settings(stations=["east"])) as east_stops,
        serve_mock_trigger(Settings(stations=["west"])) as west_stops,
    ):
        stop = create_stop("test")
        assert stop_stations(settings, stop) == ["east", "west"]
        assert (east_stops, west_stops) == ([("east", stop)], [("west", stop)])
        with pytest.raises(StimloopError, match=r"state store for north\. Press the relay"):
            stop_stations(settings, stop, known_stations=["north"])
        assert len(east_stops) == len(west_stops) == 2


@pytest.mark.parametrize(("selected", "is_stopped"), [([], True), (["east"], False)])
def test_s7_station_without_a_launcher_is_stopped_through_the_store(home, selected, is_stopped):
    with closing(open_store(Settings())) as store, serve_mock_trigger(Settings(stations=["east"])):
        write_setup(store, factories.make_setup(station="west"))
        stop = create_stop("test")
        stop_stations(Settings(stations=selected), stop)
        east, west = store.get(keys.stop("east"), keys.stop("west"))
    assert Stop.model_validate_json(east) == stop
    assert west == (east if is_stopped else None)


class StallableServer(HealthServer):
    """Blocks at the method named `stalled_step` until `resume` is set."""

    def __init__(self, stalled_step):
        self.stalled_step, self.stops = stalled_step, []
        self.stalled, self.resume = threading.Event(), threading.Event()
        super().__init__("127.0.0.1", 0, str, self.apply_stop)

    def stall_at(self, step):
        if step == self.stalled_step:
            self.stalled.set()
            self.resume.wait(30)

    def get_request(self):
        self.stall_at("get_request")
        return super().get_request()

    def finish_request(self, *arguments):
        self.stall_at("finish_request")
        super().finish_request(*arguments)

    def apply_stop(self, _station, stop):
        self.stall_at("apply_stop")
        self.stops.append(stop)
        return True


@pytest.mark.parametrize("step", ["get_request", "finish_request", "apply_stop"])
def test_s7_barrier_waits_for_a_stop_at_every_step_of_its_handling(step):
    with StallableServer(step) as server:
        with socket.create_connection(server.server_address) as connection:
            connection.sendall(STOP_HEADER + STOP_BODY)
        assert server.stalled.wait(30)
        assert not server.wait_for_stops(clock.monotonic())
        server.resume.set()
        assert server.wait_for_stops(clock.monotonic() + 30)
        assert len(server.stops) == 1
        server.shutdown()


def test_idle_connection_and_health_probe_do_not_block_the_barrier():
    with StallableServer(None) as server, socket.create_connection(server.server_address):
        assert fetch_health(f"http://127.0.0.1:{server.server_address[1]}") == ""
        assert server.wait_for_stops(clock.monotonic())
        server.shutdown()
