import pytest

from harness.relay import radio
from harness.relay.rig import Rig


@pytest.fixture
def key_directory(tmp_path):
    return tmp_path / "home" / "relays"


@pytest.fixture
def make_rig(tmp_path, monkeypatch, request):
    def start_rig(**options):
        rig = Rig(tmp_path, **options).__enter__()
        request.addfinalizer(rig.__exit__)
        radio.install_backends(rig.radio_socket, monkeypatch.setattr)
        return rig

    return start_rig


@pytest.fixture
def rig(make_rig, key_directory):
    rig = make_rig()
    rig.pair(key_directory)
    return rig
