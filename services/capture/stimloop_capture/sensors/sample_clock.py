"""The time at which each row of a file was sampled, for the IMU and EMG readers alike."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from stimloop_capture.sensors import clock_batches, clock_columns
from stimloop_capture.sensors.clock_batches import Batching, estimate_regular_step
from stimloop_capture.sensors.clock_wrap import MAX_REORDERING_S, ClockUnwrapper, CounterUnwrapper
from stimloop_capture.sensors.column_names import normalize_name
from stimloop_capture.sensors.sample_file import Floats, SampleFile
from stimloop_capture.sensors.timestamps import DAY_S
from stimloop_core.errors import StimloopError
from stimloop_core.tables.cells import parse_number

SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
# The span is narrower than the step from one unit to the next, so only one unit can fit it.
RATE_RANGE_HZ = (9.5, 4000)
_MIN_CALENDAR_S = 1e8  # A later time is a date.
_MAX_TICKS = 1e20
_XSENS_CLOCK = "sample_time_fine"
_XSENS_TICKS_S = (1e-4, 1e-6)  # MT devices count at 10 kHz, and DOT sensors in microseconds.
_SPARSE_FRACTION = 0.2
"""Empty cells in a larger share of the rows are the file's layout, and not lost readings."""

TimedBlock = tuple[Floats, Floats]


@dataclass
class _TimeColumn:
    index: int
    tick_s: float = 1.0
    modulus: float | None = None
    """In ticks, if it is known before the first wrap."""
    has_other_sensors_rows: bool = False
    stamps_first_row_only: bool = False
    batching: Batching | None = None
    origin_s: float = 0.0
    rate_hz: float = 0.0
    duration_s: float = 0.0
    """Of the first block."""


