"""A device that publishes its own samples on the broker."""

import threading
from collections import deque

import numpy as np

from stimloop_capture.sensors.blocks import BLOCK_S, Block
from stimloop_core.errors import StimloopError
from stimloop_core.running.clock import monotonic
from stimloop_core.wire.sensors import DeviceSamples

_MAX_QUEUED_MESSAGES = 200
_MIN_READ_INTERVAL_S, _MAX_READ_INTERVAL_S = 0.9 * BLOCK_S, 1.2 * BLOCK_S
"""A device that publishes every `BLOCK_S` is read as each message arrives, despite jitter."""


class MqttSensor:
    name = "the publishing device"
    local = False

    def __init__(self) -> None:
        self._queue: deque[tuple[DeviceSamples, float]] = deque(maxlen=_MAX_QUEUED_MESSAGES)
        self._block_ready = threading.Event()
        self._last_read_arrival = 0.0

    def enqueue_message(self, message: DeviceSamples) -> None:
        """Queue `message` with its arrival time. Called on the bus's thread."""
        self._queue.append((message, arrived := monotonic()))
        if arrived - self._last_read_arrival >= _MIN_READ_INTERVAL_S:
            self._block_ready.set()

    def wait_for_block(self) -> bool:
        """Return True once a message completes a block, or False after `_MAX_READ_INTERVAL_S`."""
        is_ready = self._block_ready.wait(_MAX_READ_INTERVAL_S)
        self._block_ready.clear()
        return is_ready

    def read(self) -> tuple[Block | None, float]:
        if not self._queue:
            return None, monotonic()
        messages, arrivals = zip(
            *(self._queue.popleft() for _ in range(len(self._queue))), strict=True
        )
        self._last_read_arrival = arrivals[-1]
        if len({(m.rate_hz, len(m.rows[0]), *m.channels) for m in messages}) > 1:
            raise StimloopError(f"The channels or the rate of {self.name} have changed.")
        rate_hz, channels = messages[0].rate_hz, tuple(messages[0].channels)
        t = np.concatenate([m.t + np.arange(len(m.rows)) / rate_hz for m in messages])
        values = np.array([row for m in messages for row in m.rows], dtype=float)
        block = Block(t, values, rate_hz, channels)
        if len(messages) > 1:
            block = block.select_rows(np.argsort(t, kind="stable"))
        return block, arrivals[-1]

    def close(self) -> None:
        self._queue.clear()
