"""Distributes models through the state store by hash, so that every host uses the same one."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from stimloop_core.errors import StimloopError
from stimloop_core.models.judge import JudgeModel, parse_model
from stimloop_core.running.stage import PerSetup, Stage
from stimloop_core.state import keys
from stimloop_core.state.store import Change, Store
from stimloop_core.station.setup import ModelRef, Setup
from stimloop_core.wire.messages import Message

if TYPE_CHECKING:
    from stimloop_core.running.runner import Station


def share_model(store: Store, model: JudgeModel) -> ModelRef:
    """Store `model` and return its reference for `Setup.model`.

    Writing that setup disarms the station, like any setup change.
    """
    reference = model.get_reference()
    store.commit(Change(put={keys.model(reference.sha256): model.model_dump_json()}))
    return reference


def read_model(store: Store, setup: Setup) -> JudgeModel | None:
    if setup.model is None:
        return None
    source = f"The model {setup.model.name}"
    [model_json] = store.get(keys.model(setup.model.sha256))
    model = parse_model(model_json, setup.exercise, source) if model_json else None
    if model is None or model.get_reference() != setup.model:
        raise StimloopError(f"{source} is missing from the state store. Start the session again.")
    return model


class PerModel:
    """As `PerSetup`. While the setup's model is missing, it reports a problem and retries."""

    def __init__(
        self, store: Store, station: "Station", build: Callable[[Setup, JudgeModel | None], Stage]
    ) -> None:
        self._station = station
        self._stages = PerSetup(lambda setup: build(setup, read_model(store, setup)))
        self._pending_setup: Setup | None = None

    def process(self, message: object) -> Iterable[Message]:
        if isinstance(message, Setup):
            self._pending_setup = message
        if self._pending_setup:
            try:
                self._stages.process(self._pending_setup)
            except StimloopError as error:
                self._station.problem = str(error)
                return ()
            self._pending_setup, self._station.problem = None, ""
        return () if isinstance(message, Setup) else self._stages.process(message)
