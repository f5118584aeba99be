import pytest

from stimloop_clinic.backup import encryption


@pytest.fixture
def recovery_key(home, monkeypatch):
    """Installs a recovery key without opening the record, and supplies it to `restore`."""
    key = encryption.generate_key()
    encryption.write_public_key(home, key)
    monkeypatch.setenv("STIMLOOP_RECOVERY_KEY", str(key))
    return key
