"""Client fixtures for a module's `host` fixture."""

import pytest

from harness.deploy.clients import DashboardClient, EventSubscriber


@pytest.fixture(scope="module")
def subscriber(host):
    return EventSubscriber(host)


@pytest.fixture(scope="module")
def dashboard(host):
    return DashboardClient(host)