class SampleClock:
    """Fitted to the first block of `signal_columns`, then applied to a file of any length.

    Rows are timed by the first of: `rate_hz`; an Xsens packet counter with its update rate; a time
    column; the rate stated above the header.
    """

    def __init__(
        self,
        file: SampleFile,
        signal_columns: Sequence[int],
        time_unit: str | None = None,
        rate_hz: float | None = None,
    ) -> None:
        self._file, self._signal_columns = file, list(signal_columns)
        self._counter_column = clock_columns.find_counter_column(file)
        self._stated_rate_hz = clock_columns.find_stated_rate_hz(file)
        self._time_column: _TimeColumn | None = None
        self._origin_s = 0.0
        self.notes: list[str] = []
        self.rate_hz = rate_hz
        """None if the rows are timed by a time column."""
        if rate_hz is not None:
            return
        has_update_rate = self._stated_rate_hz is not None and "Update Rate" in file.preamble
        if self._counter_column is None or not has_update_rate:
            self._time_column = self._select_time_column(time_unit)
        if time := self._time_column:
            self._origin_s = time.origin_s
            if time.batching:
                self.notes.append(
                    "The timestamps are in batches, so the samples are spaced evenly, at "
                    f"{time.rate_hz:.4g} Hz, between any gaps."
                )
        else:
            assert self._stated_rate_hz is not None
            self.rate_hz = check_rate(self._stated_rate_hz, str(file.path))

    def read_blocks(self, extra_columns: Sequence[int] = ()) -> Iterator[TimedBlock]:
        """Yield seconds on the file's clock, with the signal columns and then `extra_columns`."""
        time = self._time_column
        if time is None:
            assert self.rate_hz
            for indices, values in self._read_indexed_blocks(extra_columns):
                yield indices / self.rate_hz, values
        elif time.batching:
            yield from _spread_batches(
                self._read_stamped_blocks(time, extra_columns), time.batching
            )
        else:
            for t, _, values in self._read_stamped_blocks(time, extra_columns):
                order = np.argsort(t, kind="stable")
                yield t[order], values[order]

    def subtract_origin(self, t: Floats) -> Floats:
        """Return times from the first sample if the clock's zero is arbitrary, or else `t`."""
        # A date in seconds has a rounding error of under a microsecond.
        return (t - self._origin_s).round(6) if self._origin_s else t

    def _read_indexed_blocks(self, extra_columns: Sequence[int]) -> Iterator[TimedBlock]:
        """Yield sample indices, from the counter if there is one and otherwise from the rows."""
        counter = [] if self._counter_column is None else [self._counter_column]
        unwrapper = CounterUnwrapper()
        columns = [*self._signal_columns, *extra_columns]
        for block in filter(len, self._file.read_blocks([*columns, *counter])):
            counts = block[:, -1] if counter else np.full(len(block), np.nan)
            yield unwrapper.unwrap_block(counts), block[:, : len(columns)]

    def _read_stamped_blocks(
        self, time: _TimeColumn, extra_columns: Sequence[int]
    ) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Yield unwrapped seconds, increments of the sample index, and values, in file order."""
        unwrapper, latest_s, last_tick = ClockUnwrapper(time.tick_s, time.modulus), -np.inf, np.nan
        for indices, block in self._read_indexed_blocks([*extra_columns, time.index]):
            ticks, is_sample = self._select_samples(time, block, last_tick)
            if not is_sample.any():
                continue
            ticks = ticks[is_sample]
            t, last_tick = unwrapper.unwrap_block(ticks) * time.tick_s, ticks[-1]
            maxima = np.maximum.accumulate(np.append(latest_s, t))
            if (backward := np.flatnonzero(t < maxima[:-1] - MAX_REORDERING_S)).size:
                row = backward[0]
                raise StimloopError(
                    f"In {self._file.path} time runs back by {maxima[row] - t[row]:.6g} s under "
                    f"{self._file.columns[time.index]!r}, to {ticks[row]:.15g}. "
                    "Sort the rows by time, or give each recording a file. If the rows are in "
                    "order and the clock restarted, give the sampling rate with --rate."
                )
            latest_s = maxima[-1]
            # A row of another sensor is no lost sample.
            increments = np.diff(indices, prepend=indices[0] - 1)[is_sample].clip(min=1)
            yield t, increments, block[is_sample, :-1]

    def _select_samples(
        self, time: _TimeColumn, block: Floats, last_tick: float = np.nan
    ) -> tuple[Floats, np.ndarray]:
        """Return the last column of `block` as ticks, and a mask of the rows that are samples."""
        ticks = block[:, -1]
        if time.stamps_first_row_only:
            sources = np.where(np.isnan(ticks), 0, np.arange(1, len(ticks) + 1))
            ticks = np.append(last_tick, ticks)[np.maximum.accumulate(sources)]
        is_sample = np.abs(ticks) < _MAX_TICKS
        if time.has_other_sensors_rows:
            is_sample &= self._has_signal(block)
        return ticks, is_sample

    def _has_signal(self, block: Floats) -> np.ndarray:
        return np.asarray(~np.isnan(block[:, : len(self._signal_columns)]).all(axis=1))

    def _select_time_column(self, time_unit: str | None) -> _TimeColumn | None:
        """Return the first usable time column, or None if the stated rate must serve.

        A later column that times each sample of the same period is preferred to a batched one.
        """
        file, errors = self._file, []
        batched: _TimeColumn | None = None
        columns = clock_columns.find_time_columns(file, self._signal_columns[0])
        columns = [column for column in columns if column not in self._signal_columns]
        for column in columns:
            try:
                time = self._fit_time_column(column, time_unit)
            except StimloopError as error:
                errors.append(error)
                continue
            if time and time.batching:
                batched = batched or time
            elif time and (not batched or abs(time.duration_s / batched.duration_s - 1) < 0.1):
                return time
        if batched:
            return batched
        if errors:
            raise errors[0]
        if self._stated_rate_hz is not None:
            return None
        if columns:
            raise StimloopError(
                f"In {file.path} the time column {file.columns[columns[0]]!r} is empty or "
                "constant, and the header states no rate. Give the sampling rate with --rate."
            )
        raise StimloopError(f"{file.path} has no time column. Name one `time_s`, or give --rate.")

    def _fit_time_column(self, column: int, time_unit: str | None) -> _TimeColumn | None:
        """Return None if the column is empty or constant."""
        file, time = self._file, _TimeColumn(column)
        cells, is_text = file.get_first_cells(column), column in file.timestamp_columns
        if cells and not is_text and not any(map(parse_number, cells)):
            raise StimloopError(
                f"In {file.path} the time {cells[0][:40]!r} under {file.columns[column]!r} is in "
                "an unknown format. Write it as seconds or as 2026-03-14 10:00:00.000, or give "
                "the sampling rate with --rate."
            )
        _, block = next(self._read_indexed_blocks([column]), (None, np.empty((0, 1))))
        if len(block) < 2:
            amount = "only one sample" if len(block) else "no readings"
            raise StimloopError(f"{file.path} holds {amount}. Export it again.")
        if (has_signal := self._has_signal(block)).sum() > 1:
            time.has_other_sensors_rows = 1 - has_signal.mean() > _SPARSE_FRACTION
            time.stamps_first_row_only = (
                np.isnan(block[has_signal, -1]).mean() > 2 * _SPARSE_FRACTION
            )
        ticks, is_sample = self._select_samples(time, block)
        ticks, values = ticks[is_sample], block[is_sample, :-1]
        if not np.diff(ticks).any():
            return None

        time.tick_s = 1.0 if is_text else self._find_tick_s(column, ticks, time_unit)
        if is_text and 3600 < ticks[0] < DAY_S:
            time.modulus = DAY_S
        t = ClockUnwrapper(time.tick_s, time.modulus).unwrap_block(ticks) * time.tick_s
        time.batching = clock_batches.detect_batching(t, values)
        time.duration_s = float(np.ptp(t))
        if time.batching:
            time.rate_hz = self._measure_batched_rate(t, time.batching, file.columns[column])
        else:
            time.rate_hz = check_rate(1 / estimate_regular_step(np.diff(t)), str(file.path))
            if time.duration_s * time.rate_hz < len(t) / 4:
                raise StimloopError(
                    f"In {file.path} time runs back repeatedly under {file.columns[column]!r}. "
                    "Export the whole timestamp, or give the sampling rate with --rate."
                )
        is_xsens = normalize_name(file.columns[column]) == _XSENS_CLOCK
        if is_text or is_xsens or t[0] > _MIN_CALENDAR_S:
            time.origin_s = float(t[0] if time.batching else t.min())
        return time

    def _measure_batched_rate(self, t: Floats, batching: Batching, name: str) -> float:
        if (
            batching.batch_count < clock_batches.MIN_BATCH_COUNT
            or batching.interval_s > clock_batches.MAX_BATCH_INTERVAL_S
        ):
            raise StimloopError(
                f"In {self._file.path} the rows share too few distinct times under {name!r} to "
                "measure the rate. Export the times with more digits, or give the sampling rate "
                "with --rate."
            )
        t = clock_batches.fit_sample_times(t, np.arange(len(t), dtype=float), batching)
        return check_rate(1 / estimate_regular_step(np.diff(t)), str(self._file.path))

    def _find_tick_s(self, column: int, ticks: Floats, time_unit: str | None) -> float:
        """Return the column's unit in seconds: as stated, or the one that gives a valid rate."""
        name = self._file.columns[column]
        if unit := time_unit or clock_columns.get_named_unit(name):
            return SECONDS_PER_UNIT[unit]
        steps = np.diff(ticks)
        steps = steps[steps >= 0] if (steps > 0).any() else -steps  # Without any wraps.
        mean_step, regular_step = (
            clock_batches.estimate_mean_step(clock_batches.drop_pauses(steps)),
            estimate_regular_step(steps),
        )
        may_be_batched = (steps > 3 * mean_step).sum() >= clock_batches.MIN_BATCH_COUNT - 1
        estimates = (mean_step, regular_step) if may_be_batched else (regular_step, mean_step)
        # Spreadsheets and MATLAB store a date as a number of days.
        candidates: Sequence[float] = (*SECONDS_PER_UNIT.values(), DAY_S)
        if normalize_name(name) == _XSENS_CLOCK:
            candidates = _XSENS_TICKS_S
        if self._stated_rate_hz:
            for step in estimates:
                for tick_s in candidates:
                    if 0.5 < self._stated_rate_hz * step * tick_s < 2:
                        return tick_s
            is_even = np.median(steps) > regular_step / 2 and not may_be_batched
            return 1 / (self._stated_rate_hz * (regular_step if is_even else mean_step))
        counts_rows = np.median(steps) == 1 and regular_step < 1.5 and ticks[0] < 1e12
        for step in () if counts_rows else estimates:
            for tick_s in candidates:
                if 1 / RATE_RANGE_HZ[1] <= step * tick_s <= 1 / RATE_RANGE_HZ[0]:
                    return tick_s
        raise StimloopError(
            f"The unit of {name!r} in {self._file.path} cannot be inferred. "
            "Give --time-unit s, ms, us or ns, or the sampling rate with --rate."
        )


