"""Both state stores keep one contract."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from harness.servers import start_redis_server, wait_until
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.state import StoreUnavailable, keys
from stimloop_core.state.leases import Leases
from stimloop_core.state.redis import RedisStore
from stimloop_core.state.setups import list_stations, read_setup, write_setup
from stimloop_core.state.sqlite import SqliteStore
from stimloop_core.state.store import Change
from stimloop_core.station.setup import Setup, Source


def build_setup(station, **fields):
    return Setup(station=station, session="s", exercise=load_exercise("backward-walk"), **fields)


def test_commit_is_atomic(store):
    assert store.commit(Change(expect={"a": None}, put={"a": "1"}, journal=["first"]))
    assert not store.commit(Change(expect={"a": None}, put={"b": "2"}, journal=["second"]))
    assert store.commit(Change(expect={"a": "1"}, put={"a": None, "c": "3"}))
    assert store.get("a", "b", "c") == [None, None, "3"]
    assert [entry for _, entry in store.read_journal(9)] == ["first"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(value=st.text())
def test_any_text_survives_and_compares(store, value):
    store.commit(Change(put={"key": value}))
    assert store.get("key") == [value]
    assert not store.commit(Change(expect={"key": value + "x"}))
    assert store.commit(Change(expect={"key": value}))


def test_key_with_a_ttl_expires(store):
    store.commit(Change(put={"brief": "1"}, ttl_s=0.05))
    store.commit(Change(put={"lasting": "1"}, ttl_s=600))
    wait_until(lambda: store.get("brief", "lasting") == [None, "1"])
    assert store.commit(Change(expect={"brief": None}))


def test_journal_is_read_in_order_and_trimmed_by_cursor(store):
    store.commit(Change(journal=["a", "b", "c"]))
    store.trim_journal(store.read_journal(2)[-1][0])
    store.commit(Change(journal=["d"]))
    assert [entry for _, entry in store.read_journal(9)] == ["c", "d"]


def test_concurrent_setups_each_get_their_own_epoch(store):
    with ThreadPoolExecutor(4) as pool:
        written = list(pool.map(lambda n: write_setup(store, build_setup("ab"[n % 2])), range(12)))
    assert sorted(s.epoch for s in written if s.station == "a") == [1, 2, 3, 4, 5, 6]
    assert (list_stations(store), read_setup(store, "b").epoch) == (["a", "b"], 6)


def test_streams_password_stays_out_of_the_journal(store):
    source = Source(kind="stream", location="rtsp://me:hunter2@camera:554/live?key=hunter2")
    write_setup(store, build_setup("a", source=source))
    assert "hunter2" not in store.read_journal(1)[0][1]
    assert read_setup(store, "a").source == source


def test_replicas_share_the_stations_and_never_hold_one_together(store):
    for station in "abcd":
        write_setup(store, build_setup(station))
    first, second = (Leases(store, "features", name, []) for name in ("first", "second"))
    assert first.renew() == list("abcd")

    def are_stations_shared():
        theirs, first_stations = second.renew(), first.renew()
        assert not set(theirs) & set(first_stations)
        return len(theirs) == len(first_stations) == 2

    wait_until(are_stations_shared)
    first.release()
    assert sorted(second.renew()) == list("abcd")


def test_named_station_waits_for_its_lease(store):
    first, second = (Leases(store, "trigger", name, ["a"]) for name in ("first", "second"))
    assert (first.renew(), second.renew()) == (["a"], [])
    wait_until(second.renew)
    assert store.get(keys.lease("trigger", "a")) == ["second"]


@pytest.mark.system
def test_redis_is_made_durable_and_its_loss_is_reported(tmp_path):
    with start_redis_server(tmp_path, "--appendonly", "no") as server:
        store = RedisStore(server.url)
        store.get("a")
        actual = redis.Redis.from_url(server.url).config_get("append*")
        assert (actual["appendonly"], actual["appendfsync"]) == ("yes", "always")
    with pytest.raises(StoreUnavailable, match="cannot be reached"):
        store.get("a")


@pytest.mark.system
def test_a_redis_that_restarts_between_calls_is_made_durable_again(tmp_path):
    with start_redis_server(tmp_path, "--maxmemory-policy", "allkeys-lru") as server:
        store = RedisStore(server.url)
        store.get("a")
        server.kill()
        server.start()
        for _ in range(2):  # The first finds the connection closed, and opens another.
            store.get("a")
        actual = redis.Redis.from_url(server.url).config_get("*")
        assert (actual["appendonly"], actual["maxmemory-policy"]) == ("yes", "noeviction")


def test_damaged_sqlite_file_is_reported_and_left_alone(tmp_path):
    path = tmp_path / "state.sqlite"
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(StoreUnavailable, match=r"state\.sqlite"):
        SqliteStore(path).get("a")
    assert path.read_bytes() == b"not a database" * 100
