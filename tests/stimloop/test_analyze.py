import pytest

import stimloop
from harness.stack import run_expecting_error, run_stimloop_json
from stimloop_capture.video.video_file import VideoFile

pytestmark = pytest.mark.slow


def test_simulated_video_is_analysed_plotted_and_redrawn(tmp_path):
    video, plot, annotated = (
        tmp_path / name for name in ("pätient <b>.mp4", "p.html", "drawn.mp4")
    )
    truth = run_stimloop_json("simulate", video, "--seed", 3, "--seconds", 9)
    analysis = run_stimloop_json("analyze", video, "--plot", plot, "--video", annotated)
    successful_sides = [
        [r["side"] for r in run["repetitions"] if r["success"]] for run in (truth, analysis)
    ]
    assert successful_sides[0] == successful_sides[1] != []
    assert analysis["frames"] == truth["frames"] == sum(1 for _ in VideoFile(annotated))
    assert {"start", "end", "decided", "side", "success", "reasons"} <= set(
        analysis["repetitions"][0]
    )
    assert "\\u0026lt;b" in plot.read_text("utf-8") or "&lt;b" in plot.read_text("utf-8")
    size = video.stat().st_size
    assert "itself" in run_expecting_error("analyze", video, "--video", video)
    assert video.stat().st_size == size


def test_python_api_raises_the_products_own_error(tmp_path):
    with pytest.raises(stimloop.StimloopError, match=r"absent\.mp4"):
        stimloop.analyze(tmp_path / "absent.mp4")
