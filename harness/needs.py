"""External test dependencies (recordings, programs). A test skips if one is missing."""

import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"

is_marked = True
"""False during a test that `make check` selects. tests/conftest.py sets it."""


def require_recording(name):
    assert is_marked, f"a test that needs the recording {name} must be marked `system`"
    path = DATA / name
    if not path.exists():
        pytest.skip(f"needs the recording ../shared/data/{name}")
    return path


def require_program(name):
    assert is_marked, f"a test that needs the program {name} must be marked `system`"
    path = shutil.which(name)
    if path is None:
        pytest.skip(f"needs the program {name}")
    return path
