"""Generates a new session's id, start time and software version."""

import hashlib
import secrets
import time
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from stimloop_core.wire.topics import SERVICES


@cache
def get_software_version() -> str:
    """Return the version, and a hash of the source code of core, clinic and the services."""
    digest = hashlib.sha256()
    for package in ("core", "clinic", *SERVICES):
        spec = find_spec(f"stimloop_{package}")
        assert spec and spec.origin
        for file in sorted(Path(spec.origin).parent.rglob("*.py")):
            digest.update(file.read_bytes())
    return f"{version('stimloop')}+{digest.hexdigest()[:12]}"


def create_session_fields() -> dict[str, Any]:
    """Return the `Setup` fields that identify a new session."""
    now = time.time()
    name = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(now))}-{secrets.token_hex(3)}"
    return {"session": name, "started": now, "software": get_software_version(), "ear_check": None}
