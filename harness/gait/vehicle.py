"""Simulated trunk acceleration of a passenger, with x up, y right and z forward."""

import numpy as np
from scipy import signal

from stimloop_features.gait.sampling import G_M_S2, RATE_HZ

RIDE_KINDS = ("independent", "pitching", "rolling", "periodic", "joints", "broadband")


def simulate_resonance(rng, sample_count, centre_hz, relative_bandwidth):
    """Return band-passed noise with a root mean square of 1."""
    band_hz = centre_hz * np.array([1 - relative_bandwidth / 2, 1 + relative_bandwidth / 2])
    sections = signal.butter(2, band_hz, "bandpass", fs=RATE_HZ, output="sos")
    noise = signal.sosfilt(sections, rng.normal(size=2 * sample_count))[sample_count:]
    return noise / noise.std()


def simulate_ride(kind, seed, duration_s=60):
    """Return times and accelerations. `seed` also selects the frequencies and amplitudes.

    independent: each axis is noise in the band of the suspension's resonance.
    pitching: the fore-aft acceleration is the delayed bounce, as in a seat above the pitch axis.
    rolling: pitching, with a lateral resonance at 0.5 to 1.5 Hz, which includes stride rates.
    periodic: pitching, with a sinusoidal bounce, as from an unbalanced wheel.
    joints: evenly spaced impacts excite all three axes, as on rails or concrete slabs.
    broadband: the horizontal axes are noise from near 0 Hz to between 2 and 20 Hz.
    """
    rng = np.random.default_rng([seed, RIDE_KINDS.index(kind)])
    t = np.arange(duration_s * RATE_HZ) / RATE_HZ
    bounce_hz, bandwidth = rng.uniform(1.1, 2.3), rng.uniform(0.1, 0.6)
    up, right, forward = (simulate_resonance(rng, len(t), bounce_hz, bandwidth) for _ in range(3))
    if kind == "periodic":
        up = np.sqrt(2) * np.sin(2 * np.pi * bounce_hz * t) + 0.1 * up
    if kind == "joints":
        since_impact_s = t % (1 / bounce_hz)
        response = np.exp(-4 * since_impact_s) * np.sin(2 * np.pi * 2 * since_impact_s)
        up = (response - response.mean()) / response.std() + 0.2 * up
        right = np.roll(up, rng.integers(50)) + 0.5 * right
    if kind == "broadband":
        right, forward = (simulate_resonance(rng, len(t), rng.uniform(1, 10), 1.9) for _ in "yz")
    elif kind != "independent":
        forward = np.roll(up, rng.integers(50)) + rng.uniform(0.1, 0.7) * forward
    if kind == "rolling":
        right = simulate_resonance(rng, len(t), rng.uniform(0.5, 1.5), rng.uniform(0.3, 1))
    gains = rng.uniform(0.7, 2.5) * np.array([1, *rng.uniform(0.15, 0.7, 2)])
    vibration = rng.normal(0, rng.uniform(0.02, 0.3), (len(t), 3))
    return t, np.column_stack([up, right, forward]) * gains + vibration + [G_M_S2, 0, 0]
