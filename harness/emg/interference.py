"""Simulated hum and stimulator trains of unit root mean square, and seeded trials with them."""

import numpy as np
from scipy import signal

from stimloop.emg.labelled_windows import LabelledWindows
from stimloop.emg.training import train_model
from stimloop_classifier.emg.decoder import GestureDecoder
from stimloop_classifier.emg.earning import HeldGesture, StrongEffort
from stimloop_core.models.emg import Montage
from stimloop_features.emg.windows import EmgFeatures

ANALOG_RATE_HZ = 40_000
SOURCES = ("hum", "train")
SAMPLE_RATES_HZ = (128, 200, 250, 256, 500, 1000, 2000)


def normalize_rms(samples):
    return samples / max(np.sqrt(np.square(samples).mean()), 1e-12)


def simulate_hum(rng, sample_count, rate_hz, channel_count):
    """50 or 60 Hz within 1 Hz, with drift, up to 7 harmonics and amplitude modulation."""
    t = np.arange(sample_count)[:, None] / rate_hz
    frequency_hz = rng.choice([50, 60]) + rng.uniform(-1, 1) ** 3
    phase = 2 * np.pi * (frequency_hz * t + rng.uniform(-0.05, 0.05) * t**2)
    hum = sum(
        rng.uniform(0.2, 1, channel_count)
        / order
        * np.sin(order * phase + rng.uniform(0, 2 * np.pi, channel_count))
        for order in range(1, rng.integers(2, 9))
    )
    modulation = rng.choice([0, 0.2, 0.6]) * np.sin(2 * np.pi * rng.uniform(0.3, 3) * t)
    return normalize_rms(hum * (1 + modulation))


def simulate_train(rng, sample_count, rate_hz, channel_count, frequency_hz):
    """Monophasic or biphasic pulses of 0.05 to 1 ms with an exponential tail of up to 8 ms.

    Half of the simulated amplifiers have no anti-aliasing filter.
    """
    analog_t = np.arange(round(sample_count / rate_hz * ANALOG_RATE_HZ)) / ANALOG_RATE_HZ
    period_s = 1 / (frequency_hz * rng.uniform(0.995, 1.005))
    since_pulse_s = (analog_t + rng.uniform(0, period_s)) % period_s
    width_s = rng.choice([0.05, 0.1, 0.25, 0.5, 1]) / 1000
    analog = 1.0 * (since_pulse_s < width_s)
    if rng.random() < 0.5:
        analog -= (since_pulse_s >= width_s) & (since_pulse_s < 2 * width_s)
    analog += rng.choice([0, 0.05, 0.5]) * np.exp(-since_pulse_s / rng.uniform(0.0005, 0.008))
    if rng.random() < 0.5:
        sections = signal.butter(2, 0.45 * rate_hz, fs=ANALOG_RATE_HZ, output="sos")
        analog = signal.sosfilt(sections, analog)
    samples = np.interp(np.arange(sample_count) / rate_hz, analog_t, analog)
    return normalize_rms(np.outer(samples, rng.uniform(-1, 1, channel_count)))


def simulate_interference(rng, source, *shape):
    """`source` is "hum" or "train". Half of the trains are at 25 or 30 Hz, the rest at 1 to 120."""
    if source == "hum":
        return simulate_hum(rng, *shape)
    frequency_hz = rng.choice([30, 25, rng.integers(1, 121), rng.integers(1, 21)])
    return simulate_train(rng, *shape, frequency_hz)


def draw_montage(rng):
    rate_hz, channel_count = rng.choice(SAMPLE_RATES_HZ), rng.choice([1, 2, 4, 8])
    return Montage(channels=[f"ch{index}" for index in range(channel_count)], rate_hz=rate_hz)


def draw_duration_s(rng, source):
    return rng.uniform(0.2, 2) if source == "hum" else rng.choice([0.25, 0.5, 0.5, 1])


def count_successes(attempts):
    return sum(attempt.success for attempt in attempts if attempt)


def run_effort_trial(seed, source, force=0.0, is_steady=False):
    """Count `StrongEffort`'s successes when interference coincides with a sixth contraction.

    `force` is relative to the first five contractions. So is the interference's amplitude: 0.5 to
    100 at rest, 0.5 to 3 in a contraction, and 0.1 to 1 if it lasts throughout (`is_steady`).
    """
    rng = np.random.default_rng([seed, source == "hum"])
    montage = draw_montage(rng)
    rate_hz, channel_count = montage.rate_hz, len(montage.channels)
    t = np.arange(13 * rate_hz) / rate_hz
    level = rng.uniform(6, 30)
    levels = np.where((t < 7.5) & (t % 1.5 > 0.8), level, 1.0)
    levels[(t > 10.5) & (t < 12)] = max(1, force * level)
    samples = rng.normal(size=(len(t), channel_count)) * levels[:, None]
    duration_s = draw_duration_s(rng, source)
    start_s, amplitude = rng.uniform(10.4, 11), 10 ** rng.uniform(-0.3, 0.5 if force else 2)
    if source == "hum" and rng.random() < 0.5:
        start_s, duration_s = start_s - 2.5, duration_s + 2.5
    if is_steady:
        start_s, duration_s, amplitude = 0, 13, 10 ** rng.uniform(-1, 0)
    is_active = (t >= start_s) & (t < start_s + duration_s)
    interference = simulate_interference(rng, source, is_active.sum(), rate_hz, channel_count)
    samples[is_active] += amplitude * level * interference
    return count_successes(map(StrongEffort().process, EmgFeatures(montage).push(t, samples)))


def run_gesture_trial(seed, source, is_holding=False):
    """Count `HeldGesture`'s successes, with a 0.5 s hold, after interference starts.

    At rest, the interference has about the target's amplitude on each channel. With `is_holding`,
    the hand keeps a target that has succeeded, and the interference imitates another gesture.
    """
    rng = np.random.default_rng([seed, source == "hum"])
    montage = draw_montage(rng)
    rate_hz, channel_count = round(montage.rate_hz), len(montage.channels)
    levels = {
        "rest": np.ones(channel_count),
        "target": rng.uniform(3, 20, channel_count),
        "other": rng.uniform(30, 60, channel_count),
    }

    def simulate_script(gestures):
        labels = np.repeat(gestures, rate_hz)
        amplitudes = np.repeat([levels[gesture] for gesture in gestures], rate_hz, axis=0)
        return np.arange(len(labels)) / rate_hz, rng.normal(0, amplitudes), labels

    calibration = simulate_script(np.repeat(list(levels), 3))
    model = train_model([LabelledWindows.from_samples("trial", montage, *calibration)])
    t, samples, _ = simulate_script(["rest", *["target" if is_holding else "rest"] * 7])
    duration_s = draw_duration_s(rng, source) * (2 if source == "hum" else 1)
    is_active = (t >= 3) & (t < 3 + duration_s)
    interference = simulate_interference(rng, source, is_active.sum(), rate_hz, channel_count)
    amplitudes = levels["other" if is_holding else "target"] * rng.uniform(0.7, 1.5)
    samples[is_active] += amplitudes * np.column_stack([*map(normalize_rms, interference.T)])
    decisions = map(GestureDecoder(model).decide, EmgFeatures(montage).push(t, samples))
    attempts = map(HeldGesture("target", 0.5).process, decisions)
    return count_successes(attempt for attempt in attempts if attempt and attempt.end > 3)
