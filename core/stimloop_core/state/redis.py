"""The clinic's state store: Redis, with its append-only file synced on every write."""

import json
import logging
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from stimloop_core.errors import StimloopError
from stimloop_core.state.store import TIMEOUT_S, Change, StoreUnavailable

log = logging.getLogger(__name__)

PREFIX = "stimloop:"
JOURNAL = f"{PREFIX}journal"
_DURABILITY_CONFIG = {
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
    "appendonly": "yes",
}
_COMMIT = """
local change = cjson.decode(ARGV[1])
for key, expected in pairs(change.expect) do
  if (redis.call('GET', key) or cjson.null) ~= expected then return 0 end
end
for key, value in pairs(change.put) do
  if value == cjson.null then redis.call('DEL', key)
  elseif change.lasts_ms == cjson.null then redis.call('SET', key, value)
  else redis.call('SET', key, value, 'PX', change.lasts_ms) end
end
for _, entry in ipairs(change.journal) do redis.call('XADD', KEYS[1], '*', 'entry', entry) end
return 1
"""
# In a stream node that still has live entries, XTRIM only flags entries as deleted, and an AOF
# rewrite would copy them.
_REBUILD_JOURNAL = """
local entries = redis.call('XRANGE', KEYS[1], '-', '+')
if #entries > 0 then redis.call('DEL', KEYS[1]) end
for _, entry in ipairs(entries) do redis.call('XADD', KEYS[1], entry[1], unpack(entry[2])) end
"""
_REWRITE_TIMEOUT_S = 60
_REWRITE_FLAGS = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")


class RedisStore:
    def __init__(self, url: str, on_first_reply: Callable[[], None] | None = None) -> None:
        self._on_first_reply = on_first_reply
        try:
            self._redis: Any = redis.Redis.from_url(
                url,
                decode_responses=True,
                socket_timeout=TIMEOUT_S,
                socket_connect_timeout=TIMEOUT_S,
                # A silent retry would hide the outage that must disarm, and could commit twice.
                retry=Retry(NoBackoff(), 0),
                redis_connect_func=self._on_connect,
            )
        except ValueError:
            raise StimloopError(
                "The Redis URL must look like redis://:password@host:6379"
            ) from None
        connection_options = self._redis.connection_pool.connection_kwargs
        self._address = (
            connection_options.get("path")
            or f"{connection_options.get('host')}:{connection_options.get('port', 6379)}"
        )
        self._known_durable = False

    def _on_connect(self, connection: Any) -> None:
        """The pool replaces a closed connection silently, and Redis may have restarted."""
        self._known_durable = False
        connection.on_connect()

    @contextmanager
    def _use_client(self) -> Iterator[Any]:
        try:
            if not self._known_durable:
                self._require_durability()
            yield self._redis
        except redis.RedisError as error:
            self._known_durable = False
            if isinstance(error, redis.AuthenticationError):
                reason = "refused the password."
            elif isinstance(error.__context__, ssl.SSLCertVerificationError):
                reason = (
                    f"has a certificate that is not trusted: {error.__context__.verify_message}"
                )
            elif isinstance(error, redis.ConnectionError | redis.TimeoutError):
                reason = "cannot be reached. Is it running?"
            else:
                reason = f"failed: {str(error).rstrip('.')}."
            raise StoreUnavailable(f"Redis at {self._address} {reason}") from error

    def _require_durability(self) -> None:
        """Enforce `_DURABILITY_CONFIG`.

        Without it, a power loss or an eviction can lose recorded pulses and dose (S4, S5).
        """
        for name, value in _DURABILITY_CONFIG.items():
            if self._redis.config_get(name).get(name) != value:
                log.warning(
                    "Setting `%s %s` on Redis. Add it to Redis's own settings, or a restart of "
                    "Redis may forget the day's dose.",
                    name,
                    value,
                )
                self._redis.config_set(name, value)
        self._known_durable = True
        if callback := self._on_first_reply:
            self._on_first_reply = None
            callback()

    def get(self, *keys: str) -> list[str | None]:
        with self._use_client() as server:
            return list(server.mget([PREFIX + key for key in keys])) if keys else []

    def list_keys(self, prefix: str) -> list[str]:
        with self._use_client() as server:
            matches = server.scan_iter(f"{PREFIX}{prefix}*", count=1000)
            return sorted({key.removeprefix(PREFIX) for key in matches})

    def commit(self, change: Change) -> bool:
        payload = {
            "expect": {PREFIX + key: value for key, value in change.expect.items()},
            "put": {PREFIX + key: value for key, value in change.put.items()},
            "lasts_ms": change.ttl_s and str(round(change.ttl_s * 1000)),
            "journal": change.journal,
        }
        with self._use_client() as server:
            return bool(server.eval(_COMMIT, 1, JOURNAL, json.dumps(payload)))

    def read_journal(self, limit: int) -> list[tuple[str, str]]:
        with self._use_client() as server:
            return [(cursor, row["entry"]) for cursor, row in server.xrange(JOURNAL, count=limit)]

    def trim_journal(self, cursor: str) -> None:
        milliseconds, number = cursor.split("-")
        with self._use_client() as server:
            server.xtrim(JOURNAL, minid=f"{milliseconds}-{int(number) + 1}", approximate=False)

    def compact(self) -> None:
        with self._use_client() as server:
            server.eval(_REBUILD_JOURNAL, 1, JOURNAL)
            self._wait_until_rewritten()  # An earlier rewrite still includes the deleted values.
            server.bgrewriteaof()
            statuses = [self._wait_until_rewritten()["aof_last_bgrewrite_status"]]
            if server.config_get("save")["save"]:
                server.bgsave()
                statuses.append(self._wait_until_rewritten()["rdb_last_bgsave_status"])
        if set(statuses) != {"ok"}:
            raise StoreUnavailable(f"Redis at {self._address} failed to rewrite its files.")

    def _wait_until_rewritten(self) -> dict[str, Any]:
        """Returns the persistence section of INFO once no rewrite or snapshot is under way."""
        deadline = time.monotonic() + _REWRITE_TIMEOUT_S
        while time.monotonic() < deadline:
            persistence: dict[str, Any] = self._redis.info("persistence")
            if not any(persistence[flag] for flag in _REWRITE_FLAGS):
                return persistence
            time.sleep(0.02)
        raise StoreUnavailable(f"Redis at {self._address} is still rewriting its files.")

    def close(self) -> None:
        self._redis.close()
