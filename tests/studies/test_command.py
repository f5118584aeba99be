import json
from functools import partial

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from typer.testing import CliRunner

from harness.needs import require_program
from stimloop.cli import app
from stimloop.studies import groups
from stimloop.studies.classifiers import GROUPS
from stimloop.studies.groups import compare_groups
from stimloop_core.tables import write_csv

pytestmark = pytest.mark.slow

MARKUP = "</script><img src=x onerror=alert(1)>"


@pytest.mark.parametrize(
    ("arguments", "key"),
    [
        (["groups", "--label", "group"], "models"),
        (["before-after"], "changes"),
        (["correlate"], "correlations"),
        (["levels"], "models"),
    ],
)
def test_study_writes_json_and_a_self_contained_report(tmp_path, monkeypatch, arguments, key):
    monkeypatch.chdir(tmp_path)
    noise = np.random.default_rng(0).normal
    rows = [
        [f"p{i}", ["a", MARKUP][i % 2], *noise([60, 30, 1, 2], 1) + 5 * (i % 2)] for i in range(6)
    ]
    write_csv(tmp_path / "t.csv", ["id", "group", "age", "fma", "<b>x pre", "<b>x post"], rows)
    result = CliRunner().invoke(
        app, ["study", *arguments, "t.csv", "--json"], catch_exceptions=False
    )
    document = json.loads(result.stdout)
    assert document[key]
    assert document == json.loads((tmp_path / f"t-{arguments[0]}.json").read_text())
    requests, errors = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=require_program("chromium")).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((tmp_path / f"t-{arguments[0]}.html").as_uri(), timeout=120_000)
        assert page.locator(".js-plotly-plot").count() == page.locator("figure").count() > 0
        assert page.locator("main img, main b").count() == 0
    assert (len(requests), errors) == (1, [])


def test_groups_prints_differences_before_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(groups, "compare_groups", partial(compare_groups, candidates=GROUPS[:1]))
    rows = [[f"p{i}", ["paired", "sham"][i // 3], x] for i, x in enumerate([7, 8, 9, 1, 2, 3])]
    write_csv(tmp_path / "t.csv", ["id", "arm", "reach"], rows)
    result = CliRunner().invoke(
        app, ["study", "groups", "t.csv", "--label", "arm"], catch_exceptions=False
    )
    assert result.stdout.splitlines()[:2] == [
        "paired (3), sham (3)",
        "reach: 8 ± 1 against 2 ± 1, Welch's t-test, p 0.0018, corrected 0.0018",
    ]
