import re
from importlib.resources import files

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stimloop_core.errors import StimloopError
from stimloop_core.station.prescription import EarCheck, Prescription, load_prescription

BLANK = (files("stimloop_core.station") / "prescription.toml").read_text("utf-8")
FILLED = re.sub(
    r"^# (\w+) = +#?",
    r"\1 = ",
    re.sub(r"^# (\w+) =( +#.*)?$", r"\1 = false", BLANK, flags=re.M),
    flags=re.M,
)


def load_prescription_text(tmp_path, text):
    path = tmp_path / "p.toml"
    path.write_text(text, "utf-8")
    return load_prescription(path)


def test_blank_is_refused_and_filled_in_it_states_the_defaults(tmp_path):
    with pytest.raises(StimloopError, match="names no patient"):
        load_prescription_text(tmp_path, BLANK)
    filled = load_prescription_text(tmp_path, FILLED)
    assert filled.get_refusal_reason() is None
    own = {"patient", "screening", "electrode"}
    assert filled.model_dump(exclude=own) == Prescription().model_dump(exclude=own)


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ("min_interval_s = 1.5", "min_interval_s = 1.1", "dose.min_interval_s"),
        ("min_interval_s = 1.5", "min_interval_s = nan", "dose.min_interval_s"),
        ("per_minute = 30", "per_minute = 41", "dose.per_minute"),
        ("per_day = 800", "per_dya = 80", "dose.per_dya"),
        ("trigger_length_s = 1.0", "trigger_length_s = 1.5", "stimulator.trigger_length_s"),
        ("delay_s = 0.74", "delay_s = -1", "stimulator.delay_s"),
        ("implants = false", "", "screening.implants"),
    ],
)
def test_value_past_a_hard_bound_is_refused_by_name(tmp_path, old, new, key):
    with pytest.raises(StimloopError, match=key):
        load_prescription_text(tmp_path, FILLED.replace(old, new))


@given(st.integers(60, 500))
def test_intensity_is_the_highest_whole_step_at_least_one_below_pain(hundredths):
    check = EarCheck(session="s", impedance_kohm=9, perception_ma=0.3, pain_ma=hundredths / 100)
    assert round(check.intensity_ma * 10) == hundredths // 10 - 1
