import pytest

from stimloop_core.errors import StimloopError
from stimloop_core.settings import load_settings


def test_flag_overrides_environment_overrides_file(home, monkeypatch):
    (home / "stimloop.toml").write_text('\ufeffport = 1\nsource = "a"\nexercise = "x"\n', "utf-8")
    monkeypatch.setenv("STIMLOOP_PORT", "2")
    monkeypatch.setenv("STIMLOOP_SOURCE", "b")
    monkeypatch.setenv("STIMLOOP_STATIONS", "one, two")
    settings = load_settings(port=3, source=None)
    assert (settings.port, settings.source, settings.exercise) == (3, "b", "x")
    assert settings.stations == ["one", "two"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("prot = 1", "prot"),
        ("port = 70000", "port"),
        ('stations = "a/b"', "stations"),
        ("=", "TOML"),
    ],
)
def test_bad_setting_is_named(home, text, cause):
    (home / "stimloop.toml").write_text(text)
    with pytest.raises(StimloopError, match=cause):
        load_settings()
