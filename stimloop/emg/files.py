"""Reads EMG files through the live feature extraction and decoder."""

from collections.abc import Iterator

from stimloop.emg.labelled_windows import LabelledWindows, extend_prompts
from stimloop_capture.sensors.emg import EmgFile
from stimloop_classifier.emg.decoder import DEFAULT_MIN_CONFIDENCE, Decision, GestureDecoder
from stimloop_core.errors import StimloopError
from stimloop_core.models.emg import WINDOW_S, EmgModel, Montage, Prompt
from stimloop_features.emg.windows import EmgFeatures

MAX_LABELLED_WINDOWS = 72_000  # An hour. Training and evaluation keep every window in memory.


def read_labelled_windows(file: EmgFile, montage: Montage) -> LabelledWindows:
    montage.require_compatible(file.channels, file.rate_hz, file.path.name)
    features = EmgFeatures(montage)
    windows = []
    prompts: list[Prompt] = []
    for block in file.blocks(labelled=True):
        windows += features.push(block.t, block.samples)
        extend_prompts(prompts, block.t, block.labels)
        if max(len(windows), len(prompts)) > MAX_LABELLED_WINDOWS:
            raise StimloopError(
                f"{file.path} is past the limit of an hour or {MAX_LABELLED_WINDOWS} changes of "
                "label. Check its label column, or cut out a part."
            )
    return LabelledWindows.from_windows(file.path.name, montage, windows, prompts)


def decode_file(
    file: EmgFile, model: EmgModel, min_confidence: float = DEFAULT_MIN_CONFIDENCE
) -> Iterator[Decision]:
    """Never reads the labels. Memory does not grow with the file."""
    model.montage.require_compatible(file.channels, file.rate_hz, file.path.name)
    features, decoder = EmgFeatures(model.montage), GestureDecoder(model, min_confidence)
    has_window = False
    for block in file.blocks():
        for window in features.push(block.t, block.samples):
            has_window = True
            yield decoder.decide(window)
    if not has_window:
        raise StimloopError(f"{file.path} has under {WINDOW_S} s of whole samples. Record more.")
