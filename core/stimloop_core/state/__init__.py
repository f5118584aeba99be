"""The state store: setups, operator commands, leases, dose and the journal."""

from functools import partial

from stimloop_core.settings import Settings
from stimloop_core.state.store import Store, StoreUnavailable
from stimloop_core.store_binding import STATE_FILE, remember_redis_url, resolve_redis_url

__all__ = ["Store", "StoreUnavailable", "open_store"]


def open_store(settings: Settings, *, check_binding: bool = True) -> Store:
    """Opens the data directory's store. It connects on first use, so it need not be available yet.

    Stop passes `check_binding=False`: it must reach whichever store `settings` names (S7).
    """
    url = resolve_redis_url(settings.home, settings.redis) if check_binding else settings.redis
    if url:
        from stimloop_core.state.redis import RedisStore

        bind = partial(remember_redis_url, settings.home, url)
        return RedisStore(url, on_first_reply=bind if check_binding else None)
    from stimloop_core.state.sqlite import SqliteStore

    return SqliteStore(settings.data_file(STATE_FILE))
