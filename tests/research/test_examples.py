"""The examples as the manual runs them, against one `stimloop demo`."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import stimloop
from harness.needs import ROOT, require_program
from harness.stack import LauncherProcess

EXAMPLES = ROOT / "examples"
CUSTOM_CLASSIFIER = EXAMPLES / "own_classifier.py"


@pytest.mark.system
def test_every_example_follows_the_loop_and_the_session_replays_exactly():
    require_program("mosquitto_sub")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with (
        LauncherProcess("demo", "--seconds", 600, "--classifier", CUSTOM_CLASSIFIER) as demo,
        ExitStack() as cleanup,
    ):
        url = subprocess.check_output(["stimloop", "broker"], env=env, text=True).strip()
        assert url.startswith("mqtt://reader:")
        readers = []
        for command in (
            [sys.executable, EXAMPLES / "subscribe.py"],
            [sys.executable, EXAMPLES / "subscribe_paho.py", url],
            [EXAMPLES / "subscribe.sh"],
        ):
            reader = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)
            cleanup.enter_context(reader)
            cleanup.callback(reader.kill)
            readers.append(reader.stdout)
        printed_fields = [reader.readline().split() for reader in readers[:2]]
        event = next(e for e in map(json.loads, readers[2]) if e["kind"] == "stimulation")
        repetitions = demo.finish()["repetitions"]

    replayed = stimloop.replay(classifier=CUSTOM_CLASSIFIER)
    ends = [verdict.end for verdict in replayed.stored]
    for end, success, outcome in printed_fields:
        repetition = repetitions[ends.index(float(end))]
        assert (success, outcome) == (str(repetition["success"]), repetition["stimulation"])
    assert event["verdict"]["end"] in ends
    assert event["verdict"]["classifier"].startswith("own_classifier.py@")
    if len(replayed.repetitions) == len(ends) + 1:  # Ctrl+C can interrupt a verdict in transit.
        replayed.repetitions.pop()
    assert replayed.identical, replayed.as_json()
    assert "--classifier" in stimloop.replay().notes[-1]
