"""The state store interface: get, compare-and-set, and one append-only journal."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from stimloop_core.errors import StimloopError

TIMEOUT_S = 1.0


class StoreUnavailable(StimloopError):
    """The store did not respond. A commit that raised this may still have taken effect."""


class StoreCorrupt(StoreUnavailable):
    def __init__(self, location: object = "use") -> None:
        super().__init__(
            f"The state store in {location} is damaged. It may hold a trial's only allocation, so "
            "do not delete it. End stimloop, and run `stimloop store repair DIRECTORY`."
        )


@contextmanager
def translate_parse_errors() -> Iterator[None]:
    """Reports a value that cannot be parsed as a damaged store."""
    try:
        yield
    except ValueError:  # Its message could reveal a trial arm.
        raise StoreCorrupt from None


@dataclass(frozen=True)
class Change:
    """An atomic, durable compare-and-set. None stands for an absent key."""

    expect: Mapping[str, str | None] = field(default_factory=dict)
    put: Mapping[str, str | None] = field(default_factory=dict)
    ttl_s: float | None = None
    """The keys in `put` expire after this many seconds on the store's clock."""
    journal: Sequence[str] = ()


class Store(Protocol):
    """Thread-safe. A call that cannot finish in `TIMEOUT_S` raises `StoreUnavailable`."""

    def get(self, *keys: str) -> list[str | None]: ...

    def list_keys(self, prefix: str) -> list[str]:
        """Return the keys that start with `prefix`. It scans every key, so it is slow."""

    def commit(self, change: Change) -> bool:
        """Apply `change`. Return False, writing nothing, if a key differs from `change.expect`."""

    def read_journal(self, limit: int) -> list[tuple[str, str]]:
        """Return up to `limit` of the oldest entries, as (cursor, entry) pairs."""

    def trim_journal(self, cursor: str) -> None:
        """Delete the entries up to and including `cursor`. Call it once the record has them."""

    def compact(self) -> None:
        """Rewrites the store's files without its deleted values. It may exceed `TIMEOUT_S`."""

    def close(self) -> None: ...
