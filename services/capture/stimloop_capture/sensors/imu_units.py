"""Infers an IMU recording's units from its magnitudes. Ambiguous ones must be specified."""

import numpy as np

from stimloop_capture.sensors.imu_columns import ACCELERATION_UNITS, G_M_S2
from stimloop_capture.sensors.sample_file import Floats
from stimloop_core.errors import StimloopError

GRAVITY_RANGE_G = (0.75, 1.25)
MAX_LINEAR_G = 0.6
WINDOW_S = 2.0  # Movement averages out over this, and gravity does not.
# A trunk that shakes by MOVING_M_S2 usually turns at 15 to 150 deg/s, so the units lie far apart.
ROTATION_SPEED_RANGES = {"rad/s": (0.05, 4.0), "deg/s": (6.0, 230.0)}
MIN_MOVING_SAMPLES = 20
STEP_BAND_S = (0.2, 0.6)  # Steps lie between these two moving averages.
MOVING_M_S2 = 1.0


def infer_acceleration_unit(
    t: Floats, values: Floats, stated_unit: str | None, source: str
) -> tuple[str, Floats]:
    """Return the unit, and the gravity vector in that unit to add if `values` lack it."""
    is_valid = (np.abs(values) < 1e9).all(axis=1) & values.any(axis=1)
    t, values = t[is_valid], values[is_valid]
    if not len(t):
        raise StimloopError(f"{source} has no row with all three axes. Export it again.")
    _, window, counts = np.unique((t - t[0]) // WINDOW_S, return_inverse=True, return_counts=True)
    means = np.column_stack([np.bincount(window, axis) / counts for axis in values.T])
    magnitude = float(np.median(np.linalg.norm(values, axis=1)))
    in_g = {unit: magnitude * scale / G_M_S2 for unit, scale in ACCELERATION_UNITS.items()}
    has_constant_component = np.quantile(np.linalg.norm(means, axis=1), 0.75) > 0.6 * magnitude
    inferred_unit = next(
        (
            u
            for u, g in in_g.items()
            if has_constant_component and GRAVITY_RANGE_G[0] < g < GRAVITY_RANGE_G[1]
        ),
        None,
    )
    if inferred_unit and stated_unit in (None, inferred_unit):
        return inferred_unit, np.zeros(3)
    if stated_unit not in ACCELERATION_UNITS:
        raise StimloopError(
            f"The unit of acceleration in {source} cannot be inferred from gravity. "
            "Give --acc-unit m/s2, g or mg."
        )
    if in_g[stated_unit] < MAX_LINEAR_G and not inferred_unit:
        return stated_unit, _estimate_vertical(t, values) * G_M_S2 / ACCELERATION_UNITS[stated_unit]
    raise StimloopError(
        f"In {source} gravity reads {magnitude:.3g}, which cannot be {stated_unit}. "
        + (f"Give --acc-unit {inferred_unit}." if inferred_unit else "Convert it to m/s2, g or mg.")
    )


def infer_rotation_unit(values: Floats, acceleration_m_s2: Floats) -> str | None:
    """Return the gyroscope's unit, or None. Both arrays have the same sample times."""
    speeds = np.hypot.reduce(values, axis=1)
    moving = np.abs(np.hypot.reduce(acceleration_m_s2, axis=1) - G_M_S2) > MOVING_M_S2
    speeds = speeds[moving & np.isfinite(speeds)]
    median_speed = np.median(speeds) if len(speeds) >= MIN_MOVING_SAMPLES else 0
    return next(
        (unit for unit, (low, high) in ROTATION_SPEED_RANGES.items() if low < median_speed < high),
        None,
    )


def _estimate_vertical(t: Floats, values: Floats) -> Floats:
    """Return the up vector. In walking, vertical acceleration is the largest and skews upward."""
    from scipy.ndimage import uniform_filter1d  # It would slow the start of a live sensor.

    rate_hz = len(t) / max(t[-1] - t[0], WINDOW_S)
    short_average, long_average = (
        uniform_filter1d(values, 1 + round(s * rate_hz), axis=0) for s in STEP_BAND_S
    )
    values, smooth = values - long_average, short_average - long_average
    axis = np.linalg.eigh(smooth.T @ smooth)[1][:, -1]
    return np.asarray(axis if ((values @ axis) ** 3).sum() > 0 else -axis)
