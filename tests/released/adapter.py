"""Every internal name that the released-format tests use. Update this module when one moves.

The tests themselves use only the command line, the HTTP API and the documented imports.
"""

from harness.relay.firmware import USB, Board
from harness.servers import start_mosquitto, start_redis_server
from stimloop_trigger.relay import protocol, usb
from stimloop_trigger.relay.keys import load_pairings


def start_redis(directory):
    """Returns a context manager that yields a server with a `url`."""
    return start_redis_server(directory)


def start_broker(directory):
    """Returns a context manager that yields a server with a `url` and a `port`."""
    return start_mosquitto(directory)


def read_relay_keys(directory):
    """Returns (name, key, port, USB serial number) for each key file in `directory`."""
    return [
        (pairing.name, pairing.key, pairing.port, pairing.usb_serial)
        for pairing in load_pairings(directory)
    ]


def encode_set_key_line(key):
    return usb.encode_line(protocol.encode_set_key(key))


def decode_challenge(frame):
    """Returns (protocol version, whether the relay is paired, relay name)."""
    return tuple(protocol.decode_challenge(frame))


class RelayHost:
    """The host's side of one relay session."""

    def __init__(self, key, hello_frame, challenge_frame):
        self._session = protocol.Session(key, hello_frame, challenge_frame)

    def encode_command_line(self, command, arguments):
        if command == "poll":
            frame = self._session.encode_poll(arguments["arming"], arguments["heartbeat"])
        else:
            frame = self._session.encode_pulse(
                arguments["deadline_us"], arguments["length_ms"], arguments["sham"]
            )
        return usb.encode_line(frame)

    def decode_answer_line(self, line):
        """Returns [counter, clock in µs, state code, outcome code]."""
        [frame] = usb.LineReader().feed(line)
        return list(self._session.decode_answer(frame))


class RelayFirmware:
    """The firmware core on a simulated board, past its start-up lockout at time 0."""

    def __init__(self):
        self._time_s, self._replies = 0.0, []
        self._board = Board(lambda: self._time_s, lambda _, line: self._replies.append(line))
        self._board.skip_startup_lockout()

    def exchange_line(self, time_s, line):
        """Sends `line` over USB at `time_s`, and returns the reply."""
        self._time_s = time_s
        self._replies.clear()
        self._board.run()
        self._board.receive(USB, line)
        return b"".join(self._replies)

    def get_pulse_times(self):
        return self._board.pulses
