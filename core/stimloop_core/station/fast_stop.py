"""Sends a Stop to this host's triggers, on the calling thread and with no large import.

Loading the command line, or scheduling new threads under load, can exceed the 100 ms of S7.
`stopping.stop_stations` always follows and reports failures, so errors are suppressed here.
"""

import json
import os
import selectors
import socket
import time
from argparse import ArgumentError, ArgumentParser
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from stimloop_core.user import get_data_directory, get_operator_name

_COMMAND_TIMEOUT_S = 1.0


def stop_from_arguments(arguments: list[str]) -> None:
    """Parse the `arguments` of `stimloop stop` and send the Stop, before the CLI is imported."""
    parser = ArgumentParser(add_help=False, exit_on_error=False, allow_abbrev=False)
    parser.add_argument("--help", action="store_true")
    parser.add_argument("--station", default=os.environ.get("STIMLOOP_STATIONS", ""))
    parser.add_argument("--by")
    try:
        options, _ = parser.parse_known_args(arguments)
    except ArgumentError:
        return
    if not options.help:
        stop_json = json.dumps(
            {"id": os.urandom(8).hex(), "by": get_operator_name(options.by)[:200]}
        )
        stations = options.station.replace(",", " ").split()
        send_fast_stop(get_data_directory(), stations, stop_json, _COMMAND_TIMEOUT_S)


def send_fast_stop(home: Path, stations: Sequence[str], stop_json: str, timeout_s: float) -> None:
    """Post `stop_json` to the trigger of each launcher in `stations`, or of all if it is empty.

    The connections open concurrently, so a stale file in `running/` delays no other station.
    """
    body = stop_json.encode()
    with suppress(OSError), ExitStack() as cleanup:
        selector = cleanup.enter_context(selectors.DefaultSelector())
        for path in (home / "running").glob("*.json"):
            if stations and path.stem not in stations:
                continue
            with suppress(OSError, ValueError, KeyError, TypeError):
                port = int(json.loads(path.read_bytes())["vitals"]["trigger"].rpartition(":")[2])
                header = f"POST /stop/{path.stem} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n"
                connection = cleanup.enter_context(socket.socket())
                connection.setblocking(False)
                with suppress(BlockingIOError):
                    connection.connect(("127.0.0.1", port))
                selector.register(connection, selectors.EVENT_WRITE, (connection, header))
        deadline = time.monotonic() + timeout_s
        while selector.get_map() and (ready := selector.select(deadline - time.monotonic())):
            for key, _ in ready:
                connection, header = key.data
                selector.unregister(connection)
                with suppress(OSError):
                    connection.sendall(header.encode() + body)
