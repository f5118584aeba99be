import pytest

from stimloop_capture.engines import open_engine
from stimloop_capture.tracker import Tracker
from tests.capture.synthetic_media import build_setup


@pytest.fixture(scope="session")
def engine():
    return open_engine()


@pytest.fixture
def track(engine):
    def track_frames(frames, source=None):
        tracker = Tracker(build_setup(source), engine)
        return [tracker.process(frame) for frame in frames]

    return track_frames
