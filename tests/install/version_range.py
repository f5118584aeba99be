"""Installs stimloop outside the checkout at one end of its version ranges, and runs it.

    python -m tests.install.version_range {lowest,highest} PYTHON

`lowest` installs a wheel of the working tree, with each dependency at its lower bound. `highest`
installs the last commit from its git URL, with the newest versions allowed. Each then runs the main
job with an empty cache, imports every module, and runs LIBRARY_TESTS against the installed copy.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.install.main_job import ROOT, run_main_job

LIBRARY_TESTS = [
    "tests/training/test_library_compatibility.py",
    "tests/training/test_recipes.py::test_saved_trees_answer_as_their_library_does",
    "tests/training/test_recipes.py::test_paper_recipe_detects_the_same_steps_live_and_offline",
    "tests/research/test_export.py",
]
TEST_TOOLS = ["pytest", "pytest-timeout", "hypothesis", "httpx"]
IMPORT_ALL_MODULES = """
from importlib import import_module
from importlib.metadata import files

for path in files("stimloop"):
    if path.suffix == ".py" and path.stem not in ("__init__", "__main__"):
        import_module(".".join(path.with_suffix("").parts))
"""


def run_command(*arguments, **options):
    command = [str(argument) for argument in arguments]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False, **options)
    if result.returncode != 0:
        sys.exit(f"{result.stdout}{shlex.join(command)} exited with status {result.returncode}.")
    return result.stdout


def run_uv(*arguments):
    return run_command(sys.executable, "-m", "uv", "--no-progress", *arguments)


def get_lower_bounds():
    """Return `name==version` for the lower bound of each dependency that this platform installs."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    pins = []
    for requirement in map(Requirement, project["dependencies"]):
        if not requirement.marker or requirement.marker.evaluate():
            [bound] = (s.version for s in requirement.specifier if s.operator in (">=", "=="))
            pins.append(f"{canonicalize_name(requirement.name)}=={Version(bound)}")
    return pins


def install_stimloop(resolution, python, directory):
    if resolution == "lowest":
        run_uv("build", "--quiet", "--wheel", "--out-dir", directory / "dist", ROOT)
        requirements = [*(directory / "dist").glob("*.whl"), *get_lower_bounds()]
    else:
        commit = run_command("git", "-C", ROOT, "rev-parse", "HEAD").strip()
        requirements = [f"stimloop @ git+{ROOT.as_uri()}@{commit}"]
    run_uv("pip", "install", "--quiet", "--python", python, *requirements)
    print(" ".join(run_uv("pip", "freeze", "--python", python).split()), flush=True)


def check_installation(resolution, base_python, directory):
    os.environ.pop("STIMLOOP_WEIGHTS", None)
    os.environ |= {"XDG_CACHE_HOME": str(directory / "cache"), "UV_PYTHON_DOWNLOADS": "never"}
    python = directory / "venv/bin/python"
    run_uv("venv", "--quiet", "--no-project", "--python", base_python, directory / "venv")
    install_stimloop(resolution, python, directory)

    report = run_main_job([python.with_name("stimloop")])
    if not any((directory / "cache").rglob("slim-*.tflite")):
        sys.exit("The pose engine fell back to the original network: its optimization failed.")
    run_command(python, "-c", IMPORT_ALL_MODULES, cwd=directory)

    # The copy has no source package beside it, so the tests import the installed one.
    for name in ("harness", "tests"):
        shutil.copytree(ROOT / name, directory / name)
    run_uv("pip", "install", "--quiet", "--python", python, *TEST_TOOLS)
    options = ["--quiet", "--import-mode=importlib", "--fail-on-skip", "-Werror::FutureWarning"]
    print(run_command(python, "-m", "pytest", *options, *LIBRARY_TESTS, cwd=directory))
    version = run_command(python, "--version").strip()
    print(f"{resolution} versions on {version}: {report['pulses']} pulses")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("resolution", choices=["lowest", "highest"])
    parser.add_argument("python", help="the interpreter's name or path")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="stimloop-install-") as directory:
        check_installation(options.resolution, options.python, Path(directory))


if __name__ == "__main__":
    main()
