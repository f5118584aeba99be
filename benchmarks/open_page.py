"""What a live page in Chromium, on the same machine, adds to capture-to-relay latency.

No page, an open one and a stalled one take turns within one session, so that drift touches all
alike. A stalled page is a browser whose processes are suspended with its connection open.
"""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

import numpy as np
import psutil
from playwright.sync_api import Browser, expect

from harness.browser import launch_chromium, open_page
from harness.stack import LauncherProcess
from stimloop_clinic.storage.record import Record
from stimloop_core.settings import load_settings

CONDITIONS = ("no page", "open", "stalled")
INTERVAL_S = 20
WARM_UP_S = 2


def list_browser_processes() -> list[psutil.Process]:
    processes = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            processes += [process] if "chrom" in process.name() else []
    return processes


def get_cpu_time_s(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes if process.is_running())


@contextmanager
def keep_page_open(browser: Browser, link: str, stalled: bool) -> Iterator[None]:
    with open_page(browser, link) as page:
        expect(page.locator("#connection")).to_have_text("Live")
        suspended = list_browser_processes() if stalled else []
        try:
            for process in suspended:
                process.suspend()
            yield
        finally:
            for process in suspended:
                process.resume()


def compare_page_conditions(seconds: float, arguments: list[str]) -> None:
    intervals, cpu_s = defaultdict(list), Counter()
    round_count = max(1, round(seconds / INTERVAL_S))
    with (
        LauncherProcess("run", "--source", "simulator", "--arm", *arguments) as run,
        launch_chromium() as browser,
    ):
        for interval_index in range(round_count * len(CONDITIONS)):
            # Shifted each round, so that no condition keeps meeting the same part of the lap.
            condition = CONDITIONS[
                (interval_index + interval_index // len(CONDITIONS)) % len(CONDITIONS)
            ]
            page = keep_page_open(browser, run.running.page, condition == "stalled")
            with nullcontext() if condition == "no page" else page:
                time.sleep(WARM_UP_S)
                groups = {
                    "dashboard": [run.get_children()["dashboard"]],
                    "browser": list_browser_processes(),
                }
                start_time, cpu_before_s = (
                    time.time(),
                    {name: get_cpu_time_s(members) for name, members in groups.items()},
                )
                time.sleep(INTERVAL_S)
                intervals[condition].append((start_time, time.time()))
                for name, processes in groups.items():
                    cpu_s[condition, name] += max(0, get_cpu_time_s(processes) - cpu_before_s[name])
        session = run.finish()["session"]
    with Record(load_settings().data_file("record.sqlite")) as record:
        pulses = [event for event in record.list_stimulations(session) if event.capture_to_relay_ms]

    print(f"load {os.getloadavg()[0]:.1f}; CPU is in % of a core")
    print("page     pulses  p50 ms  p90 ms  change in p50 (95%)     dashboard  browser")
    rng, baseline = np.random.default_rng(0), None
    for condition in CONDITIONS:
        latencies_ms = [
            e.capture_to_relay_ms for e in pulses for a, b in intervals[condition] if a <= e.at < b
        ]
        change = "too few pulses"
        p50, p90 = np.percentile(latencies_ms or [np.nan], (50, 90))
        if latencies_ms:
            medians = np.median(rng.choice(latencies_ms, (2000, len(latencies_ms))), axis=1)
            baseline = (p50, medians) if condition == "no page" else baseline
        if condition == "no page":
            change = ""
        elif latencies_ms and baseline:
            low, high = np.percentile(medians / baseline[1] - 1, (2.5, 97.5))
            change = f"{p50 / baseline[0] - 1:+.1%} ({low:+.0%} to {high:+.0%})"
        cpu_percentages = [
            100 * cpu_s[condition, name] / (round_count * INTERVAL_S) for name in groups
        ]
        print(
            f"{condition:<8} {len(latencies_ms):6} {p50:7.2f} {p90:7.2f}  {change:<23} "
            f"{cpu_percentages[0]:9.1f} {cpu_percentages[1]:8.1f}"
        )
