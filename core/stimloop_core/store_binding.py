"""Which state store a data directory uses.

The file `redis-url` names its Redis. Without that file, `state.sqlite` is its store. A directory
with neither is not yet bound.
"""

from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from stimloop_core.errors import StimloopError
from stimloop_core.files import read_text, write_atomically

RECORD_FILE = "record.sqlite"
STATE_FILE = "state.sqlite"
REDIS_URL_FILE = "redis-url"
_DEFAULT_REDIS_PORT = 6379


def get_redis_address(url: str) -> str:
    """Returns the host, port and database number of `url`, without its credentials."""
    try:
        parts = urlsplit(url)
        if parts.scheme == "unix":
            return parts.path
        address = f"{parts.hostname}:{parts.port or _DEFAULT_REDIS_PORT}"
    except ValueError:
        raise StimloopError("The Redis URL must look like redis://:password@host:6379") from None
    return address if parts.path in ("", "/", "/0") else address + parts.path


def read_bound_url(home: Path) -> str | None:
    """Returns the URL of the Redis that `home` is bound to, or None."""
    path = home / REDIS_URL_FILE
    if not path.exists():
        return None
    url = read_text(path).strip()
    if not url.startswith(("redis://", "rediss://", "unix://")):
        raise StimloopError(f"{path} holds no Redis URL. Write the clinic's Redis URL into it.")
    return url


def write_bound_url(home: Path, url: str) -> None:
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(home / REDIS_URL_FILE, url.encode(), mode=0o600)


def resolve_redis_url(home: Path, requested_url: str | None) -> str | None:
    """Returns the Redis URL to use, or None for SQLite. Refuses any store but the bound one."""
    bound_url = read_bound_url(home)
    if requested_url is None:
        return bound_url
    address = get_redis_address(requested_url)
    if bound_url is None and (home / STATE_FILE).exists():
        bound_store = STATE_FILE
    # A directory without a record (a trigger's or a remote operator's) uses `requested_url`.
    elif bound_url and get_redis_address(bound_url) != address and (home / RECORD_FILE).exists():
        bound_store = f"Redis at {get_redis_address(bound_url)}"
    else:
        return requested_url
    raise StimloopError(
        f"{home} keeps its dose and allocations in {bound_store}, not in Redis at {address}. "
        "Leave out --redis and the `redis` setting, or run `stimloop store move URL`."
    )


def remember_redis_url(home: Path, url: str) -> None:
    """Binds `home` to a Redis that has just responded, and updates the stored password."""
    with suppress(OSError, StimloopError):  # A container's file system may be read-only.
        bound_url = read_bound_url(home)
        is_other_account = (
            bound_url is not None
            and get_redis_address(bound_url) == get_redis_address(url)
            and urlsplit(bound_url).username != urlsplit(url).username
        )
        if url != bound_url and not is_other_account and resolve_redis_url(home, url):
            write_bound_url(home, url)
