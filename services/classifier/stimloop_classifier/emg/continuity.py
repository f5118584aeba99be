"""Checks that EMG windows are consecutive."""

from stimloop_core.models.emg import STEP_S


def is_consecutive(t: float, previous_t: float | None) -> bool:
    """False for the first window, and after one was lost, repeated or late."""
    return previous_t is not None and 0.5 * STEP_S < t - previous_t < 1.5 * STEP_S
