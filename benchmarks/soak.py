"""One long armed session: memory and latency in each sixth of it.

python -m benchmarks.soak [--minutes N]
"""

import argparse
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from benchmarks.stack import MB
from harness.stack import LauncherProcess
from stimloop_clinic.storage.record import Record
from stimloop_core.errors import StimloopError
from stimloop_core.settings import load_settings
from stimloop_core.state import open_store
from stimloop_core.station import control

INTERVAL_COUNT = 6
PRESCRIPTION = 'patient = "soak"\ndose = { per_session = 1000, per_day = 2000 }\n'


def keep_armed(deadline: float) -> int:
    """Returns how often the station had to be armed."""
    store, arm_count = open_store(load_settings()), 0
    while time.time() < deadline:
        with suppress(StimloopError):
            if not control.read_arming(store, "main").armed:
                arm_count += control.arm_station(store, "main", "soak").armed
        time.sleep(1)
    return arm_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    interval_s = parser.parse_args().minutes * 60 / INTERVAL_COUNT
    with tempfile.TemporaryDirectory() as directory:
        os.environ["STIMLOOP_HOME"], home = directory, Path(directory)
        (home / "soak.toml").write_text(PRESCRIPTION)
        with LauncherProcess(
            "run", "--source", "simulator", "--prescription", home / "soak.toml"
        ) as run:
            # A service that died and was restarted would raise here, not pass unseen.
            processes = run.get_children() | {"launcher": psutil.Process(run.process.pid)}
            started_at = time.time()
            print("minute armings load  PSS MB:", *processes)
            for interval in range(1, INTERVAL_COUNT + 1):
                arm_count = keep_armed(started_at + interval * interval_s)
                sizes = [
                    round(process.memory_full_info().pss / MB) for process in processes.values()
                ]
                minute, load = interval * interval_s / 60, os.getloadavg()[1]
                row = f"{minute:6.0f}{arm_count:8}{load:5.1f}{sum(sizes):8}:"
                print(row, *sizes, flush=True)
            summary = run.finish()
        with Record(home / "record.sqlite") as record:
            pulses = [
                e for e in record.list_stimulations(summary["session"]) if e.capture_to_relay_ms
            ]
        stored_mb = (home / "record.sqlite").stat().st_size / MB
    print(f"frames {summary['frames']}, dropped {summary['dropped']}, stored {stored_mb:.0f} MB")
    print("minute pulses  median ms: pose, capture to relay")
    for interval in range(INTERVAL_COUNT):
        if window := [
            event for event in pulses if (event.at - started_at) // interval_s == interval
        ]:
            pose_ms = median(event.timing.stages_ms["pose"] for event in window)
            total_ms = median(event.capture_to_relay_ms for event in window)
            print(
                f"{(interval + 1) * interval_s / 60:6.0f}{len(window):7}"
                f"{pose_ms:16.1f}{total_ms:8.1f}"
            )


if __name__ == "__main__":
    main()
