from hypothesis import given, settings
from hypothesis import strategies as st

from stimloop_trigger.relay import protocol, usb

frames = st.binary(min_size=20, max_size=20)


@settings(derandomize=True, deadline=None)
@given(st.binary(max_size=200), frames, st.integers(1, 60))
def test_frame_after_any_noise_is_decoded_for_any_chunk_size(noise, frame, size):
    data = noise + b"\n" + usb.encode_line(frame)
    reader = usb.LineReader()
    decoded_frames = [
        decoded
        for offset in range(0, len(data), size)
        for decoded in reader.feed(data[offset : offset + size])
    ]
    assert decoded_frames[-1] == frame


def test_overlong_line_is_not_a_frame():
    reader = usb.LineReader()
    assert reader.feed(b"0" * 100_000) == reader.feed(b"\n") == []


@settings(derandomize=True, deadline=None)
@given(st.binary(max_size=40))
def test_noise_is_never_an_answer_and_never_raises(noise):
    assert protocol.Session(bytes(16), b"", b"").decode_answer(noise) is None
    assert (protocol.decode_challenge(b"\x81" + noise) is None) == (len(noise) != 19)
