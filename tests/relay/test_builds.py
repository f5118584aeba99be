import subprocess

import pytest

from harness.needs import require_program
from harness.relay.firmware import run_make

pytestmark = pytest.mark.system


def test_core_and_sketch_build_for_cortex_m4_and_the_core_needs_no_heap(tmp_path):
    require_program("arm-none-eabi-g++")
    run_make(tmp_path, "cortex-m4")
    listing = subprocess.check_output(
        [require_program("arm-none-eabi-nm"), "--undefined-only", "-j", tmp_path / "core-m4.o"],
        text=True,
    )
    undefined_symbols = {symbol for symbol in listing.split() if not symbol.startswith("br_")}
    assert undefined_symbols <= {"memcmp", "memcpy", "memset"}
    assert "br_hmac_out" in listing


def test_fuzzing_under_sanitizers_finds_no_fault_and_no_stray_pulse(tmp_path):
    assert int(run_make(tmp_path, "fuzz", "ROUNDS=200000").split()[0]) > 1000
