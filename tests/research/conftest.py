import pytest

from harness.research.record_fixtures import add_patient
from stimloop_clinic.storage.record import Record
from tests.dashboard.station_fixture import StationFixture


@pytest.fixture(scope="module")
def station_fixture(tmp_path_factory):
    """A running dashboard with the patient P1, and their session s1 in its record."""
    home = tmp_path_factory.mktemp("stations")
    with Record(home / "record.sqlite") as record:
        add_patient(record, "P1", "s1")
    with StationFixture() as running:
        running.start_services(home)
        running.begin_session("east")
        yield running
