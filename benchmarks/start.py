"""Start-up time of short commands against importing Typer: `python -m benchmarks.start`."""

import os
import subprocess
import sys
import tempfile
import time
from statistics import median

from harness.stack import STIMLOOP

ROUND_COUNT = 9
BASELINE = "import typer"
SHORT_COMMANDS = ("--help", "stop", "exercises list", "topics")
COMMANDS = {
    BASELINE: [sys.executable, "-c", BASELINE],
    **{f"stimloop {argv}": [*STIMLOOP, *argv.split()] for argv in SHORT_COMMANDS},
}


def measure_wall_ms(command: list[str]) -> float:
    started_at = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return (time.perf_counter() - started_at) * 1000


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ["STIMLOOP_HOME"] = home
        rounds = [
            {name: measure_wall_ms(argv) for name, argv in COMMANDS.items()}
            for _ in range(ROUND_COUNT)
        ]
    medians = {name: median(timings[name] for timings in rounds) for name in COMMANDS}
    for name, ms in medians.items():
        print(f"{name:<26}{ms:6.0f} ms{ms / medians[BASELINE]:6.2f}×")


if __name__ == "__main__":
    main()
