"""Runs the main job with an installed stimloop and checks its pulse count.

    python -m tests.install.main_job [--min-pulses N] -- COMMAND_PREFIX...

COMMAND_PREFIX starts stimloop, for example `/opt/env/bin/stimloop` or `wine python -m stimloop`.
This module needs only the standard library.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
VIDEO = ROOT.parent / "shared/data/video/tango_backward_steps.webm"
EXPECTED_PULSES = 4
TIMEOUT_S = 300


class MainJobError(AssertionError):
    pass


def run_main_job(command_prefix, min_pulses=EXPECTED_PULSES, *, source=VIDEO, env=None):
    """Return the job's JSON report, or raise MainJobError.

    The job runs in a temporary directory outside the checkout, which is also its STIMLOOP_HOME.
    `source` is the video's path as the command sees it. `env` overrides environment variables.
    More than EXPECTED_PULSES is always a failure.
    """
    if not VIDEO.is_file():
        raise MainJobError(f"The recording {VIDEO} is missing.")
    arguments = ["run", "--source", source, "--arm", "--headless", "--json"]
    command = [str(argument) for argument in (*command_prefix, *arguments)]
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name == "STIMLOOP_WEIGHTS" or not name.startswith(("STIMLOOP_", "PYTHONPATH"))
    }
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        result = subprocess.run(
            command,
            cwd=directory,
            env=inherited | {"STIMLOOP_HOME": directory} | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            timeout=TIMEOUT_S,
            check=False,
        )
    if result.returncode != 0:
        raise MainJobError(f"{shlex.join(command)} exited with status {result.returncode}.")
    report = json.loads(result.stdout)
    if not min_pulses <= report["pulses"] <= EXPECTED_PULSES:
        raise MainJobError(
            f"pulses is {report['pulses']}; expected {min_pulses} to {EXPECTED_PULSES}.\n"
            + json.dumps(report, indent=1)
        )
    return report


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--min-pulses", type=int, default=EXPECTED_PULSES)
    parser.add_argument("--source", default=VIDEO, help="the video's path as the command sees it")
    parser.add_argument("command_prefix", nargs="+")
    options = parser.parse_args()
    try:
        report = run_main_job(options.command_prefix, options.min_pulses, source=options.source)
    except (MainJobError, subprocess.TimeoutExpired) as error:
        sys.exit(str(error))
    print(f"pulses: {report['pulses']}, latency_ms: {json.dumps(report['latency_ms'])}")


if __name__ == "__main__":
    main()
