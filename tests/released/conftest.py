from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.released import adapter, storage
from tests.released.archive import extract_archive, read_json
from tests.released.processes import ClinicProcess, run_command, run_json_command, start_clinic
from tests.released.snapshot import read_snapshot


class OpenedClinic(NamedTuple):
    origin: str
    """`sqlite` or `redis` for the data directory on that state store, or `backup`."""
    home: Path
    settings: dict
    clinic: ClinicProcess
    station: dict
    """The station's status before any test started a session."""
    actual: dict
    """The snapshot that today's code read, before any test changed the copy."""
    expected: dict
    """The snapshot that commit 1e14641 read."""

    def run_json_command(self, *arguments):
        return run_json_command(self.home, *arguments, **self.settings)


@pytest.fixture(
    scope="module", params=["sqlite", pytest.param("redis", marks=pytest.mark.system), "backup"]
)
def opened(request, tmp_path_factory):
    """`stimloop clinic` on a copy of the released data directory, or on its restored backup."""
    origin, settings = request.param, {}
    directory = extract_archive(tmp_path_factory.mktemp(origin))
    with ExitStack() as stack:
        if origin == "backup":
            home, expected_name = directory / "restored", "backup.json"
            storage.update_dates_in_backup(directory / "backup.zip")
            run_command(home, "restore", directory / "backup.zip")
        else:
            home, expected_name = directory / "home", "home.json"
            storage.update_dates_in_home(home)
        if origin == "redis":
            settings["redis"] = stack.enter_context(adapter.start_redis(directory)).url
            storage.move_state_to_redis(home, settings["redis"])
        clinic = stack.enter_context(start_clinic(home, **settings))
        expected = read_json(directory / "expected" / expected_name)
        actual = read_snapshot(clinic)
        yield OpenedClinic(origin, home, settings, clinic, clinic.read_station(), actual, expected)
