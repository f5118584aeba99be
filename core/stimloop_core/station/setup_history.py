"""The setups of one session, looked up by epoch."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence

from stimloop_core.station.setup import Setup
from stimloop_core.wire.events import ArmingChange, Stimulation

_SETUP_CHANGED = "The setup or prescription has changed."
_SESSION_ENDED = "The session has ended."


class SetupHistory:
    """Holds the setups under which a session ran. The idle setup that ends it is excluded."""

    def __init__(self, setups: Iterable[Setup]) -> None:
        self.setups = sorted((s for s in setups if s.source), key=lambda setup: setup.epoch)
        self._epochs = [setup.epoch for setup in self.setups]

    @property
    def initial(self) -> Setup:
        """The first setup. Read from it only what is constant in a session, such as the sensor."""
        return self.setups[0]

    def get_setup(self, epoch: int) -> Setup:
        """Return the setup that was in force at `epoch`."""
        return self.setups[max(0, bisect_right(self._epochs, epoch) - 1)]

    def select_pulse_setups(self, events: Sequence[Stimulation]) -> list[Setup]:
        """Return the setups of the pulses in `events`, in epoch order.

        Without a pulse, return the setup of the newest event, or without an event the newest setup.
        """
        epochs = {event.epoch for event in events if event.stimulation != "withheld"}
        epochs = epochs or {max((event.epoch for event in events), default=self._epochs[-1])}
        setups = {setup.epoch: setup for setup in map(self.get_setup, sorted(epochs))}
        return list(setups.values())

    def correct_reason(self, change: ArmingChange) -> ArmingChange:
        """Reword a disarming that reports a setup change although no further setup followed.

        Version 1 of the trigger stored that reason for the end of a session.
        """
        if change.why == _SETUP_CHANGED and change.epoch >= self._epochs[-1]:
            return change.model_copy(update={"why": _SESSION_ENDED})
        return change
