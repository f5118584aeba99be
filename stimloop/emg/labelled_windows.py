"""EMG windows labelled with the gesture that was held throughout each."""

import hashlib
from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from stimloop_core.models.emg import WINDOW_S, EmgWindow, Montage, Prompt
from stimloop_core.tables import normalize_label
from stimloop_features.emg.windows import EmgFeatures


class LabelledWindows(NamedTuple):
    name: str
    montage: Montage
    windows: list[EmgWindow]
    gestures: list[str | None]
    """None where a window is not wholly inside one prompt."""

    @classmethod
    def from_windows(
        cls, name: str, montage: Montage, windows: Iterable[EmgWindow], prompts: Iterable[Prompt]
    ) -> Self:
        """For a calibration whose windows were measured live."""
        window_list, sorted_prompts = list(windows), sorted(prompts)
        starts = [prompt.start for prompt in sorted_prompts]
        sample_period_s = 1 / montage.rate_hz
        span_s = (round(WINDOW_S * montage.rate_hz) - 1) * sample_period_s

        def get_gesture_at(t: float) -> str | None:
            i = bisect_right(starts, t - span_s + sample_period_s / 2) - 1
            return (
                sorted_prompts[i].gesture
                if i >= 0 and t < sorted_prompts[i].end + sample_period_s / 2
                else None
            )

        return cls(name, montage, window_list, [get_gesture_at(window.t) for window in window_list])

    @classmethod
    def from_samples(
        cls, name: str, montage: Montage, t: ArrayLike, samples: ArrayLike, labels: Sequence[str]
    ) -> Self:
        """One time, row and label for each sample. An empty label marks no gesture."""
        prompts: list[Prompt] = []
        extend_prompts(prompts, t, labels)
        return cls.from_windows(name, montage, EmgFeatures(montage).push(t, samples), prompts)

    def compute_sha256(self) -> str:
        digest = hashlib.sha256()
        for window in self.windows:
            digest.update(np.array(window.features, dtype="<f8").tobytes())
        return digest.hexdigest()

    def exclude_labels(self, labels: Collection[str]) -> Self:
        excluded_keys = {"", *map(normalize_label, labels)}
        dropped = {
            name for name in set(self.gestures) if name and normalize_label(name) in excluded_keys
        }
        return self._replace(gestures=[None if g in dropped else g or None for g in self.gestures])


def extend_prompts(prompts: list[Prompt], t: ArrayLike, labels: Sequence[str]) -> None:
    """Adds a block's runs of one label, continuing the last prompt if its label goes on."""
    times, names = np.asarray(t, dtype=float), np.asarray(labels, dtype=object)
    if not len(names):
        return
    changes = np.flatnonzero(names[1:] != names[:-1]) + 1
    for first, stop in zip([0, *changes], [*changes, len(names)], strict=True):
        start, gesture = float(times[first]), str(names[first])
        if prompts and prompts[-1].gesture == gesture:
            start = prompts.pop().start
        prompts.append(Prompt(start, float(times[stop - 1]), gesture))
