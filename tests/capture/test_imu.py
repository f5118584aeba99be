import gzip
import random
import shutil
from contextlib import suppress

import numpy as np
import pytest

from harness.gait.walker import G, simulate_walk, write_imu_csv
from harness.needs import require_recording
from stimloop_capture.sensors import sample_file
from stimloop_capture.sensors.imu import ImuFormat, ImuRecording
from stimloop_capture.sensors.imu_exports import find_exports
from stimloop_core.errors import StimloopError

T, ACC, GYR, _ = simulate_walk(steps=12, rest_s=1)
HEADER = "time_s,acc_x,acc_y,acc_z"
EPOCH_S = 1.7e9


def read_recording(path, **format_options):
    (export,) = find_exports([path])
    imu_recording = ImuRecording(export, ImuFormat(**format_options))
    t, acceleration, rotation = zip(*imu_recording, strict=True)
    rotation = None if rotation[0] is None else np.concatenate(rotation)
    return np.concatenate(t), np.concatenate(acceleration), rotation, " ".join(imu_recording.notes)


def assert_read(path, gyroscope=False, **format_options):
    t, acceleration, rotation, _ = read_recording(path, **format_options)
    np.testing.assert_allclose(t, T, atol=1e-4)
    np.testing.assert_allclose(acceleration, ACC, atol=1e-3)
    if gyroscope:
        np.testing.assert_allclose(rotation[1:-1], GYR[1:-1], atol=1e-3)


@pytest.mark.parametrize("per_second", [1, 1e3, 1e6, 1e9])
@pytest.mark.parametrize("unit", [1, G, G / 1000])
@pytest.mark.parametrize("origin", [0, EPOCH_S])
def test_unstated_units_are_inferred_from_gravity_and_spacing(tmp_path, per_second, unit, origin):
    assert_read(
        write_imu_csv(tmp_path / "a.csv", "time,ax,ay,az", (T + origin) * per_second, ACC / unit)
    )


@pytest.mark.parametrize(
    ("header", "scale"),
    [
        ("t,ax,ay,az,gx,gy,gz", 1),
        ("t,ax,ay,az,gx,gy,gz", 180 / np.pi),
        ("Timestamp,AccX,AccY,AccZ,GyroX,GyroY,GyroZ", 1),
        ("Time (s),Accel X (m/s²),Accel Y (m/s²),Accel Z (m/s²),X (°/s),Y (°/s),Z (°/s)", 57.2958),
        ("time,x,y,z,wx,wy,wz", 1),
    ],
)
def test_common_column_names_are_recognized(tmp_path, header, scale):
    assert_read(write_imu_csv(tmp_path / "a.csv", header, T, ACC, GYR * scale), gyroscope=True)


def test_point_in_a_file_with_decimal_commas_is_refused(tmp_path):
    rows = "".join(f"{n};0,5\n" for n in range(9))
    (path := tmp_path / "a.csv").write_text(f"time_ms;x\n{rows}9;1.250\n")
    with pytest.raises(StimloopError, match=r"line 11: '1\.250'"):
        list(sample_file.SampleFile(path).read_blocks([0, 1]))


def test_a_spreadsheets_error_in_the_first_column_is_no_comment(tmp_path):
    rows = "x,y\n" + "1,2\n" * 9 + "# A remark\n"
    (path := tmp_path / "a.csv").write_text(f"{rows}#N/A,3\n")
    [block] = sample_file.SampleFile(path).read_blocks([0, 1])
    np.testing.assert_equal(block[8:], [[1, 2], [np.nan, 3]])
    path.write_text(f"{rows}#DIV/0!,3\n")
    with pytest.raises(StimloopError, match="line 12: '#DIV/0!'"):
        list(sample_file.SampleFile(path).read_blocks([0, 1]))


def test_gzip_dates_and_bare_numbers_are_read(tmp_path):
    plain = write_imu_csv(tmp_path / "a.csv", HEADER, T, ACC)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(plain.read_bytes()))
    assert_read(tmp_path / "a.csv.gz")
    rows = (f"2024-03-01 10:00:{t:06.3f},{x},{y},{z}" for t, (x, y, z) in zip(T, ACC, strict=True))
    plain.write_text("\n".join(["time,x,y,z", *rows]))
    assert_read(plain)
    assert_read(write_imu_csv(plain, "", ACC), rate_hz=100, columns=("1", "2", "3"))


