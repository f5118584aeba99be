import socket

import pytest

from stimloop.launcher import stack
from stimloop_core.errors import StimloopError


def test_ports_are_distinct_and_below_the_ephemeral_range():
    ports = stack.find_free_ports(7)
    assert len(set(ports)) == 7
    assert max(ports) < 32_768  # Linux's range starts here; those of macOS and Windows are higher.


def test_a_port_in_use_is_never_returned(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as bound_socket:
        monkeypatch.setattr(stack, "_PORT_RANGE", [bound_socket.getsockname()[1]] * 200)
        with pytest.raises(StimloopError, match="Too few ports"):
            stack.find_free_ports(1)
