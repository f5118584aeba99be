"""Checks of Windows-specific behaviour. `make test-windows` runs them with a Windows Python."""

import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from stimloop.launcher.child import ChildProcess
from stimloop.launcher.readiness import wait_until_ready
from stimloop_core.errors import StimloopError
from stimloop_core.running.clock import monotonic

CHILD_SCRIPT = """
import signal, sys, time
from stimloop.launcher.parent_watchdog import exit_with_launcher
signal.signal(signal.SIGTERM, lambda *_: sys.exit("received SIGTERM"))
exit_with_launcher()
time.sleep(0.2)
import numpy, scipy.linalg
print("imports completed", flush=True)
while True:
    time.sleep(0.05)
"""


def check_clock_has_submillisecond_resolution():
    readings = [monotonic() for _ in range(100_000)]
    steps_s = [later - earlier for earlier, later in pairwise(readings)]
    assert min(steps_s) >= 0
    assert min(step_s for step_s in steps_s if step_s > 0) < 1e-4


def check_clock_is_shared_between_processes():
    script = "from stimloop_core.running.clock import monotonic; print(monotonic())"
    started_at = monotonic()
    child_reading = float(subprocess.check_output([sys.executable, "-c", script]))
    assert started_at < child_reading < monotonic()


def run_child(script):
    """Run `script` as a service until it is ready, stop it, and return its log."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "service.py").write_text(script)
        child = ChildProcess(
            "features", ["service"], {"PYTHONPATH": directory}, Path(directory, "log")
        )
        probes = {child.name: lambda: "" if "imports completed" in child.read_log() else None}
        try:
            wait_until_ready({child.name: child}, probes, lambda: False)
        finally:
            child.stop()
        return child.read_log()


def check_child_imports_numpy_and_exits_when_stdin_closes():
    assert "received SIGTERM" in run_child(CHILD_SCRIPT)


def check_stalled_child_is_reported_with_its_exception():
    fault = "import threading; threading.Thread(target=lambda: 1 / 0).start()"
    try:
        run_child(CHILD_SCRIPT.replace('print("imports completed", flush=True)', fault))
    except StimloopError as error:
        assert "ZeroDivisionError: division by zero" in str(error), error
    else:
        raise AssertionError("The stalled child was reported as ready.")


if __name__ == "__main__":
    assert sys.platform == "win32"
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            started_at = time.perf_counter()
            check()
            print(f"passed: {name} ({time.perf_counter() - started_at:.1f} s)")
