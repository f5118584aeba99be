"""The protocol that carries a browser's frames to capture, through the dashboard's memory.

Frames never pass through the broker.

Capture listens, and stores a `FrameChannelAddress`. The dashboard connects and sends the secret.
Capture then issues tickets, and the page may send one frame for each, so that no frames queue.
"""

import struct

from pydantic import Field

from stimloop_core.wire.messages import Model

MAX_FRAME_BYTES = 512_000
"""About four times the size of a 720p JPEG of a room."""
TICKET = struct.Struct("!d")
"""A ticket: the time at which capture issued it, in seconds on capture's clock."""
LENGTH = struct.Struct("!I")
"""The length prefix that the dashboard adds to each message from the page."""
STAMP = struct.Struct("!ddd")
"""The header of each JPEG: its ticket, then the ticket's arrival time and the frame's capture
time, both on the page's clock."""


class FrameChannelAddress(Model):
    session: str
    host: str
    port: int
    secret: str = Field(repr=False)
