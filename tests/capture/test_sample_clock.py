"""Clocks as devices write them. Each case runs through both the IMU and the EMG reader."""

import random
from contextlib import suppress
from datetime import datetime, timedelta

import numpy as np
import pytest

from stimloop_capture.sensors import sample_file
from stimloop_capture.sensors.emg import EmgFile
from stimloop_capture.sensors.imu import ImuFormat, ImuRecording, find_single_recording
from stimloop_capture.sensors.timestamps import TimestampParser
from stimloop_core.errors import StimloopError

RATE_HZ = 200
INDICES = np.arange(3000)
T = INDICES / RATE_HZ


def write_recording(path, header, *clock_columns, preamble=""):
    """Write IMU and EMG columns side by side. Both carry the row number, to check the order."""
    rows = (
        ",".join([*map(str, cells), f"{row / 1e6},0.1,9.8,{row * 2},{row % 7}"])
        for row, cells in enumerate(zip(*clock_columns, strict=True))
    )
    path.write_text("\n".join([f"{preamble}{header},acc_x,acc_y,acc_z,emg1,emg2", *rows]) + "\n")
    return path


def read_imu(path, rate_hz=None):
    imu_format = ImuFormat(rate_hz=rate_hz)
    blocks = list(ImuRecording(find_single_recording([path], imu_format), imu_format))
    rows = np.concatenate([block.acceleration_m_s2[:, 0] for block in blocks]) * 1e6
    return np.concatenate([block.t for block in blocks]), rows.round()


def read_emg(path, rate_hz=None):
    blocks = list(EmgFile(path, rate_hz=rate_hz).blocks())
    rows = np.concatenate([block.samples[:, 0] for block in blocks]) / 2
    return np.concatenate([block.t for block in blocks]), rows


@pytest.fixture(params=[read_imu, read_emg])
def read_times(request, tmp_path):
    """Return a function that writes clock columns and returns the time read for each row."""

    def write_and_read(header, *clock_columns, preamble="", rate_hz=None):
        path = write_recording(tmp_path / "a.csv", header, *clock_columns, preamble=preamble)
        t, rows = request.param(path, rate_hz)
        assert (np.diff(t) > 0).all()
        return t[np.argsort(rows)]

    return write_and_read


def assert_times(actual, expected, tolerance_s=1e-5):
    np.testing.assert_allclose(actual - actual[0], expected - expected[0], atol=tolerance_s, rtol=0)


def stamp_batches(sizes, rate_hz, spacing_s=0.0, latencies_s=0.0):
    """Return true times, and timestamps taken when each batch's last sample arrives."""
    t, ends = np.arange(sizes.sum()) / rate_hz, np.cumsum(sizes)
    positions = np.arange(len(t)) - np.repeat(ends - sizes, sizes)
    return t, np.repeat(t[ends - 1] + latencies_s, sizes) + positions * spacing_s


@pytest.mark.parametrize(
    ("header", "ticks_per_s", "modulus"),
    [
        ("time_ms", 1e3, 2**16),
        ("time", 1e3, 2**16),
        ("time_us", 1e6, 2**16),
        ("timestamp", 1e6, 2**20),
        ("timestamp", 1e6, 2**24),
        ("time_ms", 1e3, 2**24),
        ("micros", 1e6, 2**32),
        ("time_ms", 1e3, 86_400_000),
        ("SampleTimeFine", 1e4, 2**16),
        ("SampleTimeFine", 1e4, 2**32),
        ("SampleTimeFine", 1e4, 864_000_000),
    ],
)
def test_wrapping_clock_is_unwrapped(read_times, monkeypatch, header, ticks_per_s, modulus):
    monkeypatch.setattr(sample_file, "BLOCK_ROWS", 1000)  # The first wrap is between two blocks.
    ticks = np.round((T - 5) * ticks_per_s).astype(int) % modulus
    assert_times(read_times(header, ticks), T)


def test_signed_and_converted_counters_are_unwrapped(read_times):
    microseconds = INDICES * 5000 - 4_000_000
    assert_times(read_times("time_us", microseconds % 2**32 - 2**31), T)
    assert_times(read_times("time_s", microseconds % 2**32 / 1e6), T)


