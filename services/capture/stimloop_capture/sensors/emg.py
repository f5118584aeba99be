"""Reads an EMG recording as blocks of timestamped samples."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stimloop_capture.sensors.clock_columns import find_time_columns
from stimloop_capture.sensors.column_names import has_word, normalize_name
from stimloop_capture.sensors.emg_columns import find_channel_columns
from stimloop_capture.sensors.sample_clock import SECONDS_PER_UNIT, SampleClock
from stimloop_capture.sensors.sample_file import Floats, SampleFile
from stimloop_core.errors import StimloopError
from stimloop_core.models.emg import MAX_CHANNELS, MAX_RATE_HZ, MIN_RATE_HZ, STEP_S, Montage
from stimloop_core.tables import normalize_column_name, normalize_label
from stimloop_core.tables.cells import is_missing, normalize_whitespace, parse_number

MAX_LABELS = 1000
MAX_STEP_RATIO = 1.25  # Mean step over median step. Beyond it, timestamps are not a sample clock.
_LABEL_COLUMN_PATTERN = "labels?|gestures?|class|movement|stimulus|target|prompt"
_FIRST_TEXT_CODE = -(2.0**52)  # Text labels are encoded as numbers below any numeric label.


class EmgBlock(NamedTuple):
    t: Floats
    samples: Floats
    """A row for each time, and a column for each channel. NaN where a cell is empty."""
    labels: list[str]
    """One per row if `labelled` is set; "" for an unlabelled row."""


class _LabelledFile(SampleFile):
    """A sample file whose `label_column` may contain text."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.label_column: int | None = None
        self._code_by_label: dict[str, float] = {}
        self._label_by_code: dict[float, str] = {}

    def decode_labels(self, codes: Floats) -> list[str]:
        distinct, rows = np.unique(codes, return_inverse=True)
        names = [self._label_by_code.get(c, "" if math.isnan(c) else f"{c:.15g}") for c in distinct]
        return [names[row] for row in rows.tolist()]

    def _get_converters(self) -> dict[int | str, Callable[[str], float]]:
        # Beside decimal commas, a label's own points and commas would arrive swapped.
        if (column := self.label_column) is None or self.layout.decimal == ",":
            return super()._get_converters()
        return super()._get_converters() | {
            column: cache(lambda cell: self._parse_cell(cell, column, 0))
        }

    def _parse_cell(self, cell: str, column: int, line: int) -> float:
        if column != self.label_column:
            return super()._parse_cell(cell, column, line)
        if is_missing(cell := normalize_whitespace(cell)):
            return math.nan
        if parsed := parse_number(cell):
            return parsed.value
        if len(self._code_by_label) > MAX_LABELS:
            raise StimloopError(
                f"{self.path} has over {MAX_LABELS} labels. Name the right column with --label."
            )
        code = self._code_by_label.setdefault(
            normalize_label(cell), _FIRST_TEXT_CODE + len(self._code_by_label)
        )
        self._label_by_code.setdefault(code, cell)
        return code


