import gzip
import tarfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stimloop
from harness.needs import require_recording
from harness.training.clinic import SETUP, make_recording, write_corpus
from stimloop.poses.stream import read_poses
from stimloop.training import experiments
from stimloop.training.directory_source import read_directory_corpus
from stimloop.training.labels import read_annotation_labels, read_labels
from stimloop_core.errors import StimloopError
from stimloop_core.settings import load_settings

CSV_HEADER = "recording,person,start,end,quality,side\n"


@pytest.fixture(scope="module")
def corpus_directory(tmp_path_factory):
    return write_corpus(
        tmp_path_factory.mktemp("clinic"), [make_recording(n, ("normal",)) for n in range(5)]
    )


def read_corpus_with_rows(corpus_directory, rows):
    (corpus_directory / "labels.csv").write_text(CSV_HEADER + rows)
    return read_directory_corpus(corpus_directory, SETUP, load_settings(), corpus_directory)


def test_a_table_typed_in_a_spreadsheet_reads_as_the_clean_one(tmp_path):
    (tmp_path / "clean.csv").write_text(CSV_HEADER + "a,P1,1.5,3,good,left\na,P1,62.25,64,poor,\n")
    spreadsheet_text = "Tuesday\r\n\r\nVideo;Patient;Start (s);End (s);Label;Leg;Note\r\n"
    spreadsheet_text += "a;P1;1,5;3;Good ;L;fine\r\n;;;;;;\r\na;;1:02,25;0:01:04;BAD;;\r\n"
    (tmp_path / "typed.csv").write_text(spreadsheet_text, encoding="utf-8-sig")
    for name in ("clean.csv", "typed.csv"):
        [entry], _ = read_labels(tmp_path / name)
        labels = [(x.start, x.end, x.good, x.side) for x in entry.labels]
        assert (entry.person, labels) == ("P1", [(1.5, 3, True, "left"), (62.25, 64, False, None)])


def make_label_rows(*qualities):
    return "".join(f"p{n},P{n},1,2,{quality},\n" for n, quality in enumerate(qualities))


MIXED_ROWS = make_label_rows("good", "good", "good", "poor", "poor") + "p0,P0,2,3,poor,\n"


@pytest.mark.parametrize(
    ("rows", "expected_error"),
    [
        ("p0,A,1,2,good,\np0,A,1.5,3,poor,\n", r"line 3: 1.5 to 3 s overlaps .*line 2"),
        (MIXED_ROWS + "p0,P0,90,130,good,\n", r"line 8: 90 to 130 s is outside p0"),
        (make_label_rows(*["good"] * 5), r"no repetition is labelled poor \(from line 2 to line 6"),
        (make_label_rows("good", "poor"), r"line 2 to line 3\) cover only P0, P1.*at least 5"),
        (make_label_rows(*["good"] * 4, "poor"), r"poor repetitions .* are all by P4"),
        ("", "has no rows"),
        ("p0,A,2,1,good,\n", r"line 2, column end.*not after"),
        ("p0,A,1,2,great,\n", r"line 2, column quality.*great"),
        ("p0,A,1,2,good,both\n", r"line 2, column side"),
        ("p0,A,,2,good,\n", r"line 2, column start"),
        ("p0,A,1,2,good,\np0,B,2,3,good,\n", r"line 3, column person.*differs from A"),
        ("p0,A,1,2,good,\np0.jsonl,B,2,3,good,\n", r"line 3: p0.jsonl is the same recording"),
        ("p0,,1,2,good,\n", r"line 2: say which person"),
        ("p9,A,1,2,good,\n", r"line 2: there is no recording p9"),
    ],
)
def test_bad_labels_are_refused_by_file_and_row(corpus_directory, rows, expected_error):
    with pytest.raises(StimloopError, match=rf"labels\.csv.*{expected_error}"):
        experiments.train_judge(read_corpus_with_rows(corpus_directory, rows), SETUP)


CELLS = st.sampled_from(
    [
        "",
        "p0",
        "..",
        "/",
        "A",
        "1",
        "-1",
        "1e999",
        "nan",
        "1:99",
        "0:01",
        "good",
        "none",
        "\0",
        "é" * 300,
    ]
)


@settings(max_examples=60)
@given(st.lists(st.lists(CELLS, min_size=5, max_size=7), max_size=3))
def test_any_table_is_parsed_or_raises_stimloop_error(corpus_directory, rows):
    with suppress(StimloopError):
        corpus = read_corpus_with_rows(
            corpus_directory, "".join(",".join(row) + "\n" for row in rows)
        )
        assert all(
            x.start < x.end
            for labelled_recording in corpus.recordings
            for x in labelled_recording.labels
        )


def test_a_damaged_pose_file_is_refused_by_name(corpus_directory, tmp_path):
    valid_bytes = (corpus_directory / "p0.jsonl").read_bytes()
    for name, content, expected_error in (
        ("cut.jsonl", valid_bytes[:-20], "is not a pose"),
        ("twice.jsonl", valid_bytes * 2, "begins another recording"),
        ("cut.jsonl.gz", gzip.compress(valid_bytes)[:-20], "cut short"),
        ("empty.jsonl", b"", "is empty"),
    ):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(StimloopError, match=f"{name}.*{expected_error}"):
            list(read_poses(tmp_path / name, SETUP))


@pytest.mark.system
def test_streamposemls_annotations_become_one_label_a_step(tmp_path):
    path = require_recording("streamposeml/example_annotation.json")
    labels = read_annotation_labels(path)
    assert len(labels) == 6
    assert {label.good for label in labels} == {True, False}
    assert {label.side for label in labels} == {"left", "right"}
    (tmp_path / "t.csv").write_text(f"recording,person,annotations\na,P1,{path}\n")
    assert read_labels(tmp_path / "t.csv")[0][0].labels == labels


@pytest.mark.system
def test_streamposemls_keypoints_give_the_tango_videos_steps(tmp_path):
    with tarfile.open(require_recording("streamposeml/tango_output.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    sequence, pose_file = next(tmp_path.rglob("sequence.json")), tmp_path / "ours.jsonl.gz"
    repetitions = stimloop.analyze(sequence, poses=pose_file).repetitions
    steps = [verdict for verdict in repetitions if verdict.end > 2.5]
    assert [verdict.side for verdict in steps] == ["right", "left", "right", "left"]
    assert [verdict.end for verdict in steps] == pytest.approx([4.2, 6.35, 8.9, 11.55], abs=0.5)
    assert sum(verdict.success for verdict in steps) >= 3
    assert stimloop.analyze(sequence.parent / "keypoints").repetitions == repetitions
    assert stimloop.analyze(pose_file).repetitions == repetitions
