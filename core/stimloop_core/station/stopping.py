"""Sends a Stop, on behalf of the dashboard, the API and the command line (S7)."""

import secrets
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http import HTTPStatus

from stimloop_core.errors import StimloopError
from stimloop_core.running import health_server
from stimloop_core.running.launchers import list_running_launchers
from stimloop_core.settings import Settings
from stimloop_core.state import keys, open_store
from stimloop_core.state.setups import list_stations
from stimloop_core.state.store import Change
from stimloop_core.station.commands import (
    ADVERSE_EVENT_REASON,
    EVERY_STATION,
    STOP_REASON,
    HostTime,
    Stop,
)
from stimloop_core.store_binding import STATE_FILE


def create_stop(by: str, reason: str = STOP_REASON) -> Stop:
    """Return a new Stop. `adverse` is set if `reason` is `ADVERSE_EVENT_REASON`."""
    return Stop(
        id=secrets.token_hex(8),
        by=by[:200],
        why=reason[:2000],
        adverse=reason == ADVERSE_EVENT_REASON,
        issued_at=HostTime.read_clock(),
    )


def list_stop_targets(settings: Settings, known_stations: Sequence[str] = ()) -> list[Settings]:
    """Return the settings that reach each station. One station may be `EVERY_STATION`."""
    targets = {
        launcher.station: launcher.apply_to_settings(settings)
        for launcher in list_running_launchers(settings)
    }
    stations = list(known_stations)
    if settings.redis or settings.trigger_urls:
        stations += settings.stations or ([] if targets or stations else [EVERY_STATION])
    for station in stations:
        targets.setdefault(station, settings.model_copy(update={"stations": [station]}))
    return list(targets.values())


def stop_stations(settings: Settings, stop: Stop, known_stations: Sequence[str] = ()) -> list[str]:
    """Disarm `settings.stations`, or with none named, every station of this installation.

    Returns the stations of the data directory's launchers, of `settings` and of `known_stations`,
    and raises if one of them was not reached. Any other station in the state store is stopped too.
    """
    targets = list_stop_targets(settings, known_stations)
    stations = [target.station for target in targets]
    with ThreadPoolExecutor(len(targets) + 1) as pool:  # A blocked target delays no other.
        results = [pool.submit(_stop_target, target, stop) for target in targets]
        has_store = settings.redis or (settings.home / STATE_FILE).exists()
        if has_store and EVERY_STATION not in stations and not (stations and settings.stations):
            pool.submit(_stop_target, settings, stop, stations)
    names = [station.replace(EVERY_STATION, "every station") for station in stations]
    if failed := [name for name, result in zip(names, results, strict=True) if not result.result()]:
        raise StimloopError(
            f"Stop reached neither the trigger nor the state store for {', '.join(failed)}. "
            "Press the relay's button."
        )
    return names


def _stop_target(settings: Settings, stop: Stop, excluded: Collection[str] = ()) -> bool:
    """Send `stop` over HTTP and through the store concurrently. Return whether either succeeded."""
    urls = dict.fromkeys(settings.trigger_urls)
    stations = settings.stations or [EVERY_STATION]
    with ThreadPoolExecutor(len(urls) * len(stations) + 1) as pool:
        direct = [pool.submit(_post_stop, url, name, stop) for url in urls for name in stations]
        is_stored = _store_stop(settings, stations, stop, excluded)
    # A station has one trigger, but `EVERY_STATION` needs a response from every trigger.
    combine = all if stations == [EVERY_STATION] and direct else any
    return is_stored or combine(result.result() for result in direct)


def _post_stop(url: str, station: str, stop: Stop) -> bool:
    response = health_server.send_request(url, f"/stop/{station}", stop.model_dump_json().encode())
    return response is not None and response[0] == HTTPStatus.OK


def _store_stop(
    settings: Settings, stations: list[str], stop: Stop, excluded: Collection[str]
) -> bool:
    try:
        with closing(open_store(settings, check_binding=False)) as store:
            names = list_stations(store) if stations == [EVERY_STATION] else stations
            put = {keys.stop(n): stop.model_dump_json() for n in names if n not in excluded}
            return not put or store.commit(Change(put=put))
    except StimloopError:
        return False
