"""Which record a Redis belongs to. Another data directory knows none of its patients' rules (S10).

A restore adds the backup's record id, so a restored record owns the Redis that the original did.
"""

from stimloop_clinic.storage.record import Record
from stimloop_core.errors import StimloopError
from stimloop_core.state import Store, keys
from stimloop_core.state.sqlite import SqliteStore
from stimloop_core.state.store import Change


class ForeignStoreError(StimloopError):
    def __init__(self) -> None:
        super().__init__(
            "This Redis belongs to the record in another data directory. Run the command there, "
            "or use `stimloop session start`. If that record is lost, restore its backup here, or "
            "run `stimloop store claim`."
        )


def is_foreign_store(record: Record, store: Store) -> bool:
    """Return whether another record has claimed `store`. SQLite lies beside its own record."""
    if isinstance(store, SqliteStore):
        return False
    [owner_id] = store.get(keys.RECORD_ID)
    return owner_id is not None and not record.fetch_rows(
        "SELECT 1 FROM record_ids WHERE id = ?", owner_id
    )


def claim_store(record: Record, store: Store, *, force: bool = False) -> None:
    """Claim an unclaimed `store`. One that another record has claimed needs `force`."""
    if isinstance(store, SqliteStore):
        return
    if force or store.get(keys.RECORD_ID) == [None]:
        [[record_id]] = record.fetch_rows("SELECT id FROM record_ids ORDER BY rowid LIMIT 1")
        expected = {} if force else {keys.RECORD_ID: None}
        store.commit(Change(expect=expected, put={keys.RECORD_ID: record_id}))
    if is_foreign_store(record, store):
        raise ForeignStoreError
