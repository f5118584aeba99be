import gzip
import random
from contextlib import suppress
from functools import cache

import numpy as np
import pytest

import stimloop
from harness.features.figure import HEADER, TANGO, Camera, Figure
from stimloop.poses import landmark_table
from stimloop.poses.aspect_ratio import infer_image_size
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.station.setup import Setup
from stimloop_core.wire.landmarks import Landmark


def build_rows(samples):
    return [
        [round(sample.t * 1e6), 1]
        + [
            round(value, 5)
            for x, y, z in sample.points
            for value in (x / sample.width, y / sample.height, z / sample.width)
        ]
        for sample in samples
    ]


def format_rows(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize("size", [(1280, 720), (720, 1280), (960, 720)])
def test_table_gives_the_verdicts_of_its_poses(tmp_path, size):
    samples = Figure().add_steps(2).generate_samples(Camera(size=size, focal_px=800))
    path = tmp_path / "steps.csv.gz"
    path.write_bytes(gzip.compress(format_rows(build_rows(samples)).encode()))
    analysis = stimloop.analyze(path)
    assert analysis.frames == len(samples)
    assert [(v.side, v.success) for v in analysis.repetitions] == [("left", True), ("right", True)]


def test_sensor_table_with_a_camera_exercise_names_the_sensor_exercises(tmp_path):
    path = tmp_path / "imu.csv"
    path.write_text("t,ax,ay,az\n0,0,0,9.8\n")
    with pytest.raises(stimloop.StimloopError, match="gait-strides"):
        stimloop.analyze(path)


@cache
def get_samples():
    return Figure().generate_samples(Camera(fps=10))


@pytest.fixture
def read_table(tmp_path):
    setup = Setup(**HEADER, exercise=load_exercise(TANGO))

    def read_text(text, fps=None):
        path = tmp_path / "landmarks.csv"
        path.write_text(text, "utf-8")
        return list(landmark_table.read_landmark_table(path, setup, fps))

    return read_text


def assert_same_poses(actual):
    expected = get_samples()
    assert [sample.t for sample in actual] == pytest.approx([sample.t for sample in expected])
    scale = actual[0].width / expected[0].width
    assert np.array([sample.points for sample in actual]) == pytest.approx(
        scale * np.array([sample.points for sample in expected]), abs=0.02
    )


def build_header(format_name):
    return [
        "timestamp",
        "people",
        *(format_name(point, axis) for point in Landmark for axis in "xyz"),
    ]


@pytest.mark.parametrize(
    "format_name",
    [
        lambda landmark, axis: f"{landmark.name}_{axis}",
        lambda landmark, axis: f"{axis}{landmark + 1}",
        lambda landmark, axis: f"landmark_{landmark:02}.{axis.upper()}",
        lambda landmark, axis: f"{axis} {landmark.name.title().replace('_', '')}",
    ],
)
def test_named_columns_are_read_in_any_order(read_table, format_name):
    rows = [build_header(format_name), *build_rows(get_samples())]
    order = random.Random(0).sample(range(len(rows[0])), len(rows[0]))
    assert_same_poses(read_table(format_rows([row[index] for index in order] for row in rows)))


@pytest.mark.parametrize(
    ("separator", "decimal"), [(";", ","), ("\t", "."), (" ", "."), (", ", ".")]
)
def test_other_separators_and_a_title(read_table, separator, decimal):
    text = format_rows(build_rows(get_samples()), separator).replace(".", decimal)
    assert_same_poses(read_table("Patient A\n\n" + text))


@pytest.mark.parametrize(
    "format_time",
    [
        lambda t: t,
        lambda t: round(t * 1e3),
        lambda t: 1_700_000_000_000_000_000 + round(t * 1e9),
        lambda t: f"2024-05-06T10:00:{t:06.3f}",
    ],
)
def test_time_unit_follows_from_the_frame_rate(read_table, format_time):
    rows = build_rows(get_samples())
    assert_same_poses(
        read_table(
            format_rows([seq, format_time(seq / 10), *row[2:]] for seq, row in enumerate(rows))
        )
    )


def test_frame_numbers_need_a_frame_rate(read_table):
    text = format_rows([seq + 1, *row[2:]] for seq, row in enumerate(build_rows(get_samples())))
    assert_same_poses(read_table(text, fps=10))
    with pytest.raises(stimloop.StimloopError, match="--fps"):
        read_table(text)


def test_visibility_columns_are_read(read_table):
    rows = [
        [row[0], *(v for n in Landmark for v in (*row[2 + 3 * n : 5 + 3 * n], n / 40))]
        for row in build_rows(get_samples())
    ]
    samples = read_table(format_rows(rows))
    assert_same_poses(samples)
    assert samples[0].visibility == [landmark / 40 for landmark in Landmark]


def test_stated_image_size_is_used(read_table):
    header = [*build_header(lambda landmark, axis: f"{axis}{landmark}"), "width", "height"]
    rows = [[*row, 500, 500] for row in build_rows(get_samples())]
    sample = read_table(format_rows([header, *rows]))[0]
    assert (sample.width, sample.height) == (500, 500)


@pytest.mark.parametrize("cells", [[], [""] * 99, ["NaN"] * 99, [0] * 99, [0.5] * 40])
def test_leading_rows_without_a_person(read_table, cells):
    rows = [[seq * 100_000, 0, *cells] for seq in range(300)]
    rows += [[row[0] + 30_000_000, *row[1:]] for row in build_rows(get_samples())]
    states = [sample.tracking for sample in read_table(format_rows(rows))]
    assert states == ["no_person"] * 300 + ["ok"] * len(get_samples())


@pytest.mark.parametrize(
    ("column", "cell", "expected_error"),
    [
        (0, 0, "line 13: the time does not increase"),
        (0, "", "line 13: the time is missing"),
        (7, "left", "line 13: 'left' is not a number"),
        (7, 1e9, "line 13: a coordinate is out of range"),
        (100, "0,0.5", "line 13: it has more than 101 cells"),
    ],
)
def test_invalid_cell_is_reported_by_line(read_table, column, cell, expected_error):
    rows = build_rows(get_samples())
    rows[12][column] = cell
    with pytest.raises(stimloop.StimloopError, match=expected_error):
        read_table(format_rows(rows))


def test_pixel_coordinates_are_refused(read_table):
    rows = [[*row[:2], *(700 * v for v in row[2:])] for row in build_rows(get_samples())]
    with pytest.raises(stimloop.StimloopError, match="pixels"):
        read_table(format_rows(rows))


def test_missing_landmark_column_is_named(read_table):
    rows = [build_header(lambda point, axis: f"{point.name}_{axis}"), *build_rows(get_samples())]
    with pytest.raises(stimloop.StimloopError, match="x of right_foot_index"):
        read_table(format_rows(row[:-3] for row in rows))


def test_unnamed_columns_shifted_by_a_missing_one_are_refused(read_table):
    with pytest.raises(stimloop.StimloopError, match="Is a column missing"):
        read_table(format_rows(row[:-1] for row in build_rows(get_samples())))


def test_empty_row_counts_as_a_frame_if_there_is_no_time_column(read_table):
    rows = [row[2:] for row in build_rows(get_samples())]
    rows[1] = [""] * 99
    samples = read_table(format_rows(rows).replace("\n", "\r"), fps=10)
    assert [(s.t, s.tracking) for s in samples[:3]] == [(0, "ok"), (0.1, "no_person"), (0.2, "ok")]


def test_frame_limit(read_table, monkeypatch):
    monkeypatch.setattr(landmark_table, "MAX_FRAMES", 5)
    with pytest.raises(stimloop.StimloopError, match="limit of 5 frames"):
        read_table(format_rows(build_rows(get_samples())))


@pytest.mark.parametrize("size", [(1920, 1080), (1080, 1920)])
@pytest.mark.parametrize("heading_deg", [0, 45, 90, 180])
def test_aspect_ratio_does_not_depend_on_the_heading(size, heading_deg):
    x, y, z = np.array(Figure()._compute_joints(0)).T
    heading = np.radians(heading_deg)
    points = 400 * np.column_stack([x * np.cos(heading) + z * np.sin(heading), -y])
    assert infer_image_size((0.5 + points / size)[None]) == size


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_corrupted_table_is_read_or_refused(read_table):
    rng = random.Random(0)
    rows = build_rows(get_samples())[:4]
    header = build_header(lambda landmark, axis: f"{axis}{landmark}")
    tokens = ["", "\n", "\r", '"', ",", ";", "\0", "inf", "1e308", "-1e308", "x²", "9" * 400, "1:2"]
    for _ in range(150):
        table = [list(row) for row in rng.choice([rows, [header, *rows]])[: rng.randint(1, 5)]]
        for _ in range(rng.randint(1, 4)):
            rng.choice(table)[rng.choice([0, 1, rng.randrange(101)])] = rng.choice(tokens)
        with suppress(stimloop.StimloopError):
            samples = read_table(format_rows(table), rng.choice([None, None, 30]))
            times = [sample.t for sample in samples]
            assert times == sorted(set(times))
