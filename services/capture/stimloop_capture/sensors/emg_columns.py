"""Selects the EMG channels among a file's columns."""

from collections.abc import Collection

from stimloop_capture.sensors.clock_columns import increments_by_one
from stimloop_capture.sensors.column_names import has_word, normalize_name
from stimloop_capture.sensors.sample_file import SampleFile
from stimloop_core.tables.cells import parse_number

_MIN_COUNTER_ROWS = 50  # A signal can rise by one for a few samples.
_CHANNEL = r"(?:ch|chan|channel|electrode)_?\d+|(?:s?emg|exg)\d*"
# Whole words only: `adductor_magnus` and `temporalis` are muscles.
_OTHER_SENSOR = (
    r"(?:acc|accl|accel|accelerometer|acceleration|gyro?|gyroscope|mag|magn|magnetometer|magnetic"
    r"|compass|imu|quat|quaternion|euler|orientation|gravity|rotation|angular|angle|roll|pitch|yaw"
    r"|heading|v?batt?|battery|temp|temperature|pressure|ppg|gsr|eda|rssi|impedance|status|crc"
    r"|checksum|counter|marker|trigger|sync|digital)[wxyz]?\d*|[agm][xyz]\d*|q[wxyz]"
)
# These may carry EMG, and are used if no other column does.
_AUXILIARY = r"(?:analog|aux|other|not_used|unused|reserved|ecg|ekg|eeg|force|torque)\d*"
_METADATA = (
    "trial|subject|participant|patient|session|series|rep|repetition|id|index|row|samples?|frame"
    r"|packet|package|count|seq|sequence|event|time|timestamps?|date|unnamed|^column_\d+$|^n$"
)


def find_channel_columns(file: SampleFile, excluded_columns: Collection[int]) -> list[int]:
    """Return the columns named as channels or, if none is, the remaining columns of numbers.

    Empty columns, counters and the columns of other sensors are never channels.
    """
    names = {
        column: name
        for column, name in enumerate(map(normalize_name, file.layout.columns))
        if column not in excluded_columns and not has_word(_OTHER_SENSOR, name)
    }
    distinct_names = set(names.values())
    axes = {column for column, name in names.items() if _is_axis(name, distinct_names)}
    named = [column for column, name in names.items() if has_word(_CHANNEL, name)]
    named = [column for column in named if not file.is_column_empty(column)]
    numeric = [
        column
        for column, name in names.items()
        if not has_word(_METADATA, name) and _holds_signal(file, column)
    ]
    secondary = axes | {column for column, name in names.items() if has_word(_AUXILIARY, name)}
    for columns in (named, numeric):
        if primary := [column for column in columns if column not in secondary]:
            return primary
    return named or [column for column in numeric if column not in axes]


def _is_axis(name: str, names: Collection[str]) -> bool:
    """Return whether `name` is one of three that differ only in a word x, y or z."""
    tokens = name.split("_")
    return any(
        all("_".join([*tokens[:index], axis, *tokens[index + 1 :]]) in names for axis in "xyz")
        for index, word in enumerate(tokens)
        if word in ("x", "y", "z")
    )


def _holds_signal(file: SampleFile, column: int) -> bool:
    number_count = sum(bool(parse_number(cell)) for cell in file.get_first_cells(column))
    is_counter = number_count >= _MIN_COUNTER_ROWS and increments_by_one(file, column)
    return number_count > len(file.first_rows) / 2 and not is_counter
