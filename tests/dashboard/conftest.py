import pytest

from harness.browser import launch_chromium
from tests.dashboard.station_fixture import StationFixture


@pytest.fixture(scope="module")
def station_fixture(tmp_path_factory):
    with StationFixture() as running:
        running.start_services(tmp_path_factory.mktemp("stations"))
        running.begin_session("east")
        yield running


@pytest.fixture(scope="module")
def browser():
    """For one module only, since Playwright holds the thread's event loop while it runs."""
    with launch_chromium() as running:
        yield running
