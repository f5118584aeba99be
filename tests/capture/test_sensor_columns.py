"""Files in which other sensors' columns stand beside those that a reader needs."""

import numpy as np
import pytest

from harness.gait.walker import simulate_walk, write_imu_csv
from stimloop_capture.sensors.emg import EmgFile
from stimloop_capture.sensors.imu import ImuRecording, find_single_recording
from stimloop_core.models.emg import Montage

OTHER_COLUMNS = [
    "Accel Channel 0,Accel Channel 1,Accel Channel 2",
    "ax,ay,az,gx,gy,gz,mx,my,mz",
    "AccX,AccY,AccZ,GyroX,GyroY,GyroZ,MagX,MagY,MagZ",
    "EMG 1 ACC.X,EMG 1 ACC.Y,EMG 1 ACC.Z,EMG Status1",
    "x,y,z,roll,pitch,yaw",
    "Battery (%),vbat,Temperature,RSSI,PacketCounter",
    "Analog Channel 0,Digital Channel 0 (D11),Not Used,Other,Other,Marker Channel",
]


def write_table(path, names, **cells):
    """Write 100 rows of noise at 200 Hz. `cells` gives a column a function of the row index."""
    rng = np.random.default_rng(0)
    rows = (
        [row / 200, *(cells[name](row) if name in cells else rng.normal() for name in names)]
        for row in range(100)
    )
    path.write_text("\n".join(",".join(map(str, row)) for row in [["time_s", *names], *rows]))
    return path


@pytest.mark.parametrize("other_columns", OTHER_COLUMNS)
@pytest.mark.parametrize(
    "channels", ["EXG Channel 0,EXG Channel 1", "ch1,ch2", "adductor_magnus,temporalis,MG"]
)
def test_other_sensors_are_not_emg_channels(tmp_path, channels, other_columns):
    path = write_table(tmp_path / "a.csv", f"{other_columns},{channels}".split(","))
    assert EmgFile(path).channels == channels.split(",")


def test_empty_columns_and_counters_are_not_emg_channels(tmp_path):
    path = write_table(tmp_path / "a.csv", ["ch1", "ch2", "ch3"], ch2=lambda row: "")
    assert EmgFile(path).channels == ["ch1", "ch3"]
    path = write_table(tmp_path / "a.csv", ["tick", "biceps"], tick=lambda row: row % 16)
    assert EmgFile(path).channels == ["biceps"]


def test_analog_inputs_are_emg_channels_if_nothing_else_is(tmp_path):
    path = write_table(tmp_path / "a.csv", ["Analog Channel 0", "Accel Channel 0"])
    assert EmgFile(path).channels == ["Analog Channel 0"]


def test_model_trained_on_further_columns_still_reads_them(tmp_path):
    names = ["EXG Channel 0", "Accel Channel 0"]
    path = write_table(tmp_path / "a.csv", names)
    assert EmgFile(path, expected=Montage(channels=names, rate_hz=200)).channels == names


@pytest.mark.parametrize(
    "other_columns",
    ["EMG (V),EMG (V),ch1", "mag_x,mag_y,mag_z", "Battery (V),Temperature,Counter"],
)
def test_other_sensors_do_not_change_the_accelerometer(tmp_path, other_columns):
    t, acceleration, _, _ = simulate_walk(steps=4, rest_s=1)
    noise = np.random.default_rng(0).normal(size=acceleration.shape)
    path = write_imu_csv(
        tmp_path / "a.csv", f"time_s,{other_columns},ax,ay,az", t, noise, acceleration
    )
    [block] = ImuRecording(find_single_recording([path], None))
    np.testing.assert_allclose(block.acceleration_m_s2, acceleration)


def test_empty_gyroscope_columns_are_no_gyroscope(tmp_path):
    t, acceleration, _, _ = simulate_walk(steps=4, rest_s=1)
    header = "time_s,ax,ay,az,gx (rad/s),gy (rad/s),gz (rad/s)"
    path = write_imu_csv(tmp_path / "a.csv", header, t, acceleration, acceleration * np.nan)
    path.write_text(path.read_text().replace("nan", ""))
    [block] = ImuRecording(find_single_recording([path], None))
    assert block.rotation_rad_s is None
