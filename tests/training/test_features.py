"""Compares the paper's window statistics with SciPy and with direct implementations."""

import math

import numpy as np
import pytest
from scipy import signal, stats
from scipy.spatial.distance import pdist

from stimloop_core.models.window_features import (
    COORDINATES,
    GEOMETRY,
    STATISTICS,
    list_feature_names,
)
from stimloop_core.wire.landmarks import Landmark
from stimloop_features.learned import statistics
from stimloop_features.learned.channels import WindowFeatures, geometry, resampled

FRAMES = np.random.default_rng(0).normal(size=(30, 33, 3)).cumsum(axis=0)


def compute_reference_statistics(x):
    frequencies_hz, power = signal.periodogram(x, 30, detrend=False)
    magnitudes = np.abs([x @ np.exp(-2j * np.pi * k * np.arange(30) / 30) for k in range(16)])
    centred = x - x.mean()
    lags = signal.correlate(centred, centred)[30:40] / (30 - np.arange(1, 11)) / x.var()
    twos, threes = (
        (pdist(np.lib.stride_tricks.sliding_window_view(x, m), "chebyshev") <= 0.2 * x.std()).sum()
        for m in (2, 3)
    )
    return {
        "freezing_index": power[4:9].sum() / power[1:4].sum(),
        "central_frequency": np.average(frequencies_hz[1:], weights=magnitudes[1:]),
        "variance": stats.moment(x, 2),
        "sample_entropy": math.log(twos / threes) if threes else math.nan,
        "binned_entropy": stats.entropy(np.histogram(x, 10)[0]),
        "autocorrelation_mean": lags.mean(),
        "autocorrelation_median": np.median(lags),
        "autocorrelation_var": lags.var(),
        **{f"fourier_{k}": magnitudes[k] for k in range(5)},
        **{f"quantile_{q}": stats.scoreatpercentile(x, q) for q in (10, 30, 50, 70, 90)},
    }


def test_every_statistic_of_every_coordinate_matches_its_definition():
    features = WindowFeatures(list_feature_names(COORDINATES))
    expected = [compute_reference_statistics(x) for x in FRAMES.reshape(30, -1).T]
    assert set(expected[0]) == set(STATISTICS)
    flat = [
        channel_statistics[statistic] for statistic in STATISTICS for channel_statistics in expected
    ]
    np.testing.assert_allclose(features.row(FRAMES), flat, rtol=1e-8, atol=1e-10)


def test_only_requested_features_are_computed(monkeypatch):
    all_measures = WindowFeatures(list_feature_names((*COORDINATES, *GEOMETRY))).measures(FRAMES)
    requested = ["nose_y:variance", "left_thigh_to_left_shin:quantile_90", "left_heel_x:variance"]
    for name in set(STATISTICS) - {"variance", "quantile_90"}:
        monkeypatch.delitem(statistics.STATISTICS, name)
    measures = WindowFeatures([*requested, "duration"]).measures(FRAMES)
    assert measures == pytest.approx({name: all_measures[name] for name in requested})


def test_a_body_that_never_moves_has_no_undefined_measure():
    measures = WindowFeatures(list_feature_names((*COORDINATES, *GEOMETRY))).measures(
        FRAMES[[0] * 30]
    )
    assert all(map(math.isfinite, measures.values()))
    assert "nose_x:freezing_index" not in measures


def test_the_81_angles_and_distances_measure_a_bent_knee():
    pose = FRAMES[:1].copy()
    for point, position in {"HIP": (0, 0), "KNEE": (0, 1), "ANKLE": (1, 2)}.items():
        pose[0, Landmark[f"LEFT_{point}"], :2] = position
    pose[0, Landmark.RIGHT_ANKLE, 0] = 3
    measures = dict(zip(GEOMETRY, geometry(pose)[0], strict=True))
    assert len(measures) == 81
    assert measures["left_thigh_to_left_shin"] == pytest.approx(45)
    assert measures["left_thigh_to_plumb"] == pytest.approx(0)
    assert measures["left_knee_from_plumb"] == pytest.approx(-2)


def test_window_is_resampled_by_time():
    times = np.array([0, 0.1, 0.5, 0.6, 1.0])
    frames = resampled(times, times[:, None, None] * np.ones((1, 33, 3)), 0, 1)
    np.testing.assert_allclose(frames[:, 7, 1], np.linspace(0, 1, 30))
