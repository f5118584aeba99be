"""The journal's entry types.

A pulse appears twice under one id: as `unconfirmed` before the order is sent to the relay, and then
with its outcome. The later entry replaces the earlier, so an intent with no outcome stays
`unconfirmed`.
"""

from typing import Annotated

from pydantic import Field, TypeAdapter

from stimloop_core.station.setup import Setup
from stimloop_core.wire.events import ArmingChange, Stimulation, TrialAct

Entry = Setup | Stimulation | ArmingChange | TrialAct
ENTRY: TypeAdapter[Entry] = TypeAdapter(Annotated[Entry, Field(discriminator="kind")])
