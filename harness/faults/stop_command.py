"""The real `stimloop stop` process, paused just before it opens its first connection.

S7 counts from that instant, which site/sitecustomize.py reports.
"""

import os
import subprocess
from pathlib import Path

from harness.stack import STIMLOOP
from stimloop_core.running.clock import monotonic


class StopCommand:
    def __init__(self, *arguments):
        """Blocks until the process is about to connect."""
        python_path = [str(Path(__file__).with_name("site")), os.environ.get("PYTHONPATH", "")]
        launched_at = monotonic()
        self._process = subprocess.Popen(
            [*STIMLOOP, "stop", *arguments],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(python_path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.startup_s = float(self._process.stdout.readline()) - launched_at

    def send_stop(self, on_sent=lambda: None):
        """Resume the process, and wait for it to exit. Returns when it began to connect."""
        self._process.stdin.write("\n")
        self._process.stdin.flush()
        sent_at = float(self._process.stdout.readline())
        on_sent()
        self._process.communicate(timeout=120)
        assert self._process.returncode == 0, f"stimloop stop exited {self._process.returncode}"
        return sent_at
