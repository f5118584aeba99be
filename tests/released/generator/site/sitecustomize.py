"""Moves the wall clock of every generator process into the past, and fixes its boot id.

The fixtures then behave identically on every later date and host, the generating one included.
"""

import os
import time

from stimloop_core.running import clock

_OFFSET_S = float(os.environ["FIXTURE_CLOCK_OFFSET_S"])
_read_wall_clock = time.time
time.time = lambda: _read_wall_clock() + _OFFSET_S
clock._boot = lambda: "fixture-boot"