def test_gap_at_a_wrap_is_kept(read_times):
    t = np.delete(T, np.s_[900:1200])
    assert_times(read_times("time_ms", np.round((t - 5) * 1000) % 2**16), t)


def test_late_packet_at_a_wrap_is_sorted(read_times):
    t = T.copy()
    t[[999, 1000]] = t[[1000, 999]]
    assert_times(read_times("time_ms", np.round((t - 5) * 1000) % 2**16), t)


@pytest.mark.parametrize("first_ms", [0, 45_000])
def test_restarted_clock_is_refused(read_times, first_ms):
    with pytest.raises(StimloopError, match=r"time runs back.*--rate"):
        read_times("time_ms", np.append(first_ms + INDICES * 5, INDICES * 5))


def test_xsens_dot_clock_counts_microseconds(tmp_path):
    path = write_recording(tmp_path / "a.csv", "SampleTimeFine", 3_000_000 + INDICES * 16_667)
    np.testing.assert_allclose(read_imu(path)[0], INDICES * 0.016667)


@pytest.mark.parametrize("preamble", ["%Sample Rate = 200 Hz\n", "Sampling frequency (Hz): 200\n"])
def test_stated_rate_times_counters_and_unknown_ticks(read_times, preamble):
    indices = np.delete(INDICES, np.s_[500:520])
    empty, expected = [""] * len(indices), indices / RATE_HZ
    assert_times(read_times("Sample Index,time", indices % 256, empty, preamble=preamble), expected)
    assert_times(read_times("timestamp", indices * 32768 / RATE_HZ, preamble=preamble), expected)


@pytest.mark.parametrize("cell", ["", "0", "NaN"])
def test_empty_clock_needs_a_rate_and_keeps_lost_packets(read_times, cell):
    indices = np.delete(INDICES, np.s_[500:600])
    columns = "PacketCounter,SampleTimeFine", (indices + 65_000) % 2**16, [cell] * len(indices)
    with pytest.raises(StimloopError, match=r"'SampleTimeFine' is empty.*--rate"):
        read_times(*columns)
    assert_times(read_times(*columns, rate_hz=RATE_HZ), indices / RATE_HZ)


def test_empty_time_column_is_skipped(read_times):
    assert_times(read_times("time_s,timestamp", [""] * len(T), T), T)


@pytest.mark.parametrize(
    "text_format",
    [
        "%d/%m/%Y %H:%M:%S.%f",
        "%m/%d/%Y %I:%M:%S.%f %p",
        "%d.%m.%y %H:%M:%S.%f",
        "%Y-%m-%dT%H:%M:%S.%f+02:00",
        "%Y/%m/%d %H:%M:%S:%f",
        "%d-%b-%Y %H:%M:%S.%f",
        "%H:%M:%S.%f",
        "%M:%S.%f",
        "%d/%m/%Y %H:%M:%S",
    ],
)
def test_text_timestamps_count_from_the_first_sample(read_times, text_format):
    start = datetime(2026, 3, 4, 23, 59, 55)
    cells = [(start + timedelta(seconds=t)).strftime(text_format) for t in T.tolist()]
    np.testing.assert_allclose(read_times("Date", cells), T, atol=1e-5)


def test_day_numbers_count_from_the_first_sample(read_times):
    np.testing.assert_allclose(read_times("time", 46_095.5 + T / 86_400), T, atol=1e-5)


def test_unknown_time_format_names_the_value_and_the_flag(read_times):
    with pytest.raises(StimloopError, match=r"'10h00m00s' under 'time'.*--rate"):
        read_times("time", ["10h00m00s"] * 20)


@pytest.mark.parametrize(
    "date_format", ["%d/%m/%Y", "%m/%d/%Y", "%m-%d-%y", "%y/%m/%d", "%b %d, %Y"]
)
def test_every_midnight_of_a_year_is_one_second_long(date_format):
    for day in range(366):
        before = datetime(2028, 1, 1, 23, 59, 59) + timedelta(days=day)
        parser = TimestampParser()
        first, second = (
            parser.parse_seconds(moment.strftime(f"{date_format} %H:%M:%S"))
            for moment in (before, before + timedelta(seconds=1))
        )
        assert second - first == 1, before


