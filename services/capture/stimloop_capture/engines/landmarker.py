"""BlazePose's landmark network, split so that its first layers skip the crop's empty sides.

A standing person fills under half of the width of the square crop. So the stem, down to 16 cells a
side, runs on the central columns only, and the middle, down to 8, on some more. The next part gets
zeros for the other columns. That moves landmarks less than shifting the crop by two pixels does.
Narrower parts do not work: the deeper layers use the cells beside the body too.
"""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import numpy as np

from stimloop_capture.engines.network import Network
from stimloop_capture.engines.weights import LANDMARKER, get_cache_directory
from stimloop_capture.video.frames import Floats, Pixels
from stimloop_core.files import replace_atomically

CROP_PX = 256
_PART_NAMES = ("stem", "middle", "head")
_MIDDLE_WIDTHS_PX = {128: 192, 160: 192, CROP_PX: CROP_PX}
"""For each width of the stem."""
_log = logging.getLogger(__name__)


class Landmarker(Protocol):
    widths_px: tuple[int, ...]
    """The image widths that `run_on_image` takes, ascending, up to `CROP_PX`."""

    def run_on_image(self, rgb: Pixels, /) -> dict[str, Floats]:
        """Return the outputs for the whole crop, given its central columns."""


class _OriginalLandmarker(Network):
    widths_px: tuple[int, ...] = (CROP_PX,)


class _SplitLandmarker:
    widths_px: tuple[int, ...] = tuple(_MIDDLE_WIDTHS_PX)

    def __init__(self, stem: bytes, middle: bytes, head: bytes) -> None:
        self._stems = {width_px: Network(stem, width_px / CROP_PX) for width_px in self.widths_px}
        self._middles = {px: Network(middle, px / CROP_PX) for px in {*_MIDDLE_WIDTHS_PX.values()}}
        self._head = Network(head)
        self.run_on_image(np.zeros((CROP_PX, CROP_PX, 3), np.uint8))

    def run_on_image(self, rgb: Pixels, /) -> dict[str, Floats]:
        width_px = rgb.shape[1]
        tensors = self._stems[width_px].run_on_image(rgb)
        for part in self._middles[_MIDDLE_WIDTHS_PX[width_px]], self._head:
            for name in part.input_names:
                _copy_centred(tensors.pop(name), part.get_input(name))
            tensors |= part.run()
        return tensors


def _copy_centred(source: Floats, target: Floats) -> None:
    start = (target.shape[1] - source.shape[1]) // 2
    stop = start + source.shape[1]
    target[:, :start], target[:, start:stop], target[:, stop:] = 0, source, 0


def load_landmarker(directory: Path) -> Landmarker:
    """Return the optimized network, or the original one if this LiteRT release cannot build it."""
    try:
        return _SplitLandmarker(*_get_optimized_parts(directory))
    except Exception as error:  # LiteRT's generated schema is not a stable API.
        _log.warning("Pose runs on the original, slower network: optimization failed (%r).", error)
        return _OriginalLandmarker((directory / LANDMARKER).read_bytes())


def _get_optimized_parts(directory: Path) -> list[bytes]:
    """A cached copy is named by the hashes of the code that made it and of its own content."""
    code_hash = _compute_digest(Path(__file__).with_name("model_optimization.py").read_bytes())
    prefixes = [f"slim-{name}-{code_hash}" for name in _PART_NAMES]
    parts = list(filter(None, map(_read_cached_part, prefixes)))
    if len(parts) == len(prefixes):
        return parts
    from stimloop_capture.engines.model_optimization import optimize_landmarker

    parts = optimize_landmarker((directory / LANDMARKER).read_bytes())
    with suppress(OSError):  # a read-only cache only makes the start slower
        get_cache_directory().mkdir(parents=True, exist_ok=True)
        for prefix, part in zip(prefixes, parts, strict=True):
            path = get_cache_directory() / f"{prefix}-{_compute_digest(part)}.tflite"
            with replace_atomically(path) as temporary_path:
                temporary_path.write_bytes(part)
    return parts


def _read_cached_part(prefix: str) -> bytes | None:
    for path in get_cache_directory().glob(f"{prefix}-*.tflite"):
        part = path.read_bytes()
        if path.stem.endswith(_compute_digest(part)):
            return part
    return None


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
