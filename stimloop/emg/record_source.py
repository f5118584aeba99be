"""Reads the EMG of a session's calibration prompts from the record."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from stimloop.emg.labelled_windows import LabelledWindows
from stimloop_clinic.storage.record import Record
from stimloop_core.errors import StimloopError, validate_user_input
from stimloop_core.models.emg import Montage, Prompt
from stimloop_features.emg.windows import EmgFeatures

_MARGIN_S = 1.0  # For the filters to settle, and for the block that holds the last sample.


def parse_prompt(text: str) -> Prompt:
    try:
        start, end, gesture = text.split(":", 2)
        if gesture.strip() and 0 <= float(start) < float(end) < 1e9:
            return Prompt(float(start), float(end), gesture)
    except ValueError:
        pass
    raise StimloopError("Give each --prompt as START:END:GESTURE, in seconds, as in 4.5:7.5:fist.")


def read_calibration_windows(
    record: Record, session: str, prompts: Sequence[Prompt], mains_hz: int | None
) -> LabelledWindows:
    start, end = min(prompt.start for prompt in prompts), max(prompt.end for prompt in prompts)
    blocks = (
        b for b in record.sensor_samples(session, start - _MARGIN_S, end + _MARGIN_S) if b.rows
    )
    first = next(blocks, None)
    if first is None or record.get_setup_history(session).initial.exercise.sensor != "emg":
        raise StimloopError(f"The record holds no EMG of session {session} at those times.")
    montage = validate_user_input(
        Montage, channels=first.channels, rate_hz=first.rate_hz, mains_hz=mains_hz
    )
    features, windows = EmgFeatures(montage), []
    for block in chain([first], blocks):
        if block.person == first.person:
            windows += features.push(block.times, np.array(block.rows, dtype=float))
        elif block.times[0] < end:
            raise StimloopError("The sensor was reconnected during the prompts. Calibrate again.")
    return LabelledWindows.from_windows(session, montage, windows, prompts)
