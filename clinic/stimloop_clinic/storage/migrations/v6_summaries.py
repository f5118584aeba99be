"""Discards the cached summaries, which were computed from each session's last setup.

The recorder recomputes them. Until it has, a reader computes one from the session's events.
"""

STATEMENTS = ("UPDATE summaries SET body = NULL",)
