"""Each registry is complete, and no other code branches on a kind's or a source's name."""

import re
from pathlib import Path
from pkgutil import resolve_name
from typing import get_args

import pytest

from stimloop.simulator.kinds import SIMULATORS
from stimloop_capture.sensors.feed import SENSOR_DEVICES
from stimloop_capture.sensors.wearables import WEARABLES
from stimloop_capture.sources import VIDEO_DEVICES
from stimloop_classifier.kinds import CLASSIFIERS, build_classifier_stage
from stimloop_core.exercises.exercise import list_builtin_exercises, load_exercise
from stimloop_core.exercises.kinds import KINDS
from stimloop_core.exercises.sensor_types import Sensor
from stimloop_core.station.setup import Setup
from stimloop_core.station.source_types import SOURCE_CAPABILITIES, SourceKind
from stimloop_features.kinds import FEATURES, build_features_stage

ROOT = Path(__file__).parents[1]
NAME = rf"""["'](?:{"|".join([*KINDS, *SOURCE_CAPABILITIES, *WEARABLES])})["']"""
SCHEMA = "|".join(kind.schema.__name__ for kind in KINDS.values())
BRANCH = re.compile(
    rf"[=!]=\s*{NAME}|{NAME}\s*[=!]="  # An equality.
    rf"|\b(?:in|case)\s+[(\[{{]\s*{NAME}|\bcase\s+{NAME}"  # A membership test or a pattern.
    rf"|(?<!Literal)[(\[{{]\s*{NAME}(?:,\s*{NAME})+,?\s*[)\]}}]"  # A collection of names.
    rf"|(?<!assert )\bisinstance\(.*,[^,]*\b(?:{SCHEMA})\b|\bcase\s+(?:{SCHEMA})\("
    rf"|\bis\s+(?:not\s+)?(?:CAMERA|IMU|EMG)\b(?=\s*(?:[:)]|and\b|or\b|else\b|$))"
)
ALLOWED_BRANCHES = {
    # The parser maps the user's text to a source type.
    ("services/capture/stimloop_capture/sources.py", 'stripped == "device"'),
    ("services/capture/stimloop_capture/sources.py", 'sensor[1].lower() == "lsl"'),
    # The command reads EMG only, and validates the stored session that the user names.
    ("stimloop/emg/record_source.py", 'exercise.sensor != "emg"'),
    # A relay's link type, which shares the name.
    ("stimloop/cli/relay.py", 'settings.relay == "serial"'),
}


@pytest.mark.parametrize("table", [FEATURES, CLASSIFIERS, SIMULATORS])
def test_every_kind_is_in_every_registry(table):
    assert table.keys() == KINDS.keys()


@pytest.mark.parametrize("name", KINDS)
def test_every_registry_entry_resolves(name):
    kind = KINDS[name]
    assert get_args(kind.schema.model_fields["kind"].annotation) == (name,)
    assert callable(resolve_name(SIMULATORS[name]))
    assert kind.indicators is None or callable(resolve_name(kind.indicators))
    exercise = next(e for e in map(load_exercise, list_builtin_exercises()) if e.kind is kind)
    setup = Setup(station="station", session="session", exercise=exercise)
    assert callable(build_features_stage(setup, None).process)
    assert callable(build_classifier_stage(setup, None).process)


def test_every_wearable_kind_has_a_capture_handler_and_a_page_view():
    sensors = {name: kind.sensor_type.wearable for name, kind in KINDS.items()}
    assert set(sensors.values()) - {None} == set(WEARABLES) == set(get_args(Sensor))
    panel = ROOT / "services/dashboard/stimloop_dashboard/static/wearables/panel.js"
    views = re.findall(r"(\w+): \{\s+label:", panel.read_text(encoding="utf-8"))
    assert set(views) == {name for name, sensor in sensors.items() if sensor}


def test_every_source_type_has_capabilities_and_exactly_one_reader():
    assert tuple(SOURCE_CAPABILITIES) == get_args(SourceKind)
    for name, source in SOURCE_CAPABILITIES.items():
        readers = [
            source.is_recording,
            source.is_simulated,
            source.is_browser_fed,
            source.is_broker_fed,
            name in VIDEO_DEVICES,
            name in SENSOR_DEVICES,
        ]
        assert sum(readers) == 1, name


def test_s6_only_live_sources_may_drive_a_relay_and_remote_ones_need_the_hand_check():
    needs_hand_check = {
        name: source.needs_hand_check
        for name, source in SOURCE_CAPABILITIES.items()
        if source.may_drive_relay
    }
    assert needs_hand_check == {
        "camera": False,
        "serial": False,
        "browser": True,
        "stream": True,
        "lsl": True,
        "device": True,
    }


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('if exercise.repetition.kind == "ball":', True),
        ('if "emg" != sensor:', True),
        ('if source.kind not in ("file",):', True),
        ('_LOCAL = ("camera", "serial")', True),
        ('case "hold":', True),
        ("case Holds():", True),
        ("if not isinstance(exercise.repetition, Steps | Holds):", True),
        ("if kind.sensor_type is EMG:", True),
        ('const playing = setup.source === "browser";', True),
        ("{% if key == 'serial' %}", True),
        ("assert isinstance(rule, Gestures)", False),
        ('Source(kind="file", location=path)', False),
        ('Sensor = Literal["imu", "emg"]', False),
    ],
)
def test_each_form_of_branch_is_detected(line, expected):
    assert bool(BRANCH.search(line)) == expected


def find_branches(root):
    """Yields the relative path and the text of each line that matches `BRANCH`."""
    for directory in ("core", "clinic", "services", "stimloop"):
        for path in sorted((root / directory).rglob("*")):
            if path.suffix in (".py", ".html", ".js"):
                for line in filter(BRANCH.search, path.read_text(encoding="utf-8").splitlines()):
                    yield path.relative_to(root).as_posix(), line.strip()


def test_no_branch_on_a_kind_or_source_name():
    branches = {
        next(
            (entry for entry in ALLOWED_BRANCHES if entry[0] == path and entry[1] in line),
            (path, line),
        )
        for path, line in find_branches(ROOT)
    }
    assert branches == ALLOWED_BRANCHES
