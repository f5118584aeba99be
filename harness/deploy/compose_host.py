"""Runs what `docker-compose config` prints, without Docker.

Each container is a process with its own network namespace, read-only root, volumes and user. Names,
ports, paths, commands, environments and health checks are the compose file's. Debian's mosquitto,
Redis and Prometheus stand in for their images. Restart policies and quotas are not applied.
"""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import psutil

from harness.deploy.image import Image, build_image, build_sandbox_command, link_tree
from harness.deploy.network import Namespace, kill_process_tree
from harness.needs import ROOT, require_program

SERVERS = ("mosquitto", "redis")
_FILES = ("docker-compose.yml",)


def run_compose_config(*files, **env):
    command = [require_program("docker-compose"), "--env-file", os.devnull, "--profile", "join"]
    command += [argument for file in files or _FILES for argument in ("--file", file)]
    command += ["config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=False)


def load_services(*files, **env):
    result = run_compose_config(*files, **env)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout.replace("$$", "$"))["services"]


class Container:
    def __init__(self, host, service, number):
        self.host, self.service, self.spec = host, service, host.services[service]
        self.address = f"{host.subnet}.{number}"
        self.network = host.enter_context(Namespace())
        self.log = host.directory / f"{service}-{number}.log"
        self.process = None
        if self.spec.get("network_mode") != "none":
            host.ip(
                f"link add v{number} up master net type veth peer eth0 netns {self.network.pid}"
            )
            self.network.ip(
                f"address add {self.address}/24 dev eth0",
                "link set eth0 up",
                f"route add default via {host.subnet}.1",
            )
        if self.spec["image"].startswith("stimloop:"):
            self.image = build_image()
        else:
            self.image = Image(host.directory / "bare", user=self.spec["user"])
        self._sandbox_prefix = self._create_sandbox(host.directory / f"root-{number}")

    def _create_sandbox(self, root):
        root.mkdir()
        command = build_sandbox_command(root)
        if self.image.root.exists():
            command += ["--ro-bind", self.image.root / "opt", "/opt"]
        command += ["--ro-bind", self.host.directory / "resolv.conf", "/etc/resolv.conf"]
        hosts = root.with_suffix(".hosts")
        hosts.write_text(f"127.0.0.1 localhost\n{self.address} {root.name}\n")
        command += ["--unshare-uts", "--hostname", root.name, "--ro-bind", hosts, "/etc/hosts"]
        for tmpfs in ("/dev/shm", *self.spec["tmpfs"]):
            command += ["--perms", "1777", "--tmpfs", tmpfs.partition(":")[0]]
        for mount in self.spec["volumes"]:
            source = mount["source"] if mount["type"] == "bind" else self._create_volume(mount)
            command += [
                "--ro-bind" if mount.get("read_only") else "--bind",
                source,
                mount["target"],
            ]
            (root / mount["target"][1:]).mkdir(parents=True, exist_ok=True)
        (root / "etc").mkdir(exist_ok=True)
        if self.spec["read_only"]:
            command += ["--remount-ro", "/"]
        user, group = self.image.user.split(":")
        return [*command, "setpriv", "--reuid", user, "--regid", group, "--clear-groups"]

    def _create_volume(self, mount):
        """As in Docker, a new volume takes the owner of the image's directory."""
        volume, seed = (
            self.host.get_volume_path(mount["source"]),
            self.image.root / mount["target"][1:],
        )
        if not volume.exists():
            if seed.exists():
                link_tree(seed, volume)
            else:
                volume.mkdir()
            if not self.image.root.exists():
                os.chown(volume, *map(int, self.image.user.split(":")))
        return volume

    def _build_env(self, overrides):
        return self.image.env | self.spec.get("environment", {}) | (overrides or {})

    def start(self, env=None):
        command = self.spec.get("entrypoint") or self.spec["command"]
        with self.log.open("a") as log:
            self.process = self.network.spawn(
                *self._sandbox_prefix, *command, env=self._build_env(env), stdout=log, stderr=log
            )
        self.host.update_dns()

    def exec(self, *command, env=None, **options):
        return self.network.run(
            *self._sandbox_prefix, *command, env=self._build_env(env), **options
        )

    def run_stimloop(self, *arguments, **options):
        result = self.exec("stimloop", *arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def get_main_process(self):
        return psutil.Process(self.process.pid).children()[0]

    def stop(self):
        if self.process.poll() is None:
            self.get_main_process().send_signal(signal.SIGTERM)
        status = self.process.wait(60)
        self.host.update_dns()
        return status

    def kill(self):
        kill_process_tree(self.process)
        self.host.update_dns()

    def run_health_check(self):
        assert self.process.poll() is None, self.log.read_text()
        kind, *command = self.spec["healthcheck"]["test"]
        return self.exec(*(["sh", "-c"] if kind == "CMD-SHELL" else []), *command)

    def wait_until_healthy(self):
        deadline = time.monotonic() + 120
        while (health := self.run_health_check()).returncode:
            assert time.monotonic() < deadline, f"{health}\n{self.log.read_text()}"
            time.sleep(0.3)


class ComposeHost(Namespace):
    """One Docker host. Published ports appear in its network namespace."""

    def __init__(self, directory, *files, number=1, **env):
        super().__init__()
        self.directory, self.services = Path(directory), load_services(*files, **env)
        self.subnet, self.address = f"172.30.{number}", f"172.31.0.{number}"
        self.containers = []
        (self.directory / "volumes").mkdir(parents=True)
        (self.directory / "resolv.conf").write_text(
            f"nameserver {self.subnet}.1\noptions ndots:0\n"
        )
        (self.directory / "hosts").mkdir()
        self.ip("link add net up type bridge", f"address add {self.subnet}.1/24 dev net")
        self.run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
        self.spawn(
            *(require_program("dnsmasq"), "--no-daemon", "--conf-file=/dev/null", "--no-resolv"),
            *("--no-hosts", "--local=/#/", f"--hostsdir={self.directory / 'hosts'}"),
            stderr=subprocess.DEVNULL,
        )

    def __getitem__(self, service):
        return self.get_replicas(service)[0]

    def get_replicas(self, service):
        if not any(container.service == service for container in self.containers):
            for _ in range(self.services[service].get("scale", 1)):
                self.containers.append(Container(self, service, len(self.containers) + 2))
            for port in self.services[service].get("ports", []):
                self._publish(port, self.containers[-1].address)
        return [container for container in self.containers if container.service == service]

    def _publish(self, port, address):
        listen = f"TCP-LISTEN:{port['published']},bind={port['host_ip']},fork,reuseaddr,nodelay"
        connect = f"TCP:{address}:{port['target']},nodelay"
        self.spawn(require_program("socat"), listen, connect, stderr=subprocess.DEVNULL)

    def update_dns(self):
        """Updates DNS, so that a service name resolves only while its container runs."""
        running = [c for c in self.containers if c.process and c.process.poll() is None]
        (self.directory / "hosts/all").write_text(
            "".join(f"{c.address} {c.service}\n" for c in running)
        )

    def get_volume_path(self, name):
        return self.directory / "volumes" / name

    def start(self, *names):
        if "init" in self.services and self["init"].process is None:
            self["init"].start()
            assert self["init"].process.wait(120) == 0, self["init"].log.read_text()
        for name in names:
            for container in self.get_replicas(name):
                container.start()

    def wait_until_healthy(self):
        for container in self.containers:
            if "healthcheck" in container.spec and container.process:
                container.wait_until_healthy()

    def up(self, *names):
        self.start(*names)
        self.wait_until_healthy()

    def get_addresses(self):
        return json.loads(self["init"].run_stimloop("deploy", "show", "--json"))

    def add_file(self, path):
        """As `docker compose cp` does. Returns its path in the containers."""
        copy = self.get_volume_path("files") / path.name
        copy.write_bytes(path.read_bytes())
        return f"/files/{path.name}"
