"""Executes deploy/Dockerfile without Docker. This host's Debian replaces the base image."""

import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from harness.needs import ROOT, require_program

LAYERS = user_cache_path("stimloop", appauthor=False) / "layers"
LAYER_TTL_S = 6 * 3600
SYSTEM_PATH = "/usr/sbin:/usr/bin"
_SYSTEM_FILES = ("/usr", "/etc/alternatives", "/etc/ld.so.cache", "/etc/passwd", "/etc/ssl")


@dataclass
class Image:
    root: Path | None = None
    env: dict = field(default_factory=lambda: {"PATH": SYSTEM_PATH})
    user: str = "0:0"


def build_sandbox_command(root):
    """Returns a command prefix that mounts `root` as /, with this host's programs."""
    command = [require_program("bwrap"), "--die-with-parent", "--bind", root, "/", "--chdir", "/"]
    for path in _SYSTEM_FILES:
        command += ["--ro-bind", path, path]
    for name in ("bin", "sbin", "lib", "lib64"):
        if not (root / name).is_symlink():
            (root / name).symlink_to(f"usr/{name}")
    return [*command, "--proc", "/proc", "--dev", "/dev", "--ro-bind", "/sys", "/sys"]


def link_tree(source, target):
    subprocess.run(
        ["cp", "--archive", "--link", "--no-target-directory", source, target], check=True
    )


def list_context_files():
    """Returns the files that .dockerignore includes."""
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    included = [ROOT / line[1:] for line in lines if line.startswith("!")]
    files = (file for path in included for file in (path, *path.rglob("*")) if file.is_file())
    return sorted(file for file in files if "__pycache__" not in file.parts)


@cache
def build_image():
    LAYERS.mkdir(parents=True, exist_ok=True)
    stages, image = {}, Image()
    for line in (ROOT / "deploy/Dockerfile").read_text().replace("\\\n", "").splitlines():
        instruction, _, rest = line.partition(" ")
        match instruction, rest.split():
            case "FROM", tokens:
                image = stages[tokens[-1]] = Image()
            case "ENV", pairs:
                variables = dict(pair.split("=", 1) for pair in pairs)
                image.env |= {
                    k: v.replace("$PATH", image.env["PATH"]) for k, v in variables.items()
                }
            case "USER", [user]:
                image.user = user
            case "COPY", [origin, source, target]:
                tree = stages[origin.removeprefix("--from=")].root / source[1:]
                _add_layer(image, [tree, target], _copy_tree, tree, target)
            case "COPY", [source, target]:
                files = {
                    Path(target[1:], file.relative_to(ROOT / source)): file.read_bytes()
                    for file in list_context_files()
                    if file.is_relative_to(ROOT / source)
                }
                _add_layer(image, files, _write_files, files)
            case "RUN", _:
                _add_layer(image, [rest, image.env], _run_script, rest, image.env)
            case _:
                assert instruction in ("", "#", "CMD"), f"{instruction} is not supported"
    for layer in LAYERS.iterdir():
        with suppress(FileNotFoundError):  # A concurrent build has renamed its draft.
            if time.time() - layer.stat().st_mtime > LAYER_TTL_S:
                shutil.rmtree(layer)
    return image


def _add_layer(image, inputs, change, *arguments):
    layer = LAYERS / hashlib.sha256(repr((image.root, inputs)).encode()).hexdigest()[:20]
    if not layer.exists():
        draft = Path(tempfile.mkdtemp(dir=LAYERS))
        if image.root:
            link_tree(image.root, draft)
        draft.chmod(0o755)
        change(draft, *arguments)
        draft.rename(layer)
    layer.touch()
    image.root = layer


def _copy_tree(root, tree, target):
    link_tree(tree, root / target[1:])


def _write_files(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content)


def _run_script(root, script, env):
    """Runs a RUN instruction with this host's network and pip settings, as a build does."""
    pip = {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
    pip.pop("PIP_FIND_LINKS", None)
    command = [*build_sandbox_command(root), "--tmpfs", "/tmp", "--ro-bind", "/etc", "/etc"]
    for path in (Path.home() / ".config/pip", Path.home() / ".pip", pip.get("PIP_CERT", "/etc")):
        command += ["--ro-bind-try", path, path]
    env = pip | {"HOME": str(Path.home())} | env
    result = subprocess.run(
        [*command, "sh", "-c", script], env=env, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, f"RUN {shlex.quote(script)}\n{result.stdout}{result.stderr}"
