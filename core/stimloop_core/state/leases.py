"""Station leases. At most one replica of each service holds a station's lease at a time."""

import math
from contextlib import suppress

from stimloop_core.state import keys
from stimloop_core.state.setups import list_stations
from stimloop_core.state.store import Change, Store, StoreUnavailable

LEASE_S = 2.0
"""Short enough that a killed service's successor can be re-armed within 5 s."""
MAX_REPLICAS = 16


class Leases:
    def __init__(
        self, store: Store, service: str, replica: str, assigned_stations: list[str]
    ) -> None:
        """Without `assigned_stations`, the replica leases an equal share of all stations."""
        self._store = store
        self._service = service
        self._replica = replica
        self._assigned_stations = assigned_stations
        self._held: list[str] = []

    def renew(self) -> list[str]:
        """Renew, acquire and rebalance leases. Returns the stations now leased."""
        stations = self._assigned_stations or list_stations(self._store)
        leases = {keys.lease(self._service, station): station for station in stations}
        slots = (
            []
            if self._assigned_stations
            else [keys.replica(self._service, n) for n in range(MAX_REPLICAS)]
        )
        while True:
            holders = dict(zip([*leases, *slots], self._store.get(*leases, *slots), strict=True))
            other_replica_count = sum(holders[slot] not in (None, self._replica) for slot in slots)
            share = math.ceil(len(leases) / (other_replica_count + 1))
            # A lease beyond the share is left to expire, and another replica then takes it.
            station_leases = self._filter_claimable(list(leases), holders)[:share]
            claims = [*station_leases, *self._filter_claimable(slots, holders)[:1]]
            change = Change(
                expect={key: holders[key] for key in claims},
                put=dict.fromkeys(claims, self._replica),
                ttl_s=LEASE_S,
            )
            if not claims or self._store.commit(change):
                self._held = claims
                return [leases[key] for key in station_leases]

    def _filter_claimable(self, candidates: list[str], holders: dict[str, str | None]) -> list[str]:
        """Return the `candidates` that this replica holds, followed by those with no holder."""
        return [
            key for holder in (self._replica, None) for key in candidates if holders[key] == holder
        ]

    def release(self) -> None:
        with suppress(StoreUnavailable):  # The leases then expire after `LEASE_S`.
            expected_holders = dict.fromkeys(self._held, self._replica)
            self._store.commit(Change(expect=expected_holders, put=dict.fromkeys(self._held)))
