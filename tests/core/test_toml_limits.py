"""The limits that every TOML reader applies before parsing."""

import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stimloop_core.errors import StimloopError
from stimloop_core.exercises.exercise import read_exercise
from stimloop_core.files import MAX_TOML_BYTES, MAX_TOML_KEY_PARTS, parse_toml
from stimloop_core.settings import load_settings
from stimloop_core.station.prescription import load_prescription

KEY_PARTS = ["a", "0", "-_", '""', "''", '"a.b"', r'"\""', r'"\\"', "'\"'", '"\'#"', r"'\'", '"é"']


@pytest.mark.parametrize("read_file", [load_prescription, read_exercise, lambda _: load_settings()])
def test_every_reader_refuses_a_long_dotted_key_and_a_large_file(home, read_file):
    path = home / "stimloop.toml"
    path.write_text("# Comment\n" + "a." * 5000 + "a = 1")
    with pytest.raises(StimloopError, match=r"line 2: .* the limit is 16 parts"):
        read_file(path)
    path.write_text("#" * (MAX_TOML_BYTES + 1))
    with pytest.raises(StimloopError, match="too large"):
        read_file(path)


@given(
    st.lists(
        st.sampled_from(KEY_PARTS), min_size=MAX_TOML_KEY_PARTS - 1, max_size=MAX_TOML_KEY_PARTS + 2
    ),
    st.sampled_from([".", " . ", "\t.", ". "]),
    st.sampled_from(["%s = 1.5", "[%s]", "[[%s]]", "x = { %s = 1 }", 'x = [".", {%s = 1}]']),
)
def test_key_is_refused_exactly_when_it_has_too_many_parts(parts, separator, template):
    text = template % separator.join(parts)
    if len(parts) <= MAX_TOML_KEY_PARTS:
        assert parse_toml(text, "file") == tomllib.loads(text)
    else:
        with pytest.raises(StimloopError, match="16 parts"):
            parse_toml(text, "file")


def test_dots_in_comments_strings_and_numbers_are_accepted():
    text = f"# {'.' * 99}\ncue = '{'Step back. ' * 99}'\nlimits = [{'0.5, ' * 99}]"
    assert parse_toml(text, "file") == tomllib.loads(text)
