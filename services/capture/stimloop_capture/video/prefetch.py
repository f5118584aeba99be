"""Decodes frames on a background thread while earlier frames are tracked."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from stimloop_capture.video.frames import Frame

_PREFETCH_FRAMES = 4
"""Enough to absorb a key frame's decoding time; 200 MB at the maximum frame size."""


def prefetch_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Yield `frames` in order. A decoding error is raised after the frames that precede it."""
    iterator = iter(frames)
    with ThreadPoolExecutor(1, "decoding") as executor:
        futures = deque(executor.submit(next, iterator, None) for _ in range(_PREFETCH_FRAMES))
        while (frame := futures.popleft().result()) is not None:
            futures.append(executor.submit(next, iterator, None))
            yield frame
