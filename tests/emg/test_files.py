import gzip
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.emg.forearm import (
    MONTAGE,
    decode_samples,
    make_csv,
    make_labelled_windows,
    simulate_emg,
)
from stimloop.emg.files import decode_file, read_labelled_windows
from stimloop_capture.sensors.emg import EmgFile
from stimloop_core.errors import StimloopError

SCRIPT = [("rest", 1), ("flex", 1)]
CLEAN_CSV = make_csv(SCRIPT)


def write_and_open(directory, text, name="emg.csv", **options):
    content = text.encode()
    (directory / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return EmgFile(directory / name, **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_CSV,
        "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
        CLEAN_CSV.replace(",", ";").replace(".", ","),
        "Forearm, left\n\n" + CLEAN_CSV.replace(",", "\t") + "\n\n",
        CLEAN_CSV.replace("time_s", "Time").replace("label", "Gesture"),
        CLEAN_CSV.replace(",flex\n", ", Flex\n").replace(" Flex", "flex", 1),
        "".join(f"{i or 'trial'},{line}\n" for i, line in enumerate(CLEAN_CSV.splitlines())),
    ],
    ids=["clean", "windows", "decimal comma", "title", "other names", "label case", "trial column"],
)
@pytest.mark.parametrize("name", ["emg.csv", "emg.csv.gz"])
def test_a_file_gives_what_its_samples_give_in_memory(tmp_path, text, name):
    assert (
        read_labelled_windows(write_and_open(tmp_path, text, name), MONTAGE)[1:]
        == make_labelled_windows(SCRIPT)[1:]
    )


def test_a_file_of_several_blocks_decodes_as_one_stream(tmp_path, model):
    script = [("rest", 99.9), ("flex", 3)]
    file = write_and_open(tmp_path, make_csv(script))
    assert len(list(file.blocks())) > 1
    assert list(decode_file(file, model)) == decode_samples(model, *simulate_emg(script)[:2])


def test_channels_are_matched_by_name_and_not_by_position(tmp_path, model):
    swapped = "".join(",".join(line.split(",")[::-1]) + "\n" for line in CLEAN_CSV.splitlines())
    file = write_and_open(tmp_path, swapped, expected=model.montage)
    assert list(decode_file(file, model)) == decode_samples(model, *simulate_emg(SCRIPT)[:2])


def test_metadata_columns_are_not_channels(tmp_path):
    rows = "".join(f"{i},{i % 7},{i % 5},3,left,1\n" for i in range(9))
    file = write_and_open(
        tmp_path, "sample,flexor,extensor,subject,arm,class\n" + rows, rate_hz=200
    )
    assert file.channels == ["flexor", "extensor"]


@pytest.mark.parametrize(
    ("column", "timestamps", "rate_hz"),
    [
        ("time_ms", np.delete(np.arange(2000), np.s_[::25]), 1000),
        ("time", np.arange(2000) * 5 + 1.7e12, 200),
        ("t", (np.arange(2000) / 1926).round(4), 1926),
        ("t", (np.arange(2000) + np.random.default_rng(0).uniform(-0.4, 0.4, 2000)) / 250, 250),
    ],
    ids=["lost samples", "calendar", "rounded", "jitter"],
)
def test_the_rate_is_that_of_the_sample_clock(tmp_path, column, timestamps, rate_hz):
    file = write_and_open(tmp_path, f"{column},ch1\n" + "".join(f"{t:.6f},1\n" for t in timestamps))
    assert file.rate_hz == pytest.approx(rate_hz, rel=0.001)
    assert next(file.blocks()).t[0] < 1


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("ch1,label\n1,a\n2,a\n", "--rate"),
        ("time_s,ch1\n0,1\n0.002,2\n", "--label"),
        ("time_s,ch1,label\n0,1,a\n0.02,2,a\n", "50 Hz"),
        ("time_s,ch1,CH1,label\n0,1,1,a\n0.002,2,2,a\n", "name of its own"),
        ("time_s,ch1,label\n", "no samples"),
        ("1,2,3\n4,5,6\n", "header"),
        (CLEAN_CSV + "2.0,1,oops,1,1,flex\n", "line 1002"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, text, expected_error):
    with pytest.raises(StimloopError, match=expected_error):
        list(write_and_open(tmp_path, text).blocks(labelled=True))


@settings(max_examples=60)
@given(st.integers(0, 400), st.integers(0, 40), st.text('0129e-.,;"\n\t achn\0', max_size=12))
def test_a_damaged_file_is_read_or_refused(
    tmp_path_factory, model, position, deleted_count, inserted
):
    text = CLEAN_CSV[:position] + inserted + CLEAN_CSV[position + deleted_count : 6000]
    with suppress(StimloopError):
        file = write_and_open(tmp_path_factory.getbasetemp(), text)
        times = [decision.t for decision in decode_file(file, model)]
        assert times == sorted(times)
        read_labelled_windows(file, MONTAGE)
