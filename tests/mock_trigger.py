"""A launcher's entry in the data directory, with a trigger port that only collects Stops."""

from contextlib import contextmanager

from stimloop_core.running.health_server import HealthServer
from stimloop_core.running.launchers import LauncherInfo


@contextmanager
def serve_mock_trigger(settings):
    """Yields a list of (station, Stop)."""
    stops = []

    def apply_stop(station, stop):
        stops.append((station, stop))
        return True

    with HealthServer("127.0.0.1", 0, str, apply_stop) as server:
        urls = {"trigger": f"http://127.0.0.1:{server.server_address[1]}"}
        path = LauncherInfo.from_current_process(settings, "", "", urls).register(settings)
        try:
            yield stops
        finally:
            path.unlink()
            server.shutdown()
