"""Relay protocol version 1: today's host and firmware each reproduce the released frames."""

from unittest.mock import patch

import pytest

from tests.released import adapter
from tests.released.archive import FIXTURE_DIRECTORY, extract_archive, read_json

RECORDING = read_json(FIXTURE_DIRECTORY / "relay.json")
KEY = bytes(range(16))
RELAY_NAME = "stimloop-EFCDAB8967452301"


def test_key_file_loads(tmp_path):
    key_directory = extract_archive(tmp_path) / "home" / "relays"
    assert adapter.read_relay_keys(key_directory) == [(RELAY_NAME, KEY, "COM3", "0A1B2C3D")]


def test_host_interoperates_with_released_firmware():
    set_key, hello, *commands = RECORDING["exchanges"]
    assert adapter.encode_set_key_line(KEY).decode() == set_key["request"]
    challenge_frame = bytes.fromhex(hello["reply"])
    assert adapter.decode_challenge(challenge_frame) == (1, True, RELAY_NAME)
    host = adapter.RelayHost(KEY, bytes.fromhex(hello["request"]), challenge_frame)
    for exchange in commands:
        request = host.encode_command_line(exchange["command"], exchange["arguments"])
        assert request.decode() == exchange["request"]
        assert host.decode_answer_line(exchange["reply"].encode()) == exchange["answer"]


@pytest.mark.system
def test_firmware_interoperates_with_released_host():
    with patch("secrets.randbits", return_value=RECORDING["random_bits"]):
        firmware = adapter.RelayFirmware()
    for exchange in RECORDING["exchanges"]:
        reply = firmware.exchange_line(exchange["time_s"], exchange["request"].encode())
        assert reply.decode() == exchange["reply"], exchange
    # Of five pulse orders, one each is disarmed, too soon, late and sham.
    assert firmware.get_pulse_times() == [0.2]
