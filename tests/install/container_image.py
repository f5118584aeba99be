"""Builds deploy/Dockerfile with buildah, and runs the main job in the image with no network.

    python -m tests.install.container_image

Needs root, buildah, debootstrap and iproute2. No container registry is contacted: a minimal Debian
with its own Python 3.11 is tagged with the name of the Dockerfile's base image.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.install.main_job import ROOT, VIDEO, run_main_job

DOCKERFILE = ROOT / "deploy/Dockerfile"
WITHOUT_NETWORK = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def run_command(*command):
    subprocess.run(command, check=True)


def create_base_filesystem(root):
    packages = "--include=python3,python3-venv,ca-certificates"
    with root.with_suffix(".log").open("w+") as log:
        command = ["debootstrap", "--variant=minbase", packages, "bookworm", root]
        if subprocess.run(command, stdout=log, check=False).returncode != 0:
            log.seek(0)
            sys.exit(f"{log.read()}debootstrap failed.")
    shutil.rmtree(root / "var/cache/apt")
    # pip in the build uses this host's index and certificate authorities.
    pip_settings = ["[global]"]
    if index_url := os.environ.get("PIP_INDEX_URL"):
        pip_settings.append(f"index-url = {index_url}")
    if certificates := os.environ.get("PIP_CERT"):
        shutil.copy(certificates, root / "etc/pip.pem")
        pip_settings.append("cert = /etc/pip.pem")
    (root / "etc/pip.conf").write_text("\n".join(pip_settings) + "\n")


def check_image(directory):
    storage = ["--root", directory / "storage", "--runroot", directory / "run"]
    buildah = ["buildah", "--storage-driver", "vfs", *storage]
    [base_name] = set(re.findall(r"^FROM (\S+)", DOCKERFILE.read_text("utf-8"), re.MULTILINE))
    create_base_filesystem(directory / "base")
    run_command(*buildah, "from", "--name", "base", "scratch")
    run_command(*buildah, "add", "--quiet", "base", directory / "base", "/")
    run_command(*buildah, "config", "--env", "PATH=/usr/sbin:/usr/bin", "base")
    run_command(*buildah, "commit", "--quiet", "--rm", "base", f"docker.io/library/{base_name}")

    build_options = ["--isolation", "chroot", "--pull-never", "--file", DOCKERFILE]
    run_command(*buildah, "bud", *build_options, "--tag", "stimloop", ROOT)

    run_command(*buildah, "from", "--pull-never", "--name", "job", "localhost/stimloop")
    source = f"/files/{VIDEO.name}"
    run_command(*buildah, "copy", "--quiet", "--chmod", "444", "job", VIDEO, source)
    prefix = [*WITHOUT_NETWORK, *buildah, "run", "--isolation", "chroot", "job", "--", "stimloop"]
    print(f"image: {run_main_job(prefix, source=source)['pulses']} pulses")


def main():
    if missing := [name for name in ("buildah", "debootstrap", "ip") if not shutil.which(name)]:
        sys.exit(f"Not on PATH: {', '.join(missing)}. Install buildah, debootstrap and iproute2.")
    if os.geteuid() != 0:
        sys.exit("debootstrap and the network namespace need root. Run this with sudo.")
    with tempfile.TemporaryDirectory(prefix="stimloop-image-") as directory:
        check_image(Path(directory))


if __name__ == "__main__":
    main()
