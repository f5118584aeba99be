import pytest

from harness.emg import forearm
from stimloop.emg.training import train_model


@pytest.fixture(scope="session")
def model():
    return train_model([forearm.make_labelled_windows()])
