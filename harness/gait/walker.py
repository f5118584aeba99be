"""Simulated trunk sensor data, with x up, y right and z forward, and a CSV writer for it."""

import numpy as np

from stimloop.simulator.wearables import ImuWalk, simulate_walk
from stimloop_features.gait.sampling import G_M_S2 as G

__all__ = ["G", "ImuWalk", "simulate_walk", "write_imu_csv"]


def write_imu_csv(path, header, *columns, separator=",", decimal="."):
    rows = (separator.join(f"{cell:.15g}" for cell in row) for row in np.column_stack(columns))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(header + "\n" + "\n".join(rows).replace(".", decimal) + "\n")
    return path