def test_fuzzed_timestamps_are_parsed_or_rejected():
    rng, parser, parsed_count = random.Random(0), TimestampParser(), 0
    for _ in range(5000):
        cell = list(rng.choice(["14/03/2026 10:00:00.010", "0001-01-01T00:00:59+02:00", "1:02:03"]))
        for _ in range(rng.randint(1, 3)):
            cell[rng.randrange(len(cell))] = rng.choice(["", "0", "99", "mar", "pm", *":/.-+ T٣"])
        if (seconds := parser.parse_seconds("".join(cell))) is not None:
            parsed_count += 1
            assert np.isfinite(seconds)
    assert 0 < parsed_count < 5000


@pytest.mark.parametrize("batch_size", [2, 3, 10, 64, 200])
@pytest.mark.parametrize("spacing_s", [0, 0.0005])
def test_batches_are_spread_evenly(read_times, batch_size, spacing_s):
    t, stamps = stamp_batches(np.full(3000 // batch_size, batch_size), RATE_HZ, spacing_s)
    incomplete = np.s_[batch_size // 2 : -1]
    assert_times(read_times("time", (stamps[incomplete] * 1000).round(3)), t[incomplete])


def test_batch_with_one_timestamp_and_empty_cells_is_spread(read_times):
    assert_times(read_times("time_s", ["" if i % 10 else i / RATE_HZ for i in INDICES]), T)


def test_counter_shows_single_samples_lost_from_batches(read_times):
    indices = np.delete(INDICES, [505, 1203, 1204])
    times = read_times("Sample Index,time_s", indices % 256, indices // 10 / 20)
    assert_times(times, indices / RATE_HZ)


def test_device_clock_is_preferred_to_batched_arrival_times(read_times):
    t = np.delete(T, [505, 1203])
    assert_times(read_times("time_s,timestamp", t // 0.1 / 10, t * 1e6), t)


def test_milliseconds_within_the_second_are_not_a_clock(read_times):
    assert_times(read_times("time_s,ms", T // 1, INDICES * 5 % 1000), T)
    with pytest.raises(StimloopError, match=r"time runs back.*--rate"):
        read_times("ms", INDICES * 5 % 1000)


def test_too_few_batches_need_a_rate(read_times):
    with pytest.raises(StimloopError, match=r"too few distinct times.*--rate"):
        read_times("time_s", T // 5 * 5)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_jittered_batches_keep_their_gaps(read_times, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(sample_file, "BLOCK_ROWS", int(rng.choice([1500, 50_000])))
    rate_hz, batch_size = rng.choice([128, 200, 249.5, 1000]), rng.integers(4, 25)
    batch_s = batch_size / rate_hz
    latencies_s = rng.uniform(0, rng.uniform(0, 0.4) * batch_s, 200)
    t, stamps = stamp_batches(np.full(200, batch_size), rate_hz, seed % 2 * 1e-5, latencies_s)
    is_received = np.ones(200, bool)
    for first in rng.choice(np.arange(20, 180, 20), seed % 4, replace=False):
        is_received[first : first + rng.integers(1, 12)] = False
    t, stamps = (v[np.repeat(is_received, batch_size)] for v in (t, stamps))
    times = read_times("timestamp", stamps + 1.7e9)
    assert_times(times, t, tolerance_s=0.3 * batch_s)
    assert ((np.diff(times) > 1.5 / rate_hz) == (np.diff(t) > 1.5 / rate_hz)).all()


@pytest.mark.parametrize("connection_interval_s", [0.015, 0.03, 0.045])
def test_bluetooth_connection_events_are_not_gaps(read_times, connection_interval_s):
    t, stamps = stamp_batches(np.full(150, 20), RATE_HZ)
    stamps = np.ceil(stamps / connection_interval_s) * connection_interval_s
    assert_times(read_times("time_s", stamps), t, tolerance_s=0.005)


def test_frequently_lost_batches_are_all_gaps(read_times):
    rng = np.random.default_rng(0)
    t, stamps = stamp_batches(np.full(150, 20), RATE_HZ, latencies_s=rng.uniform(0, 0.01, 150))
    is_received = (rng.random(150) > 0.25).repeat(20)
    assert_times(read_times("time_s", stamps[is_received]), t[is_received], tolerance_s=0.016)


def test_batches_of_varying_size_and_a_stall_leave_no_gap(read_times):
    sizes = np.random.default_rng(0).integers(3, 25, 200)
    t, stamps = stamp_batches(sizes, RATE_HZ)
    assert_times(read_times("time_s", np.where((stamps > 5) & (stamps < 5.4), 5.4, stamps)), t)


def test_timestamps_coarser_than_the_sample_period_give_the_rate(tmp_path):
    path = write_recording(tmp_path / "a.csv", "time_ms", np.arange(6000) * 1000 // 1111)
    assert EmgFile(path).rate_hz == pytest.approx(1111, abs=0.2)


def test_pauses_and_lost_samples_are_not_detected_as_batches(read_times):
    trials = T + INDICES // 150 * 1.5
    assert_times(read_times("time_s", trials), trials)
    lossy = T[np.random.default_rng(0).random(len(T)) > 0.1]
    assert_times(read_times("time_s", lossy), lossy)


@pytest.mark.parametrize("batch_size", [1, 2, 10, 100])
def test_long_pauses_change_neither_the_unit_nor_the_batches(read_times, batch_size):
    t = T + INDICES // 500 * 120
    assert_times(read_times("time", t[::batch_size].repeat(batch_size) * 1000), t)


@pytest.mark.filterwarnings("error")
def test_fuzzed_clocks_are_read_or_refused(tmp_path):
    rng, read_count = np.random.default_rng(0), 0
    for _ in range(100):
        row_count, batch_size = rng.choice([2, 3, 15, 60]), rng.choice([1, 2, 4])
        ticks = np.arange(row_count) // batch_size * batch_size * 10.0
        for row in rng.integers(0, row_count, rng.integers(0, 4)):
            stop = row + rng.choice([1, 5, 99])
            ticks[row:stop] += rng.choice([-1e19, -65_536, -25, -10, 35, 1e5, np.nan, np.inf])
        counts = np.arange(row_count) * rng.choice([1, 1, 0]) % rng.choice([7, 256])
        header = f"counter,{rng.choice(['time', 'time_ms', 'SampleTimeFine'])}"
        preamble = rng.choice(["", "Sample rate: 100 Hz\n", "Sample rate: 0 Hz\n"])
        path = write_recording(tmp_path / "a.csv", header, counts, ticks, preamble=preamble)
        with suppress(StimloopError):
            assert np.isfinite(read_imu(path)[0]).all()
            read_count += 1
    assert 0 < read_count < 100


def test_uneven_sampling_keeps_its_times(tmp_path):
    t = np.sort(np.random.default_rng(0).uniform(0, 15, 3000))
    np.testing.assert_equal(read_imu(write_recording(tmp_path / "a.csv", "time_s", t))[0], t)


def test_batches_of_a_sensor_that_changes_rate_follow_their_timestamps(tmp_path):
    t = np.append(np.arange(1000) / 100, 10 + np.arange(1000) / 125)
    path = write_recording(tmp_path / "a.csv", "time_s", t[::10].repeat(10))
    assert_times(read_imu(path)[0], t, tolerance_s=0.03)


def test_each_sensor_uses_its_own_time_column_and_rows(tmp_path):
    rows = (
        f"{t},{i * 2}," + (f"{i / 50},{i / 1e6},0.1,9.8" if i < 750 else ",,,")
        for i, t in enumerate(T)
    )
    path = tmp_path / "a.csv"
    path.write_text("\n".join(["X [s],EMG 1,X [s],ACC X,ACC Y,ACC Z", *rows]))
    assert_times(read_emg(path)[0], T)
    assert_times(read_imu(path)[0], np.arange(750) / 50)
