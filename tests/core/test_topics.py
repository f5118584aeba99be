import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.dashboard import factories
from stimloop_core.wire.messages import Progress, Sample
from stimloop_core.wire.topics import PROGRESS, SAMPLES, TOPICS, decode_message, get_topic

MESSAGE = Progress(station="a", session="s", epoch=1, t=0.5, phase="ready", signal=0.25)
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=5,
)


def test_message_round_trips():
    assert (
        decode_message(get_topic(MESSAGE).build_path("a"), MESSAGE.model_dump_json().encode())
        == MESSAGE
    )


def test_a_pose_sample_without_landmarks_keeps_and_validates_the_other_fields():
    pose = factories.make_sample(1, person=3, live=True)
    path, payload = SAMPLES.build_path(pose.station), pose.model_dump_json().encode()
    assert decode_message(path, payload, lambda station: station == pose.station) == pose
    header = decode_message(path, payload, lambda _: False)
    assert header.model_dump() == pose.model_dump(include=set(Sample.model_fields))
    with pytest.raises(ValueError, match="another station"):
        decode_message(SAMPLES.build_path("other"), payload, lambda _: False)


@pytest.mark.parametrize(
    ("path", "changes"),
    [
        (PROGRESS.build_path("b"), {}),
        ("a/progress", {}),
        (PROGRESS.build_path("a"), {"v": 2}),
        (PROGRESS.build_path("a"), {"signal": float("nan")}),
        (PROGRESS.build_path("a"), {"phase": "x" * 70_000}),
    ],
)
def test_misplaced_newer_nan_or_oversized_message_is_refused(path, changes):
    with pytest.raises(ValueError):
        decode_message(path, json.dumps(MESSAGE.model_dump() | changes).encode())


@given(
    st.sampled_from(list(TOPICS)), st.sampled_from(list(Progress.model_fields)), JSON, st.binary()
)
def test_any_payload_is_a_message_or_a_value_error(topic, field, value, noise):
    for payload in (json.dumps(MESSAGE.model_dump() | {field: value}).encode(), noise, b"[" * 9999):
        with suppress(ValueError):
            assert decode_message(TOPICS[topic].build_path("a"), payload).station == "a"
