"""The demo beside real sessions, on a real state store."""

import threading

import pytest

from stimloop.deploy.sessions import run_demo
from stimloop.live.sessions import build_demo_setup, build_patient_setup
from stimloop_core.errors import StimloopError
from stimloop_core.settings import load_settings
from stimloop_core.state import keys
from stimloop_core.state.setups import (
    end_session,
    list_stations,
    open_station,
    read_setup,
    write_setup,
)
from stimloop_core.state.store import Change
from stimloop_core.station.commands import Arming


def test_the_demo_waits_to_learn_the_relay_and_does_not_begin_on_a_real_one(store):
    def report_relay(relay):
        arming = Arming(armed=False, why="", relay=relay, ticket="t", replica="r").model_dump_json()
        store.commit(Change(put={keys.lease("trigger", "main"): "r", keys.arming("main"): arming}))

    def record_message(message):
        messages.append(message)
        report_relay("stimloop-0123456789abcdef")

    messages = []
    report_relay("")
    run_demo(load_settings(), store, 1, threading.Event(), record_message)
    assert messages == [
        "Waiting. The trigger has not found its relay.",
        "No demo. Station main has a real relay.",
    ]
    assert read_setup(store, "main") is None


def test_the_end_of_the_demo_leaves_a_later_session_running(store):
    demo = write_setup(store, build_demo_setup(load_settings()))
    real = write_setup(store, build_patient_setup(load_settings(), None, None))
    with pytest.raises(StimloopError, match="Another session"):
        end_session(store, "main", demo.session)
    assert read_setup(store, "main") == real


def test_opening_a_station_lists_it_and_never_replaces_a_session(store):
    running = write_setup(store, build_patient_setup(load_settings(), None, None))
    for station in ("main", "gym", "gym"):
        open_station(store, station, running.exercise)
    assert read_setup(store, "main") == running
    opened = read_setup(store, "gym")
    assert (opened.source, opened.epoch, list_stations(store)) == (None, 1, ["gym", "main"])