def check_rate(rate_hz: float, source: str) -> float:
    if not RATE_RANGE_HZ[0] <= rate_hz <= RATE_RANGE_HZ[1]:
        raise StimloopError(
            f"{source} gives {rate_hz:.3g} samples a second, and 10 to {RATE_RANGE_HZ[1]} are "
            "needed. Check --time-unit or --rate, or record again."
        )
    return rate_hz


def _spread_batches(
    blocks: Iterable[tuple[Floats, Floats, Floats]], batching: Batching
) -> Iterator[TimedBlock]:
    """Fit each block together with its neighbours, so that memory is bounded and time continuous.

    The first sample keeps its timestamp.
    """
    iterator = iter(blocks)
    window = list(islice(iterator, 1))
    previous_row_count, latency_s, last_s = 0, 0.0, 0.0
    for following in chain(iterator, [None]) if window else ():
        values = window[-1][2]
        window += [following] if following else []
        t = np.concatenate([block[0] for block in window])
        indices = np.cumsum(np.concatenate([block[1] for block in window]))
        fitted = clock_batches.fit_sample_times(t, indices, batching)
        times = fitted[previous_row_count : previous_row_count + len(values)]
        if previous_row_count:
            # The difference from the previous fit decays, instead of appearing as a step.
            difference_s = last_s - (fitted[previous_row_count - 1] - latency_s)
            times = times + difference_s * (1 - np.arange(len(times)) / len(t))
        else:
            latency_s = fitted[0] - t[0]
        times = (times - latency_s).round(9)
        yield times, values
        window, previous_row_count, last_s = window[-2:], len(values), times[-1]
