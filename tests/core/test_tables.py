import csv
import math
import subprocess
import sys
from contextlib import suppress

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stimloop_core.errors import StimloopError
from stimloop_core.tables import detect_layout, format_csv_lines, read_table, reader, stream_rows

CLEAN = "subject,group,speed\na1,PD,1.25\na2,control,\na3,PD,1.075\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def write_table_file(tmp_path):
    def write_text(text):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode())
        return path

    return write_text


def assert_clean(table):
    assert list(table.get_cells("subject")) == ["a1", "a2", "a3"]
    assert table.get_labels("group") == ["PD", "control", "PD"]
    assert table.parse_numbers("speed") == pytest.approx([1.25, math.nan, 1.075], nan_ok=True)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        SEMICOLONS,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        "Gait study, spring\nWard 3, east\n\n" + SEMICOLONS,
        "Exported by,Ann\nRate,100\n\n" + CLEAN,
        CLEAN.replace("\n", "\n,,-\n", 1),
        "sep=;\n" + SEMICOLONS + ";;\n;;\n",
        CLEAN.replace("subject,group,speed", " Subject ,GROUP,Speed\n,,m/s"),
        CLEAN.replace("a3,PD", "\n,,\na3, pd "),
        CLEAN.replace("1.25", '"1,25"').replace("1.075", '"1,075"'),
        CLEAN.replace("control,", "control,n/a") + "Total,,2.325\n",
    ],
)
def test_formatting_variants_read_as_the_clean_table(write_table_file, text):
    assert_clean(read_table(write_table_file(text)))


def test_a_workbook_reads_as_the_clean_table_and_keeps_row_numbers(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["Gait"], [], ["subject", "group", "speed"], ["a1", "PD", "1,25"]):
        workbook.active.append(row)
    workbook.active.append(["a2", "control"])
    workbook.active.append(["a3", "PD", 1.075])
    workbook.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx")
    assert_clean(table)
    assert table.lines == (4, 5, 6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\nx;7\ny;1.234\n", r'line 3, column b: "1.234" is ambiguous'),
        ('a,b\nx,7.5\ny,"1,234"\n', r'line 3, column b: "1,234" is ambiguous'),
        ('a,b\n"x\nx",1\ny,about 2\nz,3\n', r'line 4, column b: "about 2" is not a number'),
        ("a,b\nx,1\ny,1,5\nz,2\n", "line 3 has 3 cells"),
        ('a,b\nx,1\n"y,2\nz,3\n', "line 3: a quotation mark is never closed"),
        ("a,b,B\nx,1,2\n", "same name"),
        ("1,2\n3,4\n", "needs a header row"),
        ("", "is empty"),
    ],
)
def test_invalid_or_ambiguous_input_names_the_line_and_the_value(write_table_file, text, message):
    with pytest.raises(StimloopError, match=message):
        read_table(write_table_file(text)).parse_numbers("b")


def test_thousands_separator_is_inferred_from_the_column(write_table_file):
    assert read_table(write_table_file("a;b\nx;1.234,5\ny;1.234\n")).parse_numbers("b") == [
        1234.5,
        1234,
    ]


def test_a_table_past_the_limit_is_refused(write_table_file, monkeypatch):
    monkeypatch.setattr(reader, "MAX_CELLS", 8)
    with pytest.raises(StimloopError, match="limit of 8 cells"):
        read_table(write_table_file(CLEAN))


def test_a_sensor_file_is_streamed_from_its_layout(write_table_file):
    path = write_table_file("Sensor 7\n\ntime;x\ns;g\n" + "0,01;-1,5\n" * 1000)
    layout = detect_layout(path)
    assert (layout.separator, layout.decimal, layout.header_line) == (";", ",", 3)
    assert layout.units == ("s", "g")
    assert list(stream_rows(path, layout))[-1] == (1004, ["0,01", "-1,5"])


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.text(alphabet='ab10.,;\t" \n\r\0-', max_size=60))
def test_fuzzed_text_gives_a_table_or_a_stimloop_error(write_table_file, text):
    with suppress(StimloopError):
        table = read_table(write_table_file(text))
        assert all(len(table.get_cells(name)) == len(table) for name in table.columns)


def test_written_text_cannot_become_a_formula_and_numbers_stay_numbers():
    lines = format_csv_lines(["=a"], [["=1+1", " @x", "-y", "a;+b", -1.5, math.nan]])
    assert list(csv.reader(lines)) == [["'=a"], ["'=1+1", "' @x", "'-y", "a;'+b", "-1.5", ""]]


def test_importing_the_reader_loads_neither_numpy_nor_pandas():
    code = "import sys, stimloop_core.tables; sys.exit(bool({'pandas', 'numpy'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
