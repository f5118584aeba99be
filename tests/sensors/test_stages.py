"""Samples to verdicts, through the stages that run live."""

from itertools import pairwise, takewhile

import numpy as np
import pytest

import stimloop
from harness.gait.walker import write_imu_csv
from harness.needs import require_recording
from harness.sensors.mock_sensors import make_setup, simulate_blocks
from stimloop.live.wearables import Wearable
from stimloop.offline.analysis import judging
from stimloop.simulator.wearables import FOREARM_MONTAGE, simulate_emg, simulate_walk
from stimloop_capture.sensors.blocks import BLOCK_S, Block
from stimloop_capture.sensors.sampler import Sampler
from stimloop_capture.sensors.wearables import build_imu_block
from stimloop_core.errors import StimloopError
from stimloop_core.exercises.exercise import LIBRARY_DIRECTORY, parse_exercise
from stimloop_core.indicators.session import compute_session_indicators
from stimloop_core.wire.messages import Progress, Tracking, Verdict
from stimloop_core.wire.sensors import SensorSample
from tests.gait.test_tracker import simulate_trembling


def run_stages(setup, blocks, kind=Verdict):
    judge, sampler = judging(setup), Sampler(setup)
    outputs = (message for block in blocks for message in judge(sampler.process(block)))
    return [message for message in outputs if isinstance(message, kind)]


def take_until(seconds, blocks):
    return takewhile(lambda block: block.t[0] < seconds, blocks)


def make_walk_block(**walk_options):
    bout = simulate_walk(**walk_options)
    return build_imu_block(Block(bout.t, np.hstack([bout.acceleration, bout.rotation])))


def make_emg_block(*script):
    rng = np.random.default_rng(1)
    values = np.vstack([simulate_emg(gesture, seconds, rng) for gesture, seconds in script])
    return Block(np.arange(len(values)) / 1000, values, FOREARM_MONTAGE.rate_hz)


@pytest.mark.parametrize(
    ("walk_options", "reason"),
    [({}, ""), ({"lift_m": 0.012}, "short"), ({"limp_s": 0.08}, "quicker")],
)
def test_only_a_stride_that_meets_the_targets_is_a_success(walk_options, reason):
    setup = make_setup("gait-strides")
    verdicts = run_stages(setup, make_walk_block(**walk_options).split_for_messages(BLOCK_S))
    assert all(a.end <= b.start for a, b in pairwise(verdicts))
    middle = verdicts[5:-2]
    assert len(middle) >= 18
    assert all(v.success == (not reason) and reason in " ".join(v.reasons) for v in middle)
    indicator_values = {
        indicator.name: indicator.value
        for indicator in compute_session_indicators(setup.exercise, verdicts)
    }
    assert indicator_values["cadence"] == pytest.approx(60 / 0.55, abs=2)


def test_freezing_withholds_whatever_the_criteria_say():
    block = make_walk_block(steps=60)
    stuck, shaking = (block.t > 12) & (block.t < 18), simulate_trembling(block.t, 12, 18)
    block.values[stuck, :3] = (simulate_walk(steps=60, lift_m=0).acceleration + shaking)[stuck]
    setup = make_setup("gait-strides")
    frozen = [
        v
        for v in run_stages(setup, block.split_for_messages(BLOCK_S))
        if "Freezing" in "".join(v.reasons)
    ]
    assert any(all(criterion.passed for criterion in v.criteria) for v in frozen)
    assert not any(verdict.success or verdict.judged for verdict in frozen)


def inject_flat(block, mask):
    block.values[mask, 0] = block.values[mask, 0][0]
    return block


def inject_saturated(block, mask):
    block.values[mask, 0] = np.where(block.values[mask, 0] > 0, 150, -150)
    return block


def inject_gap(block, mask):
    return block.select_rows(~mask)


@pytest.mark.slow
@pytest.mark.parametrize("inject_fault", [inject_flat, inject_saturated, inject_gap])
@pytest.mark.parametrize("exercise", ["gait-strides", "hold-gesture"])
def test_a_faulty_signal_is_shown_and_never_counts_as_movement(exercise, inject_fault):
    setup = make_setup(exercise)
    if exercise == "gait-strides":
        block, start, end = make_walk_block(), 10, 11.5
    else:
        block, start, end = make_emg_block(("rest", 1), ("fist", 2), ("rest", 1)), 1.6, 2.0

    def find_successes():
        verdicts = run_stages(setup, block.split_for_messages(BLOCK_S))
        return [v for v in verdicts if v.success and v.end > start + 0.1 and v.start < end]

    assert find_successes()
    block = inject_fault(block, (block.t > start) & (block.t < end))
    assert not find_successes()
    phases = {
        progress.phase
        for progress in run_stages(setup, block.split_for_messages(BLOCK_S), Progress)
    }
    assert any(phase.startswith(inject_fault.__name__.removeprefix("inject_")) for phase in phases)


