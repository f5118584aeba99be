"""Remove each check marked S8 or S9, in the firmware or on the host, and a test must fail."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from harness.needs import ROOT
from harness.relay.firmware import load_core_library

pytestmark = pytest.mark.system

CORE = "firmware/relay/src"
HOST = "services/trigger/stimloop_trigger"
HOST_TESTS = "signed or replayed_answers or others_can_read"


def find_marked_checks():
    for file in sorted([*(ROOT / CORE).iterdir(), *(ROOT / HOST / "relay").glob("*.py")]):
        for line_index, line in enumerate(file.read_text().splitlines()):
            if mark := re.search(r"(?://|#) (S[89])\b", line):
                name = f"{mark[1]}-{file.name}:{line_index + 1}"
                yield pytest.param(file.relative_to(ROOT), line_index, id=name)


def disable_check(line):
    line, count = re.subn(r"^( *)if \((.*?)\) (?=[a-z{])", r"\1if (false && (\2)) ", line)
    if not count:
        line, count = re.subn(r"^( *)if (.*):  #", r"\1if False and (\2):  #", line)
    assert count == 1
    return line


@pytest.fixture
def source_copy(tmp_path):
    load_core_library()  # Skips without the compiler.
    for directory in ("firmware", "harness", "tests/relay", HOST):
        shutil.copytree(
            ROOT / directory, tmp_path / directory, ignore=shutil.ignore_patterns("build")
        )
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    return tmp_path


def run_tests(source_copy, on_host):
    tests = ["--noconftest", "tests/relay/test_core.py"]
    if on_host:
        tests = ["tests/relay", "--ignore=tests/relay/test_mutations.py", "-k", HOST_TESTS]
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-xq", "--tb=no", *tests],
        cwd=source_copy,
        env=os.environ | {"PYTHONPATH": str((source_copy / HOST).parent)},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("on_host", [False, True])
def test_unchanged_copy_passes(source_copy, on_host):
    assert run_tests(source_copy, on_host).returncode == pytest.ExitCode.OK


@pytest.mark.parametrize(("file", "line_index"), list(find_marked_checks()))
def test_removing_a_check_fails_a_test(source_copy, file, line_index):
    lines = (source_copy / file).read_text().split("\n")
    lines[line_index] = disable_check(lines[line_index])
    (source_copy / file).write_text("\n".join(lines))
    result = run_tests(source_copy, on_host=file.suffix == ".py")
    assert result.returncode == pytest.ExitCode.TESTS_FAILED
    # The first test passes whatever check is gone, which shows that the change compiled.
    assert file.suffix == ".py" or " passed" in result.stdout
