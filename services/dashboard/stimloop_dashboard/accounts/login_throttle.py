"""Throttles failed logins with exponential backoff."""

from collections.abc import Callable, Hashable

from stimloop_core.running import clock

FREE_ATTEMPT_COUNT = 5
MAX_BACKOFF_S = 300.0
_FAILURE_TTL_S = 3600.0


class LoginThrottle:
    """Each failed attempt after `FREE_ATTEMPT_COUNT` doubles the delay before the next.

    An attempt has weight 1 for the (username, address) pair, and 0.25 for the address and for the
    username alone. So one user's failures at a shared computer do not lock out the others.
    """

    def __init__(self, now: Callable[[], float] = clock.monotonic) -> None:
        self._now = now
        self._failures: dict[Hashable, tuple[float, float]] = {}

    def get_backoff_s(self, username: str, address: str) -> float:
        failures = (self._failures.get(key, (0, 0)) for key in _get_key_weights(username, address))
        backoffs_s = (
            failed_at
            + min(2 ** min(attempt_count - FREE_ATTEMPT_COUNT, 16), MAX_BACKOFF_S)
            - self._now()
            for attempt_count, failed_at in failures
            if attempt_count >= FREE_ATTEMPT_COUNT
        )
        return max(0.0, max(backoffs_s, default=0.0))

    def record_attempt(self, username: str, address: str) -> None:
        """Call before verifying the password, so that concurrent attempts are all counted."""
        now = self._now()
        self._failures = {k: v for k, v in self._failures.items() if now - v[1] < _FAILURE_TTL_S}
        for key, weight in _get_key_weights(username, address).items():
            self._failures[key] = (self._failures.get(key, (0, 0))[0] + weight, now)

    def record_success(self, username: str, address: str) -> None:
        for key, weight in _get_key_weights(username, address).items():
            attempt_count, failed_at = self._failures.pop(key, (0, 0))
            if weight < 1 and attempt_count > weight:
                self._failures[key] = (attempt_count - weight, failed_at)


def _get_key_weights(username: str, address: str) -> dict[Hashable, float]:
    return {(username.lower(), address): 1, (username.lower(), None): 0.25, (None, address): 0.25}
