import pytest

from harness.dashboard import factories
from harness.research.record_fixtures import invoke_cli, open_record_and_store
from tests.dashboard.session_builder import SessionBuilder
from tests.storage.helpers import run_restore

pytestmark = pytest.mark.usefixtures("recovery_key")


def test_a_restore_that_adds_pulses_discards_the_cached_summary(tmp_path, monkeypatch):
    with open_record_and_store() as (record, _):
        builder = SessionBuilder(record, "s").add_steps(2)
        invoke_cli("backup", tmp_path / "earlier.zip")
        builder.add_steps(3).end_session()
        invoke_cli("backup", tmp_path / "later.zip")
    monkeypatch.setenv("STIMLOOP_HOME", str(tmp_path / "new"))
    run_restore(tmp_path / "earlier.zip")
    with open_record_and_store() as (record, _):
        record.add_entries(
            factories.serialize_entries(builder.setup)
        )  # The idle setup, which ends the session.
        assert (record.cache_summaries(), record.get_summary("s").values["delivered"]) == (1, 2)
    run_restore(tmp_path / "later.zip")
    with open_record_and_store() as (record, _):
        assert record.get_summary("s").values["delivered"] == 5
