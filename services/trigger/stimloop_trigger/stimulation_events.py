"""Builds the `Stimulation` event of a request: first as an intent, then with its outcome."""

from typing import Any

from stimloop_core.station.dose import Ledger
from stimloop_core.station.setup import Setup
from stimloop_core.wire.events import Outcome, Refusal, Stimulation
from stimloop_core.wire.messages import Timing
from stimloop_trigger.gate import DeferredPulseRequest, ManualPulseRequest, Request

_UNVERIFIED_DAY_LIMIT = (
    f"{Refusal.DAY_LIMIT.message} Time while the computer was off is not counted until someone "
    "confirms the dates, on the patient's page or with `stimloop dose`."
)


def create_intent(request: Request, setup: Setup, relay: str, wall_time: float) -> Stimulation:
    fields: dict[str, Any]
    if isinstance(request, ManualPulseRequest):
        fields = {**setup.build_header(), "id": request.id, "verdict": None}
    elif isinstance(request, DeferredPulseRequest):
        fields = {**setup.build_header(), "id": request.id, "verdict": None, "deferred": True}
        fields["timing"] = Timing(captured=request.rest.observed_at)
    else:
        fields = {**request.build_header(), "id": request.repetition, "verdict": request}
    return Stimulation(
        **fields,
        at=wall_time,
        patient=setup.patient if fields["session"] == setup.session else None,
        mode=setup.prescription.mode,
        relay=relay,
        stimulation="unconfirmed",
        why="The trigger stopped before the relay answered.",
    )


def apply_outcome(
    intent: Stimulation, outcome: Outcome, refusal: Refusal | None, reason: str
) -> Stimulation:
    """Return a copy of `intent` with `outcome`. An empty `reason` defaults to `refusal`'s."""
    reason = reason or (refusal.message if refusal else "")
    return intent.model_copy(update={"stimulation": outcome, "refusal": refusal, "why": reason})


def record_transit_time(timing: Timing, now: float) -> None:
    """A late verdict has no `capture_to_relay_ms`, so only `transit` shows a queueing delay."""
    age_ms = (now - timing.captured) * 1000
    timing.stages_ms["transit"] = round(max(0.0, age_ms - sum(timing.stages_ms.values())), 3)


def describe_day_limit(ledger: Ledger, reserved_count: int) -> str:
    """Return the reason for a `Refusal.DAY_LIMIT` at a clinic."""
    reason = _UNVERIFIED_DAY_LIMIT if ledger.gaps else Refusal.DAY_LIMIT.message
    if reserved_count:
        reason += f" {reserved_count} pulses are reserved for the home kit."
    return reason
