"""Simulated EMG: noise whose level on each channel depends on the gesture."""

import numpy as np

from stimloop.emg.labelled_windows import LabelledWindows
from stimloop_classifier.emg.decoder import GestureDecoder
from stimloop_core.models.emg import Montage
from stimloop_features.emg.windows import EmgFeatures

MONTAGE = Montage(channels=["ch1", "ch2", "ch3", "ch4"], rate_hz=500)
LEVELS = {
    "rest": [2, 2, 2, 2],
    "flex": [40, 20, 4, 4],
    "extend": [4, 4, 20, 40],
    "strange": [900, 2, 900, 2],
}
CALIBRATION = [("rest", 3), ("flex", 3), ("extend", 3)]


def simulate_emg(script, seed=0, rate_hz=500):
    """Times, samples and labels, for a list of (gesture, seconds)."""
    labels = [gesture for gesture, seconds in script for _ in range(round(seconds * rate_hz))]
    levels = np.array([LEVELS[label] for label in labels])
    samples = np.random.default_rng(seed).normal(size=levels.shape) * levels
    return np.arange(len(labels)) / rate_hz, samples.round(2), labels


def make_labelled_windows(script=CALIBRATION, seed=0):
    return LabelledWindows.from_samples("simulated", MONTAGE, *simulate_emg(script, seed))


def extract_windows(t, samples, montage=MONTAGE):
    return EmgFeatures(montage).push(t, samples)


def decode_samples(model, t, samples):
    decoder = GestureDecoder(model)
    return [decoder.decide(window) for window in extract_windows(t, samples)]


def make_csv(script=CALIBRATION, seed=0, rate_hz=500):
    rows = zip(*simulate_emg(script, seed, rate_hz), strict=True)
    lines = (f"{t:.4f},{','.join(map(str, row))},{label}\n" for t, row, label in rows)
    return "time_s,ch1,ch2,ch3,ch4,label\n" + "".join(lines)