def test_phyphox_with_decimal_commas_is_read_as_file_directory_and_zip(tmp_path, monkeypatch):
    monkeypatch.setattr(sample_file, "BLOCK_ROWS", 400)
    for name, unit, values in (("Accelerometer", "m/s^2", ACC), ("Gyroscope", "rad/s", GYR)):
        header = ";".join(['"Time (s)"', *(f'"{axis} ({unit})"' for axis in "XYZ")])
        write_imu_csv(tmp_path / f"walk/{name}.csv", header, T, values, separator=";", decimal=",")
    shutil.make_archive(tmp_path / "walk", "zip", tmp_path / "walk")
    for name in ("walk/Accelerometer.csv", "walk/Gyroscope.csv", "walk", "walk.zip"):
        assert_read(tmp_path / name, gyroscope=True)


def test_metamotion_files_are_aligned_on_the_epoch(tmp_path):
    name = "A_MetaWear_2019-01-15T20.04.08.637_C42732BE255C_{}_1.4.4.csv"
    header = "epoch (ms),elapsed (s),x-axis ({0}),y-axis ({0}),z-axis ({0})"
    ms = (T + EPOCH_S) * 1000
    path = write_imu_csv(
        tmp_path / name.format("Accelerometer_100.000Hz"), header.format("g"), ms, T, ACC / G
    )
    late = ms[50:], T[:-50], np.degrees(GYR[50:])
    write_imu_csv(tmp_path / name.format("Gyroscope_50.000Hz"), header.format("deg/s"), *late)
    assert_read(path)
    rotation = read_recording(path)[2]
    assert np.isnan(rotation[:50]).all()
    np.testing.assert_allclose(rotation[51:-1], GYR[51:-1], atol=1e-3)


@pytest.mark.parametrize(("platform", "sign"), [("ios", -1), ("android", 1)])
def test_sensor_logger_gravity_is_added_and_axes_are_reordered(tmp_path, platform, sign):
    gravity = np.tile([G, 0, 0], (len(T), 1))
    files = {"Accelerometer": sign * (ACC - gravity), "Gravity": sign * gravity, "Gyroscope": GYR}
    for name, values in files.items():
        columns = (T + EPOCH_S) * 1e9, T, values[:, ::-1]
        write_imu_csv(tmp_path / f"{name}.csv", "time,seconds_elapsed,z,y,x", *columns)
    (tmp_path / "Metadata.csv").write_text(f"version,device name,platform\n3,Phone,{platform}\n")
    assert_read(tmp_path / "Accelerometer.csv", gyroscope=True)


def test_xsens_counter_wraps(tmp_path):
    counter = (65000 + np.arange(len(T))) % 65536
    header = "// Update Rate: 100.0Hz\nPacketCounter\tSampleTimeFine\tAcc_X\tAcc_Y\tAcc_Z"
    assert_read(write_imu_csv(tmp_path / "a.txt", header, counter, 0 * T, ACC, separator="\t"))


def test_without_gravity_the_vertical_is_estimated_with_a_note(tmp_path):
    header = "time_s,acc_x (m/s2),acc_y (m/s2),acc_z (m/s2)"
    _, acceleration, _, notes = read_recording(
        write_imu_csv(tmp_path / "a.csv", header, T, ACC - [G, 0, 0])
    )
    assert abs(acceleration[:, 0].mean()) > 0.7 * G
    assert "Gravity was taken out" in notes


