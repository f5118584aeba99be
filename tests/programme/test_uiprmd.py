import contextlib
import io

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import stimloop
from harness.clips import assert_person_tracked
from harness.needs import require_recording
from harness.programme import (
    UIPRMD_FILES,
    DetectionCounts,
    build_setup,
    compute_verdicts,
    match_uiprmd_repetitions,
)
from stimloop.poses.uiprmd import read_trials
from stimloop_core.errors import StimloopError

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def arrays():
    """The first two squats."""
    with np.load(require_recording("uiprmd/m01_deep_squat.npz")) as file:
        per_repetition = {
            name: file[name][:2] for name in ("rep_start", "rep_stop", "subject", "correct")
        }
        per_file = {name: file[name] for name in ("marker_names", "rate_hz")}
        return (
            per_repetition
            | per_file
            | {"positions": file["positions"][: per_repetition["rep_stop"][-1]]}
        )


def write_marker_file(directory, arrays):
    np.savez(directory / "markers.npz", **{k: v for k, v in arrays.items() if v is not None})
    return directory / "markers.npz"


@pytest.mark.parametrize("exercise", UIPRMD_FILES)
def test_the_last_three_people_are_counted_at_an_f1_of_97(exercise):
    require_recording(f"uiprmd/{UIPRMD_FILES[exercise]}")
    count = DetectionCounts.from_pairs(match_uiprmd_repetitions(exercise, "test"))
    assert count.true == 60
    assert count.f1 >= 0.97


def test_rising_from_a_perch_passes_and_the_same_persons_squats_do_not():
    def count_successes(performed, prescribed):
        takes = read_trials(require_recording(f"uiprmd/{UIPRMD_FILES[performed]}"))
        take = next(candidate for candidate in takes if candidate.subject == 3)
        return sum(
            verdict.success
            for verdict in compute_verdicts(
                take.project_samples(build_setup(prescribed)), prescribed
            )
        )

    assert count_successes("sit-to-stand", "sit-to-stand") >= 8
    assert count_successes("sit-to-stand", "squat") == count_successes("squat", "sit-to-stand") == 0


@pytest.mark.parametrize("file", ["m02_hurdle_step", "m03_inline_lunge", "m04_side_lunge"])
def test_steps_and_lunges_are_no_squats_and_no_rises(file):
    take = read_trials(require_recording(f"uiprmd/{file}.npz"))[0]
    samples = list(take.project_samples(build_setup("squat")))
    assert_person_tracked(samples)
    assert not any(
        verdict.success for name in UIPRMD_FILES for verdict in compute_verdicts(samples, name)
    )


def test_analyze_reads_a_marker_file_through_a_hidden_marker(tmp_path, arrays):
    positions = arrays["positions"].copy()
    positions[100:130, list(arrays["marker_names"]).index("LASI")] = np.nan
    analysis = stimloop.analyze(
        write_marker_file(tmp_path, arrays | {"positions": positions}), "squat"
    )
    assert [repetition.success for repetition in analysis.repetitions] == [True, True]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: {"rate_hz": None}, "rate_hz"),
        (lambda a: {"rate_hz": 0}, "rate is 0 Hz"),
        (lambda a: {"rep_start": np.array([0, 5])}, "overlap"),
        (lambda a: {"rep_stop": a["rep_stop"] + [0, 9]}, "past its last frame"),
        (lambda a: {"positions": a["positions"] * np.nan}, "missing throughout"),
        (lambda a: {"positions": a["positions"] / 1000}, "millimetres"),
        (lambda a: {"marker_names": np.array(["A"] * 39)}, "LASI"),
    ],
)
def test_an_invalid_file_is_rejected_with_the_cause(tmp_path, arrays, change, message):
    with pytest.raises(StimloopError, match=message):
        read_trials(write_marker_file(tmp_path, arrays | change(arrays)))


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(offset=st.integers(-400, 400), replacement=st.binary(max_size=4))
def test_a_damaged_file_is_read_or_refused_cleanly(tmp_path, arrays, offset, replacement):
    np.savez(packed := io.BytesIO(), **arrays)
    content = packed.getvalue()
    (path := tmp_path / "damaged.npz").write_bytes(
        content[:offset] + replacement + content[offset:][2:]
    )
    with contextlib.suppress(StimloopError):
        assert np.isfinite(read_trials(path)[0].motion).all()
