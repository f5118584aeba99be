"""Optimistic concurrency: an edit names the version of the object that its author read."""

import hashlib
import secrets

from stimloop_core.errors import StimloopError

INITIAL_VERSION = "0"
"""The version of an object that has not been written since versions were introduced."""


class StaleVersionError(StimloopError):
    """The object has changed since the version that the edit names."""


class VersionRequiredError(StimloopError):
    """The edit is allowed only if it names a version."""


def generate_version() -> str:
    """Return a random version. A counter would repeat after an erasure or a restore."""
    return secrets.token_hex(8)


def compute_version(content: str) -> str:
    """Return the version of an object that stores none, from its `content`."""
    return hashlib.sha256(content.encode()).hexdigest()[:16]


def require_version(subject: str, version: str, expected_version: str | None) -> None:
    """Raise unless `expected_version` is `version`, or None for an unconditional edit."""
    if expected_version not in (None, version):
        raise StaleVersionError(
            f"{subject} has changed since you loaded it, so your change was not saved. "
            "Copy anything that you typed, reload, and check the current values before you save."
        )
