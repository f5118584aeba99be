"""A data directory uses one state store, until it is moved to another on purpose."""

import json
from contextlib import closing

import pytest

from harness.research.record_fixtures import invoke_cli, open_record_and_store
from harness.servers import start_redis_server
from stimloop_core.errors import StimloopError
from stimloop_core.settings import Settings, load_settings
from stimloop_core.state import keys, open_store
from stimloop_core.state.redis import RedisStore
from stimloop_core.state.store import Change
from stimloop_core.station.trial import read_allocation
from tests.storage.test_backup import add_pulse, count_daily_pulses

pytestmark = pytest.mark.system


@pytest.fixture
def redis_url(tmp_path):
    with start_redis_server(tmp_path, "--appendonly", "yes", "--requirepass", "hunter2") as server:
        yield server.url.replace("//", "//:hunter2@")


def import_trial(directory, name, code, *flags):
    (directory / "list.csv").write_text(f"patient,arm\n{code},sham\n")
    invoke_cli("trial", "import", name, directory / "list.csv", *flags)


def test_commands_without_the_flag_use_the_bound_redis(home, redis_url, tmp_path):
    import_trial(tmp_path, "first", "P1", "--redis", redis_url)
    import_trial(tmp_path, "second", "P2")
    with closing(RedisStore(redis_url)) as store:
        assert read_allocation(store, "P2").trial == "second"
    with closing(open_store(Settings(home=home))) as store:
        assert isinstance(store, RedisStore)
    assert not (home / "state.sqlite").exists()
    assert (home / "redis-url").stat().st_mode & 0o077 == 0
    with pytest.raises(StimloopError, match="stimloop store move") as refusal:
        invoke_cli("trial", "list", "--redis", f"{redis_url}/1")
    assert "hunter2" not in str(refusal.value)


def test_redis_that_never_answered_is_not_bound(home, redis_url, tmp_path):
    with pytest.raises(StimloopError, match="password"):
        import_trial(tmp_path, "pilot", "P1", "--redis", redis_url.replace("hunter2", "typo"))
    assert load_settings().redis is None


def test_unwritable_directory_still_reaches_redis(redis_url, tmp_path):
    (tmp_path / "file").touch()
    with closing(open_store(Settings(home=tmp_path / "file/home", redis=redis_url))) as store:
        assert store.commit(Change(put={"key": "value"}))


def test_move_carries_dose_and_allocations_both_ways(home, redis_url, tmp_path):
    import_trial(tmp_path, "first", "P1")
    with pytest.raises(StimloopError, match=r"in state\.sqlite, not in Redis"):
        invoke_cli("trial", "list", "--redis", redis_url)
    for pulse_count, destination in enumerate([redis_url, "sqlite"], 1):
        with open_record_and_store() as (_, store):
            add_pulse(store, "P1", 300 - 100 * pulse_count)
        invoke_cli("store", "move", destination)
        assert (home / "state.sqlite").exists() == (destination == "sqlite")
        with open_record_and_store() as (_, store):
            assert isinstance(store, RedisStore) == (destination != "sqlite")
            assert (count_daily_pulses(store, "P1"), read_allocation(store, "P1").arm) == (
                pulse_count,
                "sham",
            )


def test_move_is_refused_while_a_service_holds_a_lease(redis_url):
    with open_record_and_store() as (_, store):
        store.commit(Change(put={keys.lease("trigger", "main"): "replica"}, ttl_s=60))
    with pytest.raises(StimloopError, match="End stimloop"):
        invoke_cli("store", "move", redis_url)


def test_redis_of_another_record_is_used_only_after_a_claim(redis_url, tmp_path):
    with open_record_and_store(redis=redis_url) as (_, store):
        store.commit(Change(put={keys.RECORD_ID: "another record"}))
    with pytest.raises(StimloopError, match="stimloop store claim"):
        invoke_cli("store", "move", "sqlite")
    invoke_cli("store", "claim")
    invoke_cli("store", "move", "sqlite")
    assert load_settings().redis is None


def test_lost_redis_is_left_only_on_request(tmp_path):
    with start_redis_server(tmp_path) as server:
        import_trial(tmp_path, "pilot", "P1", "--redis", server.url)
    for arguments in (["trial", "list"], ["store", "move", "sqlite"]):
        with pytest.raises(StimloopError, match="cannot be reached"):
            invoke_cli(*arguments)
    invoke_cli("store", "move", "sqlite", "--abandon")
    assert load_settings().redis is None


@pytest.mark.parametrize("obstacle", ["state.sqlite", "redis-url"])
def test_s7_binding_never_blocks_stop(home, redis_url, obstacle):
    (home / obstacle).write_bytes(b"\xff")
    result = invoke_cli("stop", "--station", "gym", "--redis", redis_url, "--json")
    assert json.loads(result.stdout)["stopped"] == ["gym"]
    with closing(RedisStore(redis_url)) as store:
        assert store.get(keys.stop("gym")) != [None]
