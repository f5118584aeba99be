import threading
from itertools import count, islice

import numpy as np
import pytest

from stimloop_capture.video.frames import Frame
from stimloop_capture.video.prefetch import prefetch_frames
from stimloop_core.errors import StimloopError

IMAGE = np.zeros((2, 2, 3), np.uint8)


def test_every_frame_before_an_error_comes_first_and_in_order():
    def generate_then_fail():
        yield from (Frame(t, IMAGE) for t in range(9))
        raise StimloopError("cut short")

    frames = prefetch_frames(generate_then_fail())
    assert [frame.t for frame in islice(frames, 9)] == list(range(9))
    with pytest.raises(StimloopError, match="cut short"):
        next(frames)


def test_closing_the_iterator_stops_the_thread_and_the_decoding():
    frame_counter = count()
    frames = prefetch_frames(Frame(t, IMAGE) for t in frame_counter)
    next(frames)
    frames.close()
    assert next(frame_counter) < 8
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("decoding")]
