"""`--arm` never arms after a Stop."""

from contextlib import closing

import pytest

from harness.dashboard import factories
from stimloop.live.sessions import ArmOnce
from stimloop_core.errors import StimloopError
from stimloop_core.settings import Settings
from stimloop_core.state import open_store
from stimloop_core.station import control
from stimloop_core.station.commands import ARM_CANCELLED_REASON, HostTime
from stimloop_core.wire.events import Health

ISSUED_AT = HostTime(boot="boot", monotonic=5.0)


@pytest.fixture
def arm_once(home):
    with closing(open_store(Settings())) as store:
        yield ArmOnce(store, factories.make_setup(), "test", ISSUED_AT)


def create_health(replica="first", tracking="ok"):
    return Health(
        **factories.HEADER, service="trigger", replica=replica, started=0, tracking=tracking
    )


def test_s7_retries_keep_the_request_time_and_end_once_a_stop_cancels(arm_once, monkeypatch):
    refusals, request_times = ["The trigger did not answer.", ARM_CANCELLED_REASON], []

    def refuse_arm(_store, _station, _by, _epoch, issued_at):
        request_times.append(issued_at)
        raise StimloopError(refusals.pop(0))

    monkeypatch.setattr(control, "arm_station", refuse_arm)
    for _ in range(3):
        arm_once.handle_health(create_health())
    assert request_times == [ISSUED_AT, ISSUED_AT]
    assert (arm_once.is_finished, arm_once.armed) == (True, False)


def test_s7_restarted_trigger_is_not_armed(arm_once):
    arm_once.handle_health(create_health(tracking="no_person"))
    arm_once.handle_health(create_health(replica="second"))
    assert (arm_once.is_finished, arm_once.refusal_reason) == (True, "The trigger has restarted.")
