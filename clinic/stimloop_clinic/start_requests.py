"""`start_session` for a command on any host. The dashboard runs it, on the clinic's own record."""

import secrets
import time

from stimloop_clinic.context import ClinicContext
from stimloop_clinic.session_start import start_session
from stimloop_core.errors import StimloopError
from stimloop_core.state import Store, keys
from stimloop_core.state.store import Change
from stimloop_core.station.setup import Setup
from stimloop_core.wire.messages import Model

_TIMEOUT_S = 10.0


class _StartRequest(Model):
    id: str
    setup: Setup
    by: str
    use_stored_prescription: bool


class _StartResponse(Model):
    error: str | None = None


def request_session_start(
    store: Store, setup: Setup, actor: str, *, use_stored_prescription: bool = False
) -> None:
    """Return once the dashboard has begun the session, or raise the reason for its refusal."""
    station = setup.station
    if store.get(keys.lease("trigger", station)) == [None]:
        raise StimloopError(
            f"No trigger serves a station {station}. Check the name, and that its box is up."
        )
    request = _StartRequest(
        id=secrets.token_hex(8),
        setup=setup,
        by=actor,
        use_stored_prescription=use_stored_prescription,
    )
    key = keys.start_request(station)
    change = Change(expect={key: None}, put={key: request.model_dump_json()}, ttl_s=_TIMEOUT_S / 2)
    if not store.commit(change):
        raise StimloopError(f"Another session is being started at station {station}.")
    deadline = time.monotonic() + _TIMEOUT_S
    while not (text := store.get(keys.start_response(request.id))[0]):
        if time.monotonic() > deadline:
            raise StimloopError(
                "The dashboard did not answer, and only it can check the patient's record. "
                f"See that it is running and serves station {station}."
            )
        time.sleep(0.02)
    if error := _StartResponse.model_validate_json(text).error:
        raise StimloopError(error)


def serve_start_request(context: ClinicContext, station: str, request_text: str) -> None:
    key = keys.start_request(station)
    if not context.store.commit(Change(expect={key: request_text}, put={key: None})):
        return
    request, response = _StartRequest.model_validate_json(request_text), _StartResponse()
    try:
        start_session(
            context,
            request.setup,
            request.by,
            use_stored_prescription=request.use_stored_prescription,
        )
    except StimloopError as error:
        response.error = str(error)
    put = {keys.start_response(request.id): response.model_dump_json()}
    context.store.commit(Change(put=put, ttl_s=_TIMEOUT_S))