@pytest.mark.parametrize(
    ("header", "columns", "expected_message"),
    [
        (HEADER, (T, ACC * 417), "--acc-unit"),
        (HEADER, (T, ACC - [G, 0, 0]), "--acc-unit"),
        ("time_s,x (g),y (g),z (g)", (T, ACC), "--acc-unit m/s2"),
        ("time,ax,ay,az", (np.arange(len(T)), ACC), "--time-unit"),
        ("time_s,ax,ay,az", (T * 1000, ACC), "--time-unit"),
        ("time_s,ax,ay,az", (T.round(), ACC), "--rate"),
        ("ax,ay,az", (ACC,), "--rate"),
        ("time_s,a,b,c", (T, ACC), "--columns"),
        (HEADER + ",wrist_acc_x,wrist_acc_y,wrist_acc_z", (T, ACC, ACC), "--columns"),
        (HEADER, (T % 5, ACC), "time runs back"),
        (HEADER, (T[:0], ACC[:0]), "no readings"),
    ],
)
def test_ambiguous_recording_error_names_the_flag_or_cause(
    tmp_path, header, columns, expected_message
):
    with pytest.raises(StimloopError, match=expected_message):
        read_recording(write_imu_csv(tmp_path / "a.csv", header, *columns))


def test_gyroscope_in_unknown_units_is_omitted_without_gyro_unit(tmp_path):
    path = write_imu_csv(tmp_path / "a.csv", HEADER + ",gx,gy,gz", T, ACC, GYR * 7500)
    _, _, rotation, notes = read_recording(path)
    assert rotation is None
    assert "--gyro-unit" in notes
    assert read_recording(path, gyro_unit="deg/s")[2] is not None


def test_a_typographic_minus_is_a_minus(tmp_path):
    path = write_imu_csv(tmp_path / "a.csv", HEADER, T, ACC.round(3))
    path.write_text(path.read_text().replace("-", "−"), encoding="utf-8")
    assert_read(path)


def test_a_bad_cell_is_named_and_an_empty_one_is_missing(tmp_path):
    path = write_imu_csv(tmp_path / "a.csv", HEADER, T, ACC)
    lines = path.read_text().splitlines()
    path.write_text("\n".join([*lines[:300], "2.99,9.8,,0", *lines[301:]]))
    assert np.argwhere(np.isnan(read_recording(path)[1])).tolist() == [[299, 1]]
    path.write_text("\n".join([*lines[:300], "2.99,9.8,oops,0", *lines[301:]]))
    with pytest.raises(StimloopError, match="line 301: 'oops' under 'acc_y'"):
        read_recording(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.zip"])
def test_corrupt_files_are_read_or_raise_stimloop_error(tmp_path, name):
    plain = write_imu_csv(tmp_path / "in/a.csv", HEADER + ",gx,gy,gz", T[:60], ACC[:60], GYR[:60])
    shutil.make_archive(tmp_path / "a", "zip", plain.parent)
    shutil.copy(plain, tmp_path)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(plain.read_bytes()))
    original, rng, readable_count = (tmp_path / name).read_bytes(), random.Random(0), 0
    for _ in range(120):
        damaged = bytearray(original)
        for _ in range(rng.randint(0, 3)):
            offset = rng.randrange(len(damaged) + 1)
            patch = rng.choice([b"", b",", b"\n", b'"', b"e99", b"inf", b"\0", b"\xff", b"\r"])
            damaged[offset : offset + rng.choice([0, 1, 1, 9, 9999])] = patch
        (tmp_path / name).write_bytes(damaged)
        with suppress(StimloopError):
            readable_count += sum(len([*ImuRecording(e)]) for e in find_exports([tmp_path / name]))
    assert 0 < readable_count < 120


@pytest.mark.system
@pytest.mark.parametrize(
    ("name", "seconds", "gyroscope"),
    [
        ("phyphox_comma/Accelerometer.csv", 48, True),
        ("phyphox_semicolon/Accelerometer.csv", 35, False),
        ("phyphox_without_g/Raw Data.csv", 30, False),
        ("sensorlogger", 21, True),
        ("sensorlogger_uncalibrated", 27, True),
        ("xsens", 49, True),
    ],
)
def test_real_exports_are_read(name, seconds, gyroscope):
    t, acceleration, rotation, _ = read_recording(require_recording(f"imu_formats/{name}"))
    assert t[-1] == pytest.approx(seconds, abs=0.6)
    assert np.nanmedian(np.linalg.norm(acceleration, axis=1)) == pytest.approx(G, rel=0.1)
    assert (rotation is not None) == gyroscope
