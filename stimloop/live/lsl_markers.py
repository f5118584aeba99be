"""Sends events as Lab Streaming Layer markers.

The whole network can read them, so no marker identifies a person.
"""

import socket
import time
from collections.abc import Iterable, Iterator
from typing import Any

from stimloop_core.errors import StimloopError
from stimloop_core.running import clock
from stimloop_core.wire.events import ArmingChange, Stimulation
from stimloop_core.wire.messages import Message


def generate_markers(event: Message, age_s: float) -> Iterator[tuple[str, float]]:
    """Yield each marker with its age in seconds. `age_s` is the age of the deciding sample."""
    if isinstance(event, ArmingChange):
        yield f"{event.station}/{'armed' if event.armed else 'disarmed'}", age_s
    elif isinstance(event, Stimulation):
        if verdict := event.verdict:
            label = "good" if verdict.success else "poor" if verdict.judged else "not_judged"
            yield f"{event.station}/repetition/{label}", age_s + verdict.decided - verdict.end
        edge_age_s = age_s - (event.capture_to_relay_ms or 0) / 1000
        yield f"{event.station}/pulse/{event.stimulation}", edge_age_s


def open_outlet(station: str | None) -> Any:
    try:
        import pylsl
    except (ImportError, RuntimeError) as error:
        raise StimloopError("LSL needs an extra: pip install 'stimloop[lsl]'.") from error
    # A recorder reconnects by this source id after the command restarts.
    source = f"stimloop-{socket.gethostname()}-{station or 'all'}"
    info = pylsl.StreamInfo("stimloop", "Markers", 1, pylsl.IRREGULAR_RATE, "string", source)
    return pylsl.StreamOutlet(info)


def send_markers(events: Iterable[Message], outlet: Any, *, same_host: bool) -> None:
    """Push each marker to `outlet`, timestamped with its occurrence and not its arrival."""
    from pylsl import local_clock

    for event in events:
        if not isinstance(event, Stimulation | ArmingChange):
            continue
        now = local_clock()
        if same_host and event.timing.captured:
            age_s = clock.monotonic() - event.timing.captured
        else:  # Only wall clocks compare between hosts. The stages ran before `at`.
            stages = event.timing.stages_ms
            before_ms = sum(stages.get(name, 0) for name in ("pose", "features", "classifier"))
            age_s = time.time() - event.at + before_ms / 1000
        for marker, marker_age_s in generate_markers(event, age_s):
            outlet.push_sample([marker], now - marker_age_s)
