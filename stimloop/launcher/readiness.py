"""Waits until the services are ready, and distinguishes a stalled start from a slow one.

A process that imports libraries on a slow or loaded machine is always running, or waiting for a
CPU or the disk. One that can never become ready sleeps. So only idle time counts as a stall.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress

import psutil

from stimloop.launcher.child import ChildProcess
from stimloop.launcher.log_parsing import parse_last_exception
from stimloop_core.errors import StimloopError
from stimloop_core.running.startup import is_startup_task_running

IDLE_TIMEOUT_S = 4.0
"""Twice `LEASE_S`. Waiting for a killed process's lease is the longest wait of a normal start."""
_REPORTS_THREAD_STATES = psutil.LINUX
"""On other systems, a process also appears idle while it waits for a CPU or a malware scanner."""
_FALLBACK_IDLE_TIMEOUT_S = 30.0
"""On those systems, for a service that has finished importing and has logged no exception."""
STARTUP_TIMEOUT_S = 180.0
"""Bounds a start that is never idle, such as an infinite loop."""
_MIN_BUSY_CPU_SHARE = 0.25
_HEALTH_POLL_INTERVAL_S = 0.05
_ACTIVITY_POLL_INTERVAL_S = 0.2

HealthProbe = Callable[[], str | None]
"""Returns a service's problem: empty if it is ready, and None if it did not respond."""


def wait_until_ready(
    children: Mapping[str, ChildProcess],
    probes: Mapping[str, HealthProbe],
    interrupted: Callable[[], bool],
) -> None:
    """Return once each probe has passed. Raise `StimloopError` if a child exits or stalls."""
    broker = children.get("broker")
    pending = {name: _StartupTimer(children[name], broker) for name in probes}
    while pending and not interrupted():
        time.sleep(_HEALTH_POLL_INTERVAL_S)
        for name, timer in list(pending.items()):
            if exited := next((child for child in children.values() if child.has_exited), None):
                raise StimloopError(exited.describe_exit())
            timer.sample_activity()  # Before the probe, which itself wakes the service.
            if (problem := probes[name]()) == "":
                del pending[name]
            else:
                timer.check_timeouts(problem)


class _ActivityMeter:
    def __init__(self, child: ChildProcess) -> None:
        self._child = child
        self._cpu_time_s = 0.0

    def is_busy(self, interval_s: float) -> bool:
        """Whether the child is runnable, or used the CPU in the `interval_s` since last called."""
        cpu_time_s, runnable = 0.0, False
        for process in self._child.list_processes():
            with suppress(psutil.Error, OSError):  # A process or thread may exit meanwhile.
                cpu_time_s += sum(process.cpu_times()[:2])
                runnable = runnable or _has_runnable_thread(process)
        cpu_share = (cpu_time_s - self._cpu_time_s) / interval_s
        self._cpu_time_s = cpu_time_s
        return runnable or cpu_share >= _MIN_BUSY_CPU_SHARE


def _has_runnable_thread(process: psutil.Process) -> bool:
    return _REPORTS_THREAD_STATES and any(
        psutil.Process(thread.id).status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
        for thread in process.threads()
    )


class _StartupTimer:
    """Accumulates the time for which one service has been starting, and has been idle."""

    def __init__(self, service: ChildProcess, broker: ChildProcess | None) -> None:
        self._service = service
        # A service also sleeps while it waits for a broker that is still importing.
        self._dependencies = [service, broker] if broker else [service]
        self._meters = [_ActivityMeter(child) for child in self._dependencies]
        self._sampled_at = time.monotonic()
        self._elapsed_s = self._idle_s = 0.0

    def sample_activity(self) -> None:
        now = time.monotonic()
        if (interval_s := now - self._sampled_at) < _ACTIVITY_POLL_INTERVAL_S:
            return
        self._sampled_at = now
        busy_flags = [meter.is_busy(interval_s) for meter in self._meters]
        if not is_startup_task_running(self._service.read_log()):
            self._elapsed_s += interval_s
            self._idle_s += 0.0 if any(busy_flags) else interval_s

    def check_timeouts(self, problem: str | None) -> None:
        expired = self._elapsed_s > STARTUP_TIMEOUT_S
        if not expired and self._idle_s <= IDLE_TIMEOUT_S:
            return
        for child in self._dependencies:
            if exception := parse_last_exception(child.read_log()):
                raise StimloopError(
                    f"The {child.name} service cannot start: {exception} (log: {child.log})."
                )
        if not _REPORTS_THREAD_STATES and problem is None:
            self._idle_s = 0.0  # It may still be importing.
        idle_timeout_s = IDLE_TIMEOUT_S if _REPORTS_THREAD_STATES else _FALLBACK_IDLE_TIMEOUT_S
        if expired or self._idle_s > idle_timeout_s:
            symptom = (
                f"is not ready after {self._elapsed_s:.0f} s"
                if expired
                else f"has been blocked for {self._idle_s:.0f} s"
            )
            raise StimloopError(
                f"The {self._service.name} service cannot start: "
                f"{problem or f'it {symptom}'} (log: {self._service.log})."
            )
