"""The user's data directory and name. It imports little, since `stimloop stop` loads it first."""

import getpass
import os
from pathlib import Path


def get_data_directory() -> Path:
    if home := os.environ.get("STIMLOOP_HOME"):
        return Path(home)
    from platformdirs import user_data_path

    return user_data_path("stimloop", appauthor=False)


def get_operator_name(name: str | None) -> str:
    try:
        return name or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name, and Stop must still work.
        return "operator"