class EmgFile:
    """The constructor sets `channels`, `rate_hz` and `notes`, which lists what was inferred."""

    def __init__(
        self,
        path: Path,
        *,
        rate_hz: float | None = None,
        time_unit: str | None = None,
        channels: Sequence[str] | None = None,
        label: str | None = None,
        expected: Montage | None = None,
    ) -> None:
        """If the channels are those of the `expected` montage, they take its order."""
        if time_unit not in (None, *SECONDS_PER_UNIT):
            raise StimloopError(f"--time-unit must be one of {', '.join(SECONDS_PER_UNIT)}.")
        self.path = path
        self._file = file = _LabelledFile(path)
        if file.layout.header_line is None:
            raise StimloopError(f"{path} needs a header row, such as time_s,ch1,ch2,label.")
        if not file.first_rows:
            raise StimloopError(f"{path} holds no samples. Export it again.")
        self._names = file.layout.columns
        self._time_columns = find_time_columns(file)
        self._label_columns = (
            [self._get_column_index(label)]
            if label
            else self._find_matching_columns(_LABEL_COLUMN_PATTERN)
        )
        self._columns = (
            [*map(self._get_column_index, channels)] if channels else self._find_channels(expected)
        )
        self._check_channels(expected)
        self.channels = [self._names[column] for column in self._columns]

        self._clock = SampleClock(file, self._columns, time_unit, rate_hz)
        self.notes = self._clock.notes
        self.rate_hz = (
            self._measure_rate_hz() if self._clock.rate_hz is None else self._clock.rate_hz
        )
        if not MIN_RATE_HZ <= self.rate_hz <= MAX_RATE_HZ:
            raise StimloopError(
                f"{path} is read at {self.rate_hz:g} Hz, but EMG needs {MIN_RATE_HZ} to "
                f"{MAX_RATE_HZ}. Check --rate and the time column's unit."
            )

    def blocks(self, *, labelled: bool = False) -> Iterator[EmgBlock]:
        label_columns = [self._select_label_column()] if labelled else []
        self._file.label_column = label_columns[0] if labelled else None
        for t, values in self._clock.read_blocks(label_columns):
            labels = self._file.decode_labels(values[:, -1]) if labelled else []
            yield EmgBlock(self._clock.subtract_origin(t), values[:, : len(self._columns)], labels)

    def _find_matching_columns(self, pattern: str) -> list[int]:
        return [i for i, name in enumerate(self._names) if has_word(pattern, normalize_name(name))]

    def _get_column_index(self, name: str) -> int:
        for i, column_name in enumerate(self._names):
            if normalize_column_name(column_name) == normalize_column_name(name):
                return i
        raise StimloopError(
            f"{self.path} has no column named {name}. It has {', '.join(self._names[:20])}."
        )

    def _select_label_column(self) -> int:
        exact = [
            i
            for i in self._label_columns
            if re.fullmatch(_LABEL_COLUMN_PATTERN, normalize_name(self._names[i]))
        ]
        if len(candidates := exact or self._label_columns) != 1:
            raise StimloopError(
                f"{self.path} has {'several label columns' if candidates else 'no label column'}. "
                "Name the column that holds the gestures with --label."
            )
        return candidates[0]

    def _find_channels(self, expected: Montage | None) -> list[int]:
        columns = find_channel_columns(self._file, {*self._time_columns, *self._label_columns})
        # A model may have been trained on further columns, as --channels allows.
        keys = {*map(normalize_column_name, expected.channels)} if expected else set()
        model_columns = [
            i for i, name in enumerate(self._names) if normalize_column_name(name) in keys
        ]
        is_superset = len(model_columns) == len(keys) and set(model_columns) >= set(columns)
        return model_columns if is_superset else columns

    def _check_channels(self, expected: Montage | None) -> None:
        if not 1 <= len(self._columns) <= MAX_CHANNELS:
            raise StimloopError(
                f"{self.path} has {len(self._columns)} EMG channels, and 1 to {MAX_CHANNELS} can "
                "be used. Name their columns with --channels."
            )
        keys = {column: normalize_column_name(self._names[column]) for column in self._columns}
        if len(set(keys.values())) < len(self._columns) or keys.keys() & {
            *self._time_columns[:1],
            *self._label_columns,
        }:
            raise StimloopError(
                f"In {self.path} each channel needs a column and a name of its own, apart from "
                "time and label. Check the header and --channels."
            )
        order = [*map(normalize_column_name, expected.channels)] if expected else []
        if set(order) == set(keys.values()):
            self._columns.sort(key=lambda column: order.index(keys[column]))

    def _measure_rate_hz(self) -> float:
        first = next(self.blocks(), None)
        steps = np.diff(first.t if first else [])
        if not (steps > 0).any():
            raise StimloopError(f"{self.path} holds no timed samples. Export it again.")
        median_step = np.median(steps[steps > 0])
        mean = steps[steps <= max(STEP_S, 2 * median_step)].mean()
        if not 1 / MAX_STEP_RATIO < mean / median_step < MAX_STEP_RATIO:
            raise StimloopError(
                f"The times in {self.path} are too uneven to tell its rate. If rows were stamped "
                "as they arrived, give the sensor's rate with --rate."
            )
        # Where most steps are equal the longer ones are lost samples, and otherwise jitter.
        if np.isclose(steps, median_step, rtol=0.01, atol=0).mean() > 0.5:
            mean = steps[(steps > 0) & (steps < 1.5 * median_step)].mean()
        return float(f"{1 / mean:.5g}")
