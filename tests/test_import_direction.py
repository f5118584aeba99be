"""Tests and benchmarks share code only through `harness`, which imports neither."""

import re

import pytest

from harness.needs import ROOT

FORBIDDEN_IMPORTS = {"tests": "benchmarks", "benchmarks": "tests", "harness": "tests|benchmarks"}


@pytest.mark.parametrize("directory", FORBIDDEN_IMPORTS)
def test_tests_and_benchmarks_do_not_import_each_other(directory):
    pattern = re.compile(rf"^ *(from|import) ({FORBIDDEN_IMPORTS[directory]})\b", re.MULTILINE)
    paths = list((ROOT / directory).rglob("*.py"))
    assert paths
    assert [path for path in paths if pattern.search(path.read_text("utf-8"))] == []
