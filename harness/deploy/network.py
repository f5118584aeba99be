"""Isolated network namespaces, which are destroyed when the creating process exits."""

import ctypes
import os
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from harness.needs import require_program
from harness.servers import wait_until

_CLONE_NEWNET = 0x40000000


def kill_process_tree(process):
    with suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
    process.kill()
    process.wait()


class Namespace(ExitStack):
    def __init__(self):
        super().__init__()
        unshare = [require_program("unshare"), "--net", "--mount"]
        if os.geteuid() or subprocess.run([*unshare, "true"], check=False).returncode:
            pytest.skip("needs root, to make namespaces")
        self.prefix = []
        self.pid = self.spawn(require_program("unshare"), "--net", "sleep", "infinity").pid
        self._path = Path(f"/proc/{self.pid}/ns/net")
        wait_until(lambda: self._path.readlink() != Path("/proc/thread-self/ns/net").readlink())
        self.prefix = [require_program("nsenter"), f"--net={self._path}"]
        self.ip("link set lo up")

    def spawn(self, *command, **options):
        wrapped_command = [require_program("setpriv"), "--pdeathsig", "KILL", *map(str, command)]
        process = subprocess.Popen([*self.prefix, *wrapped_command], **options)
        self.callback(lambda: process.poll() is None and kill_process_tree(process))
        return process

    def run(self, *command, text=True, **options):
        command = [*self.prefix, *map(str, command)]
        return subprocess.run(command, capture_output=True, text=text, check=False, **options)

    def ip(self, *commands):
        result = self.run(require_program("ip"), "-batch", "-", input="\n".join(commands))
        assert result.returncode == 0, result.stderr

    @contextmanager
    def inside(self):
        """Moves this thread, and the threads that it starts, into this network namespace."""
        setns = ctypes.CDLL(None).setns
        with Path("/proc/thread-self/ns/net").open() as previous, self._path.open() as target:
            assert setns(target.fileno(), _CLONE_NEWNET) == 0
            try:
                yield
            finally:
                setns(previous.fileno(), _CLONE_NEWNET)


class Link(Namespace):
    """The network link between two hosts, which can be delayed and cut."""

    def __init__(self, directory, first, second, delay_ms):
        super().__init__()
        self._hub, self._wire = directory / "hub", None
        for end_name, host, peer in (("a", first, second), ("b", second, first)):
            self.ip(
                f"tuntap add tap{end_name} mode tap",
                f"link add br{end_name} up type bridge",
                f"link add to{end_name} up master br{end_name} type veth peer lan netns {host.pid}",
                f"link set tap{end_name} up master br{end_name}",
            )
            host.ip(
                f"address add {host.address}/24 dev lan",
                "link set lan up",
                f"route add {peer.subnet}.0/24 via {peer.address}",
            )
        hub = [require_program("vde_switch"), "--hub", "--tap", "tapa", "--sock", self._hub]
        self.spawn(*hub, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
        wait_until((self._hub / "ctl").exists)
        self.set_delay(delay_ms)

    def set_delay(self, one_way_ms):
        self.cut()
        wire = [require_program("wirefilter"), "-v", f"{self._hub}:tap://tapb", "-d", one_way_ms]
        self._wire = self.spawn(*wire, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)

    def cut(self):
        """Drops all packets. Neither host sees its interface go down."""
        if self._wire:
            kill_process_tree(self._wire)
            self._wire = None
