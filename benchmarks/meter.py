"""Measures the CPU time and peak memory of one `stimloop` command."""

import compileall
import json
import subprocess
import sys
from typing import Any

from harness.needs import ROOT
from harness.stack import STIMLOOP

# A child's peak memory starts at its parent's, so a small intermediate process runs it.
_METER = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print([used.ru_utime + used.ru_stime, used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)])
sys.exit(status)
"""


def compile_bytecode() -> None:
    """As pip does on installing, which it did for mediapipe. A checkout may have no bytecode."""
    for name in ("stimloop", "core", "clinic", "services"):
        compileall.compile_dir(ROOT / name, quiet=1)


def measure_command(arguments: list[str], **options: Any) -> tuple[float, float]:
    """CPU seconds and peak megabytes."""
    command = [sys.executable, "-c", _METER, *STIMLOOP, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if result.returncode:
        sys.exit(f"`stimloop {' '.join(arguments)}` failed. {result.stderr}")
    cpu_s, peak_mb = json.loads(result.stdout)
    return cpu_s, peak_mb
