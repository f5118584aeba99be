"""The `Stage` protocol, and the runner that chains stages in one process."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from stimloop_core.running.clock import Instant
from stimloop_core.station.setup import Setup
from stimloop_core.wire.messages import Message


class Stage(Protocol):
    """Maps one input message to output messages. It uses no socket and reads no clock."""

    def process(self, message: Any, /) -> Iterable[Message]: ...


@dataclass(frozen=True, slots=True)
class Tick:
    """A message with the current time, for stages that need it."""

    now: Instant


class PerSetup:
    """Builds a new stage for each `Setup`, and forwards only messages with that setup's epoch."""

    def __init__(self, build: Callable[[Setup], Stage]) -> None:
        self._build = build
        self._current: tuple[int, Stage] | None = None

    def process(self, message: object) -> Iterable[Message]:
        if isinstance(message, Setup):
            self._current = message.epoch, self._build(message)
        elif isinstance(message, Message) and self._current:
            epoch, stage = self._current
            if message.epoch == epoch:
                return stage.process(message)
        return ()


def run_stages(
    messages: Iterable[Message], *stages: tuple[type[Message] | tuple[type[Message], ...], Stage]
) -> Iterator[Message]:
    """Yield each message and, recursively, the outputs of the stages that accept its type."""
    for message in messages:
        yield message
        for input_types, stage in stages:
            if isinstance(message, input_types):
                yield from run_stages(stage.process(message), *stages)
