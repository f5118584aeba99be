import pytest
import serial

from stimloop_capture.sensors.serial_sensor import SerialSensor
from stimloop_core.errors import StimloopError
from stimloop_core.station.setup import SampleFormat


def test_busy_port_on_windows_is_reported_with_the_system_error(monkeypatch):
    def open_busy_port(*_, **__):
        """Raises as pyserial's Windows back end does: with a message, and no errno."""
        raise serial.SerialException(
            "could not open port 'COM3': PermissionError(13, 'Access is denied.', None, 5)"
        )

    monkeypatch.setattr(serial, "Serial", open_busy_port)
    with pytest.raises(StimloopError, match=r"Access is denied.*no other program has it open"):
        SerialSensor("COM3", SampleFormat())
