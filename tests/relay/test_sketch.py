"""The sketch's radio code, compiled for the host with a mock of ArduinoBLE."""

import ctypes

import pytest

from harness.relay.firmware import run_make

pytestmark = pytest.mark.system

HELLO_FRAME = b"\x01" + bytes(19)
QUEUE_CAPACITY = 16
WRITE_WITHOUT_RESPONSE, WRITE = 0x04, 0x08


@pytest.fixture(scope="module")
def sketch(tmp_path_factory):
    build_directory = tmp_path_factory.mktemp("sketch")
    run_make(build_directory, "sketch")
    library = ctypes.CDLL(str(build_directory / "libsketch.so"))
    library.queue_write.argtypes = [ctypes.c_char_p, ctypes.c_size_t]
    library.start_sketch()
    return library


def read_integer(sketch, name):
    return ctypes.c_int.in_dll(sketch, name).value


def count_replies(sketch, events):
    """Deliver frames, or None for a disconnection, in one poll of the radio."""
    initial_count = read_integer(sketch, "notification_count")
    for frame in events:
        if frame is None:
            sketch.queue_disconnect()
        else:
            sketch.queue_write(frame, len(frame))
    for _ in range(2 * len(events)):
        sketch.run_loop()
    return read_integer(sketch, "notification_count") - initial_count


@pytest.mark.parametrize(
    ("events", "expected_count"),
    [
        ([HELLO_FRAME] * 2, 2),
        ([HELLO_FRAME] * 100, QUEUE_CAPACITY),
        ([HELLO_FRAME[:-1], HELLO_FRAME, HELLO_FRAME + b"\0", b""], 1),
        ([HELLO_FRAME, HELLO_FRAME, None, HELLO_FRAME], 1),
    ],
    ids=["two frames", "overflow", "wrong sizes", "disconnection"],
)
def test_each_valid_frame_of_the_current_connection_gets_a_reply(sketch, events, expected_count):
    assert count_replies(sketch, events) == expected_count


def test_connection_parameters_are_within_apples_limits(sketch):
    assert read_integer(sketch, "min_interval") * 1.25 == 15
    assert read_integer(sketch, "max_interval") * 1.25 == 15
    assert read_integer(sketch, "supervision_timeout") * 10 == 6000


def test_commands_accept_writes_with_and_without_response(sketch):
    assert read_integer(sketch, "write_properties") == WRITE | WRITE_WITHOUT_RESPONSE
