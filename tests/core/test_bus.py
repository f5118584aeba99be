"""The bus, on a link that stays up and takes nothing."""

import socket
import threading
from contextlib import closing, suppress

from harness.dashboard import factories
from harness.servers import wait_until
from stimloop_core.wire.bus import Bus

CONNACK = b"\x20\x02\x00\x00"
OFFERED = 12_000
"""Several times what the kernel's buffers hold."""


def test_samples_do_not_queue_on_a_slow_link(monkeypatch):
    monkeypatch.setattr("stimloop_core.wire.bus._KEEPALIVE_S", 600)
    received = bytearray()

    def receive_message():
        with suppress(OSError):
            while more := link.recv(65_536):
                received.extend(more)

    def is_caught_up():
        bus.publish(factories.make_sample(2, session="later"))
        return b"later" in received

    with socket.create_server(("127.0.0.1", 0)) as broker:
        broker.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65_536)
        broker.settimeout(60)
        address = f"127.0.0.1:{broker.getsockname()[1]}"
        with closing(Bus(address, print)) as bus, broker.accept()[0] as link:
            link.sendall(CONNACK)
            bus.wait_until_ready(60)
            sample = factories.make_sample(1, session="early")
            for _ in range(OFFERED):
                bus.publish(sample)
            threading.Thread(target=receive_message, daemon=True).start()
            wait_until(is_caught_up)
    assert 1000 <= received.count(b"early") < OFFERED * 0.75
