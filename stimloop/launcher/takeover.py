"""Prepares the state store for a launcher, before any of its services starts."""

from stimloop_clinic.context import ClinicContext
from stimloop_clinic.dose import replace_abandoned_session
from stimloop_clinic.store_ownership import claim_store
from stimloop_core.running.launchers import list_running_launchers
from stimloop_core.state.setups import read_setups


def take_over_station(context: ClinicContext) -> None:
    """Claim the store, and end the sessions that killed launchers left behind.

    Such a session would open its source again, and would keep its patient from beginning another.
    A Redis may also serve other hosts, so there only this launcher's station is ended.
    """
    settings = context.settings
    claim_store(context.record, context.store)
    launchers = list_running_launchers(settings.model_copy(update={"stations": []}))
    live_stations = {launcher.station for launcher in launchers}
    for setup in read_setups(context.store):
        is_abandoned = not settings.redis and setup.station not in live_stations
        if setup.source and (setup.station == settings.station or is_abandoned):
            replace_abandoned_session(context, setup)
