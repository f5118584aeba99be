"""Encodes and decodes, on the host, the frames that `firmware/relay/src/protocol.h` defines."""

import hmac
import secrets
import struct
from enum import IntEnum
from typing import NamedTuple

VERSION = 1
FRAME_BYTES = 20
KEY_BYTES = 16
NAME_PREFIX = "stimloop-"

_HELLO, _SET_KEY, _POLL, _PULSE, _CHALLENGE, _ANSWER = 0x01, 0x02, 0x03, 0x04, 0x81, 0x83
_COMMAND_LAYOUT = struct.Struct("<BIIHx")
_ANSWER_LAYOUT = struct.Struct("<BIIBBx")
_TAG_BYTES = FRAME_BYTES - _COMMAND_LAYOUT.size


class State(IntEnum):
    DISABLED = 0
    ENABLED = 1
    STOPPED = 2
    BUSY = 3


class Outcome(IntEnum):
    NONE = 0
    DELIVERED = 1
    DISABLED = 2
    LATE = 3
    BAD_DEADLINE = 4
    BAD_LENGTH = 5
    STARTING = 6
    TOO_SOON = 7
    TOO_MANY = 8


class Challenge(NamedTuple):
    """The reply to a hello. It is unauthenticated until a signed answer follows."""

    version: int
    paired: bool
    name: str


class Answer(NamedTuple):
    counter: int
    """The counter of the command that this answers."""
    clock_us: int
    """The relay's clock; for a delivered pulse, at the edge."""
    state: State
    outcome: Outcome


def encode_hello() -> bytes:
    return bytes([_HELLO]) + secrets.token_bytes(FRAME_BYTES - 1)


def encode_set_key(key: bytes) -> bytes:
    return bytes([_SET_KEY]) + b"KEY" + key


def decode_challenge(frame: bytes) -> Challenge | None:
    if len(frame) != FRAME_BYTES or frame[0] != _CHALLENGE:
        return None
    return Challenge(frame[1], frame[2] == 1, NAME_PREFIX + frame[4:12].hex().upper())


class Session:
    """Signs commands and checks answers, under a key that no other connection shares."""

    def __init__(self, key: bytes, hello: bytes, challenge: bytes) -> None:
        self._key = hmac.digest(key, hello + challenge, "sha256")
        self.counter = 0
        """The counter of the last command encoded."""

    def encode_poll(self, arming: int, heartbeat: bool) -> bytes:
        return self._encode_command(_POLL, arming, heartbeat, sham=False)

    def encode_pulse(self, deadline_us: int, length_ms: int, sham: bool) -> bytes:
        return self._encode_command(_PULSE, deadline_us, length_ms, sham)

    def decode_answer(self, frame: bytes) -> Answer | None:
        """Return the answer in `frame`, or None unless the relay signed it in this session."""
        payload, tag = frame[: _ANSWER_LAYOUT.size], frame[_ANSWER_LAYOUT.size :]
        if not hmac.compare_digest(tag, self._compute_tag(payload, sham=False)):  # S9
            return None
        kind, counter, clock_us, state, outcome = _ANSWER_LAYOUT.unpack(payload)
        if kind != _ANSWER:  # S9: a reflected command
            return None
        return Answer(counter, clock_us, State(state), Outcome(outcome))

    def _encode_command(self, kind: int, argument32: int, argument16: int, sham: bool) -> bytes:
        self.counter += 1
        payload = _COMMAND_LAYOUT.pack(kind, self.counter, argument32, argument16)
        return payload + self._compute_tag(payload, sham)

    def _compute_tag(self, payload: bytes, sham: bool) -> bytes:
        # Sham is signed but never sent, so that an eavesdropper cannot unblind a trial.
        return hmac.digest(self._key, payload + bytes([sham]), "sha256")[:_TAG_BYTES]
