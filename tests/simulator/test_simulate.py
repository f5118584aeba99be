import json

import pytest
import typer
from typer.testing import CliRunner

from stimloop.cli.simulate import simulate
from stimloop_capture.video.video_file import VideoFile
from stimloop_core.errors import StimloopError
from tests.simulator import bvh_builder


def run_simulate(*arguments):
    app = typer.Typer()
    app.command()(simulate)
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False).stdout


@pytest.mark.slow
def test_the_video_and_its_truth_are_written(tmp_path):
    truth = json.loads(
        run_simulate(tmp_path / "é.mp4", "--seconds", 2, "--distance-m", 3, "--json")
    )
    assert truth == json.loads((tmp_path / "é.json").read_text())
    assert sum(1 for _ in VideoFile(tmp_path / "é.mp4")) == truth["frames"]
    (step,) = truth["repetitions"]
    assert step["start"] < step["end"] == step["decided"]
    assert step["side"] in ("left", "right")
    assert (step["success"], step["reasons"]) == (True, [])


@pytest.mark.slow
def test_a_bvh_file_is_rendered(tmp_path):
    walk = bvh_builder.write_bvh(tmp_path, bvh_builder.build_walk_bvh())
    output = run_simulate(tmp_path / "a.mp4", "--bvh", walk, "--exercise", "backward-walk")
    assert "5.0 s of backward-walk, with 5 of 7 repetitions good" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.json", "ending in .mp4"),
        ("absent/a.mp4", "cannot be written"),
        ("a.mp4 --exercise juggling", "no simulated patient"),
        ("a.mp4 --fault limp", "'shuffle'"),
        ("a.mp4 --seconds nan", "seconds"),
        ("a.mp4 --bvh absent.bvh", "Cannot read"),
        ("a.mp4 --bvh absent.bvh --fault short", "--fault directs the scripted patient"),
    ],
)
def test_bad_input_gives_a_message_and_no_file(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StimloopError, match=message):
        run_simulate(*arguments.split())
    assert list(tmp_path.iterdir()) == []
