"""pyproject.toml and constraints.txt agree with the source and with each other."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.markers import default_environment
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness.needs import ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
EXTRAS = PYPROJECT["project"]["optional-dependencies"]
DEPENDENCIES = PYPROJECT["project"]["dependencies"]
PACKAGES = PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]


def iterate_imports():
    """Yield the dotted name of everything that the product imports from another distribution."""
    excluded = sys.stdlib_module_names | {Path(package).name for package in PACKAGES}
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names = (prefix + alias.name for alias in node.names)
                yield from (name for name in names if name.split(".")[0] not in excluded)


def select_requirements(lines, environment):
    requirements = (Requirement(line) for line in lines if not line.startswith("#"))
    return {
        canonicalize_name(requirement.name): requirement.specifier
        for requirement in requirements
        if not requirement.marker or requirement.marker.evaluate(environment)
    }


def test_every_import_is_declared_and_public():
    declared = {
        canonicalize_name(Requirement(line).name)
        for line in DEPENDENCIES + EXTRAS["body-training"] + EXTRAS["lsl"] + EXTRAS["mediapipe"]
    }
    distributions, imports = packages_distributions(), set(iterate_imports())
    assert "numpy" in imports
    undeclared = [
        module
        for module in {name.split(".")[0] for name in imports}
        if declared.isdisjoint(
            canonicalize_name(name) for name in distributions.get(module, [module])
        )
    ]
    assert undeclared == []
    assert [name for name in imports if "._" in name] == []


@pytest.mark.parametrize("platform", ["linux", "win32", "darwin"])
@pytest.mark.parametrize("python", ["3.11", "3.14"])
def test_constraints_pin_every_dependency_within_its_range(platform, python):
    environment = default_environment() | {
        "sys_platform": platform,
        "python_version": python,
        "python_full_version": f"{python}.0",
    }
    constraints = (ROOT / "constraints.txt").read_text("utf-8")
    assert "://" not in constraints
    pins = select_requirements(constraints.splitlines(), environment)
    for name, allowed in select_requirements(DEPENDENCIES + EXTRAS["dev"], environment).items():
        version = str(pins.get(name, "")).removeprefix("==")
        assert version and version in allowed, f"{name}{allowed} is not pinned: run deploy/pin.sh"
