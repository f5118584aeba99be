import json
import subprocess
import sys

import pytest

from harness.dashboard import factories
from harness.needs import ROOT, require_program
from stimloop.live.lsl_markers import generate_markers
from stimloop_core.wire.events import ArmingChange


@pytest.mark.system
def test_an_lsl_inlet_gets_each_marker_stamped_with_when_it_happened():
    isolated = [require_program("unshare"), "--net", "--map-root-user", "sh", "-c"]
    if subprocess.run([*isolated, "true"], check=False).returncode:
        pytest.skip("needs permission to make a network namespace")
    script = f'{require_program("ip")} link set lo up && exec "$@"'
    recorder = [sys.executable, "-m", "tests.research.lsl_recorder"]
    stamps = json.loads(subprocess.check_output([*isolated, script, "sh", *recorder], cwd=ROOT))
    assert list(stamps) == ["main/repetition/good", "main/pulse/delivered"]
    assert stamps["main/pulse/delivered"] - stamps["main/repetition/good"] == pytest.approx(0.75)
    assert stamps["main/pulse/delivered"] == pytest.approx(0.5, abs=1)  # It arrived 3 s late.


def test_markers_contain_no_patient_or_operator_name():
    stopped = ArmingChange(
        **factories.HEADER, id="a", at=0, armed=False, why="P1 fainted", by="Ada"
    )
    events = stopped, factories.make_event(2, "withheld", verdict=None)
    assert [marker for event in events for marker, _ in generate_markers(event, 0)] == [
        "main/disarmed",
        "main/pulse/withheld",
    ]
