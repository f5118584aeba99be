"""Real mosquitto and Redis servers on loopback, for one test or one campaign."""

import socket
import subprocess
import time

from harness.needs import require_program
from stimloop.launcher.stack import find_free_ports


def wait_until(condition, timeout_s=30.0):
    """Polls `condition` and returns its first truthy value. `timeout_s` only bounds a hang."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition is still false after {timeout_s} s"
        time.sleep(0.02)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    def __init__(self, command, port, url):
        self.command, self.port, self.url = command, port, url
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            self.command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        wait_until(lambda: is_listening(self.port))

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


def start_redis_server(directory, *settings):
    [port] = find_free_ports(1)
    settings = settings or ("--appendonly", "yes", "--appendfsync", "always")
    command = [require_program("redis-server"), "--bind", "127.0.0.1", "--port", str(port)]
    command += ["--dir", str(directory), "--save", "", *settings]
    return Server(command, port, f"redis://127.0.0.1:{port}")


def start_mosquitto(directory, settings="allow_anonymous true"):
    [port] = find_free_ports(1)
    config = directory / "mosquitto.conf"
    config.write_text(f"listener {port} 127.0.0.1\nset_tcp_nodelay true\n{settings}\n")
    return Server(
        [require_program("mosquitto"), "-c", str(config)], port, f"mqtt://127.0.0.1:{port}"
    )
