"""The host's clocks. Runners and drivers read them; stages receive the time in a `Tick`."""

import ctypes
import sys
import time
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

_TimexBuffer = ctypes.c_char * 512


class Instant(NamedTuple):
    """A monotonic and a wall clock reading. `monotonic` is comparable only within one `boot`."""

    monotonic: float
    wall: float
    boot: str
    is_synchronized: bool = False
    """Whether the kernel reports that a time server keeps `wall` correct."""


def monotonic() -> float:
    """Return the system-wide monotonic time in seconds, comparable across processes."""
    if sys.platform == "linux":
        # CLOCK_BOOTTIME includes suspended time, so a frame from before a suspend is stale.
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    if sys.platform == "win32":
        # Before Python 3.13, time.monotonic has a resolution of 15.6 ms there. perf_counter is
        # QueryPerformanceCounter, and system-wide since Python 3.10.
        return time.perf_counter()
    return time.monotonic()


@cache
def _get_boot_id() -> str:
    if sys.platform == "linux":
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    import psutil

    return str(round(psutil.boot_time() / 60))


@cache
def _load_adjtimex() -> Callable[[object], int] | None:
    return ctypes.CDLL(None).adjtimex if sys.platform == "linux" else None


@lru_cache(maxsize=1)
def _is_synchronized(_monotonic_s: int, _wall_offset_s: int) -> bool:
    """The arguments are the cache key: it changes each second, and when the date is set.

    A zeroed `struct timex` makes adjtimex(2) read-only. It returns 5 for TIME_ERROR.
    """
    adjtimex = _load_adjtimex()
    return adjtimex is not None and 0 <= adjtimex(_TimexBuffer()) < 5


def now() -> Instant:
    monotonic_s, wall_s = monotonic(), time.time()
    is_synchronized = _is_synchronized(int(monotonic_s), int(wall_s - monotonic_s))
    return Instant(monotonic_s, wall_s, _get_boot_id(), is_synchronized)