def test_only_the_target_gesture_held_long_enough_is_a_success():
    script = [("fist", 2), ("flexion", 2), ("fist", 0.7), ("fist", 5), ("rest", 1)]
    block = make_emg_block(*(part for segment in script for part in (("rest", 1), segment)))
    setup = make_setup("hold-gesture")
    verdicts = run_stages(setup, block.split_for_messages(BLOCK_S))
    assert [(round(v.start), v.success) for v in verdicts] == [(1, True), (7, False), (9, True)]
    assert verdicts[1].reasons[0].startswith("Held for 0.")
    gestures = {
        progress.gesture
        for progress in run_stages(setup, block.split_for_messages(BLOCK_S), Progress)
    }
    assert {"rest", "fist", "flexion"} <= gestures
    assert not run_stages(
        setup.model_copy(update={"decoder": None}), block.split_for_messages(BLOCK_S)
    )


def test_effort_succeeds_only_above_the_recent_ones():
    verdicts = run_stages(
        make_setup("strong-effort"), take_until(21, simulate_blocks("strong-effort"))
    )
    assert [verdict.judged for verdict in verdicts] == [False] * 5 + [True] * 4
    assert [verdict.success for verdict in verdicts[5:]] == [True, False, False, True]


def test_a_sensor_whose_readings_stop_changing_is_stuck():
    block = make_emg_block(("fist", 3))
    block.values[1000:2000] = 7
    samples = run_stages(
        make_setup("strong-effort"), block.split_for_messages(BLOCK_S), SensorSample
    )
    stuck = [sample.t for sample in samples if sample.tracking is Tracking.SENSOR_STUCK]
    assert (stuck[0], stuck[-1]) == pytest.approx((1.6, 2.0), abs=0.01)


@pytest.mark.parametrize(
    ("exercise", "block"),
    [
        ("strong-effort", make_emg_block(("rest", 3), ("fist", 3), ("rest", 3))),
        ("gait-strides", make_walk_block(steps=5)),
    ],
)
def test_activity_tells_movement_from_rest_for_the_live_check(exercise, block):
    samples = run_stages(make_setup(exercise), block.split_for_messages(BLOCK_S), SensorSample)
    assert all(s.activity > 3 for s in samples if 3.8 < s.t < 5.8)
    assert all(s.activity < 2 for s in samples if 1 < s.t < 3 or s.t > 7)


def test_channels_are_put_in_the_models_order_and_others_are_refused():
    setup, block = make_setup("hold-gesture"), make_emg_block(("fist", 0.05))
    named = block._replace(
        values=block.values[:, ::-1], channels=tuple(FOREARM_MONTAGE.channels[::-1])
    )
    assert Sampler(setup).process(named).rows == block.values.tolist()
    for other in (block._replace(values=block.values[:, :4]), block._replace(rate_hz=500)):
        with pytest.raises(StimloopError, match="The model expects"):
            Sampler(setup).process(other)


def test_analyze_names_the_fault_that_left_it_nothing_to_judge(tmp_path):
    block = make_emg_block(("rest", 1), ("fist", 1))
    block.values[:, 1] = 0
    file = write_imu_csv(tmp_path / "arm.csv", "time_s,ch1,ch2", block.t, block.values[:, :2])
    assert list(stimloop.analyze(file, "strong-effort").as_json()["faults"]) == ["flat ch2"]


@pytest.mark.system
def test_the_loop_finds_the_strides_that_stimloop_gait_does_in_a_real_walk():
    path = sorted(require_recording("imu_voisard").glob("*H02*.csv*"))[0]
    strides = stimloop.analyze_gait(path, height_m=1.8).strides
    verdicts = stimloop.analyze(path, "gait-strides", wearable=Wearable(1.8)).repetitions
    assert len(strides) > 20
    assert [v.end for v in verdicts] == pytest.approx([s.end for s in strides], abs=1e-3)
    valid_lengths_m = [s.length_m for s in strides if s.steady and not s.freezing]
    assert [v.measures["stride_length"] for v in verdicts if v.judged] == pytest.approx(
        valid_lengths_m
    )


@pytest.mark.parametrize(
    ("exercise", "kind", "wearable_options", "expected_message"),
    [
        ("gait-strides", "camera", {}, "needs an IMU sensor"),
        ("squat", "lsl", {}, "needs a camera"),
        ("squat", "camera", {"rate_hz": 100}, "is an exercise for a camera"),
        ("gait-strides", "file", {"height_m": 172}, "give metres"),
        ("gait-strides", "file", {"acc_unit": "ft"}, "acc_unit"),
        ("strong-effort", "serial", {"time_unit": "ms"}, "--rate"),
        ("strong-effort", "device", {"gesture": "fist"}, "takes neither"),
        ("hold-gesture", "file", {}, "needs --model"),
    ],
)
def test_a_session_that_cannot_work_is_refused_with_its_cause(
    exercise, kind, wearable_options, expected_message
):
    with pytest.raises(StimloopError, match=expected_message):
        make_setup(exercise, kind, **wearable_options)


@pytest.mark.parametrize(
    ("name", "valid", "invalid"),
    [
        ("gait-strides", '"cadence"', '"trunk_tilt.max"'),
        ("hold-gesture", '"completed"', '"cadence"'),
        ("squat", '"completed"', '"cadence"'),
        ("squat", '"completed"', '"effort.max"'),
    ],
)
def test_an_exercise_cannot_ask_for_what_its_sensor_does_not_measure(name, valid, invalid):
    text = (LIBRARY_DIRECTORY / f"{name}.toml").read_text("utf-8").replace(valid, invalid)
    with pytest.raises(StimloopError, match=r"criteria\.\w+\.measure"):
        parse_exercise(text.encode(), name)
