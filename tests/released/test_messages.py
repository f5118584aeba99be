"""Message version 1: each released payload reaches a subscriber with every value intact."""

import json
from itertools import islice
from threading import Timer

import pytest
from paho.mqtt import publish

import stimloop
from tests.released import adapter
from tests.released.archive import FIXTURE_DIRECTORY, read_json
from tests.released.comparison import assert_contains_rows

TOPICS = [
    *("samples/pose", "progress", "windows", "verdicts", "events"),
    *("samples/sensor", "device", "emg/windows", "emg/progress"),
    *(f"health/{name}" for name in ("capture", "features", "classifier", "trigger", "dashboard")),
]
MESSAGES = read_json(FIXTURE_DIRECTORY / "messages.json")
TIMEOUT_S = 30


def test_fixture_covers_every_released_topic_and_event_kind():
    assert {message["topic"] for message in MESSAGES} == {f"stimloop/v1/gym/{t}" for t in TOPICS}
    kinds = {json.loads(message["payload"]).get("kind") for message in MESSAGES}
    assert kinds == {None, "stimulation", "arming"}


@pytest.mark.system
def test_subscriber_receives_every_released_message(tmp_path):
    with (
        adapter.start_broker(tmp_path) as broker,
        stimloop.subscribe(TOPICS, broker=broker.url) as subscription,
    ):
        publish.multiple(MESSAGES, hostname="127.0.0.1", port=broker.port)
        # A rejected message never arrives, so the iteration needs a timeout.
        timer = Timer(TIMEOUT_S, subscription.close)
        timer.start()
        received = [m.model_dump(mode="json") for m in islice(subscription, len(MESSAGES))]
        timer.cancel()
    assert_contains_rows(received, [json.loads(message["payload"]) for message in MESSAGES])
