"""The game's settings when a session is begun through the dashboard's API."""

import pytest

from stimloop_core.state.setups import read_setup
from tests.dashboard.test_patients import create_patient, get_refusal_message, request_session

pytestmark = pytest.mark.system

GAME = {"exercise": "ball-task", "practice": True}


def begin_game(station_fixture, code, **overrides):
    station_fixture.end_session("east")
    request_session(station_fixture, code, **GAME, **overrides).raise_for_status()
    return read_setup(station_fixture.store, "east").exercise.repetition


@pytest.mark.parametrize("side", ["left", "right", None])
def test_the_affected_arm_is_the_patients_unless_another_is_given(station_fixture, side):
    code = f"arm-{side}"
    create_patient(station_fixture, code, **({"affected_side": side} if side else {}))
    assert begin_game(station_fixture, code).affected == side
    assert begin_game(station_fixture, code, game={"catches": 3}).affected == side
    assert begin_game(station_fixture, code, game={"affected": "left"}).affected == "left"


def test_a_locked_trial_refuses_every_game_setting_but_the_arm_described(station_fixture):
    path = create_patient(station_fixture, "player", trial="GAME")
    assignment = {"exercise": "ball-task", "level": "middle-slow"}
    station_fixture.api.post(f"{path}/programme", json=assignment).raise_for_status()
    assert begin_game(station_fixture, "player", game={"ring": 0.25}).ring == 0.25
    station_fixture.api.put("/api/trials/GAME/lock", json={"locked": True}).raise_for_status()
    station_fixture.end_session("east")
    for game in ({"ring": 0.25}, {"catches": 3}, {"starts": "right", "affected": "left"}):
        assert "is locked" in get_refusal_message(
            request_session(station_fixture, "player", **GAME, game=game)
        )
    rule = begin_game(station_fixture, "player", game={"affected": "right"})
    assert (rule.affected, rule.ring, rule.catches) == ("right", 0.16, 20)
