"""Converts between the host's clock and the relay's."""

import math

MAX_DRIFT = 0.10
"""How much slower than the host's the relay's clock may run. A crystal is within 0.01 %; the
board may fall back on an RC oscillator, which is within a few per cent."""

EDGE_GUARD_S = 0.001
"""Far more than the few instructions between the relay's last clock read and the edge."""

_WRAP_PERIOD_US = 2**32


class RelayClock:
    """Computes a lower bound on the relay's clock at a given host time.

    A reading is taken before it is received, whatever the latency. Extrapolating from its receipt
    at the slowest clock rate can therefore only make a deadline earlier.
    """

    def __init__(self, reading_us: int, received_at: float) -> None:
        self._reading_us = reading_us
        self._received_at = received_at

    def add_reading(self, reading_us: int, received_at: float) -> None:
        """Store `reading_us` if it gives a tighter bound than the stored reading."""
        if self._compute_offset_us(reading_us) >= self._compute_min_elapsed_us(received_at):
            self._reading_us, self._received_at = reading_us, received_at

    def to_relay_deadline_us(self, deadline: float) -> int:
        """Return a relay clock value that is reached no later than the host time `deadline`."""
        return (
            self._reading_us + self._compute_min_elapsed_us(deadline - EDGE_GUARD_S)
        ) % _WRAP_PERIOD_US

    def to_host_time(self, reading_us: int) -> float:
        """Return the host time of `reading_us`, late by about the lowest recent one-way latency."""
        return self._received_at + self._compute_offset_us(reading_us) / 1e6

    def _compute_min_elapsed_us(self, host_time: float) -> int:
        elapsed_s = host_time - self._received_at
        return math.floor((elapsed_s - MAX_DRIFT * abs(elapsed_s)) * 1e6)

    def _compute_offset_us(self, reading_us: int) -> int:
        return (
            reading_us - self._reading_us + _WRAP_PERIOD_US // 2
        ) % _WRAP_PERIOD_US - _WRAP_PERIOD_US // 2
