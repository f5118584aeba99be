import json
import sys

import pytest

from harness.emg.forearm import make_csv
from harness.needs import require_recording
from stimloop.cli import main


@pytest.fixture
def run_emg_command(tmp_path, monkeypatch, capsys, model):
    monkeypatch.chdir(tmp_path)
    model.save(tmp_path / "model")

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["stimloop", "emg", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        output = capsys.readouterr()
        assert exit_info.value.code == status, output.err
        return json.loads(output.out) if "--json" in arguments else output.out + output.err

    return run


def test_train_then_decode_another_recording(run_emg_command, tmp_path):
    (tmp_path / "a.csv").write_text(make_csv())
    (tmp_path / "b.csv").write_text(make_csv([("flex", 1), ("rest", 1)], seed=1))
    trained = run_emg_command("train", "a.csv", "--out", "m", "--ignore", "Extend", "--json")
    assert trained["gestures"] == ["flex", "rest"]
    windows = run_emg_command("decode", "b.csv", "--model", "m", "--json")["windows"]
    assert [(w["t"], w["gesture"]) for w in windows[::36]] == [(0.198, "flex"), (1.998, "rest")]
    assert "s  flex" in run_emg_command("decode", "b.csv", "--model", "m")


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        (make_csv(rate_hz=1000), "expects 500 Hz"),
        (make_csv().replace("ch4", "ch5"), "ch3, ch5"),
        (make_csv().replace("time_s", "row"), "--rate"),
    ],
    ids=["rate", "channels", "unknown rate"],
)
@pytest.mark.parametrize("command", ["decode", "evaluate"])
def test_incompatible_model_is_refused(run_emg_command, tmp_path, command, text, expected_error):
    (tmp_path / "a.csv").write_text(text)
    assert expected_error in run_emg_command(command, "a.csv", "--model", "model", status=2)


def test_a_recording_is_never_overwritten(run_emg_command, tmp_path):
    (tmp_path / "a.csv").write_text(make_csv())
    assert "destroy" in run_emg_command("train", "a.csv", "--out", "a.csv", status=2)
    assert (tmp_path / "a.csv").read_text() == make_csv()


def test_the_report_keeps_labels_as_text(run_emg_command, tmp_path):
    (tmp_path / "a.csv").write_text(make_csv(seed=1).replace("extend", "<img src=x>"))
    output = run_emg_command("evaluate", "a.csv", "--model", "model", "--report", "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "does not know" in output
    assert "&lt;img src=x&gt;" in page
    assert "<img src=x>" not in page


@pytest.mark.system
@pytest.mark.parametrize(
    ("first", "second", "flags"),
    [
        ("emg_uci/s01_series1", "emg_uci/s01_series2", ["--ignore", "0"]),
        ("emg_myo/eval_Female0_training0", "emg_myo/eval_Female0_test0", ["--rate", "200"]),
    ],
)
def test_real_gestures_are_decoded_in_a_later_recording(run_emg_command, first, second, flags):
    run_emg_command("train", require_recording(f"{first}.csv.gz"), "--out", "m", *flags)
    result = run_emg_command(
        "evaluate", require_recording(f"{second}.csv.gz"), "--model", "m", *flags, "--json"
    )
    assert result["accuracy"] > 0.9
