"""Records an exchange between the released host code and the released firmware core."""

from unittest.mock import patch

from tests.relay.firmware import USB, Board

from stimloop_trigger.relay import protocol, usb
from stimloop_trigger.relay.keys import Pairing, save_pairing

KEY = bytes.fromhex("000102030405060708090a0b0c0d0e0f")
RANDOM_BITS = 0x0123456789ABCDEF
"""The board's id and first nonce."""
# (relay time in seconds, command, arguments)
COMMANDS = [
    (0.0, "poll", {"arming": 0, "heartbeat": False}),
    (0.0, "pulse", {"deadline_us": 13_300_000, "length_ms": 200, "sham": False}),
    (0.1, "poll", {"arming": 1, "heartbeat": True}),
    (0.2, "pulse", {"deadline_us": 13_500_000, "length_ms": 200, "sham": False}),
    (0.3, "pulse", {"deadline_us": 13_600_000, "length_ms": 200, "sham": False}),
    *((time_s, "poll", {"arming": 1, "heartbeat": True}) for time_s in (0.5, 0.9, 1.3)),
    (1.4, "pulse", {"deadline_us": 14_000_000, "length_ms": 200, "sham": False}),
    (1.5, "pulse", {"deadline_us": 14_800_000, "length_ms": 200, "sham": True}),
]


def record_relay_exchange(home):
    """Writes the relay's key file into `home`, and returns the lines sent over USB."""
    exchanges, replies, clock = [], [], [0.0]
    with patch("secrets.randbits", return_value=RANDOM_BITS):
        board = Board(lambda: clock[0], lambda _channel, line: replies.append(line))
    board.skip_start()

    def send_frame(frame, time_s=0.0, **description):
        clock[0] = time_s
        replies.clear()
        board.run()
        board.receive(USB, usb.to_line(frame))
        reply = b"".join(replies).decode()
        request = usb.to_line(frame).decode()
        exchanges.append({"time_s": time_s, **description, "request": request, "reply": reply})
        return bytes.fromhex(reply)

    send_frame(protocol.set_key(KEY), command="set_key")
    hello = protocol.hello()
    session = protocol.Session(KEY, hello, send_frame(hello, command="hello"))
    for time_s, command, arguments in COMMANDS:
        frame = getattr(session, command)(**arguments)
        reply = send_frame(frame, time_s, command=command, arguments=arguments)
        exchanges[-1]["answer"] = list(session.read_answer(reply))
    pairing = Pairing(name=board.name, key_hex=KEY.hex(), port="COM3", usb_serial="0A1B2C3D")
    save_pairing(home / "relays", pairing)
    return {"random_bits": RANDOM_BITS, "exchanges": exchanges}
