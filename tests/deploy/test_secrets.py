"""Tests `stimloop deploy` on a directory."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.stack import run_stimloop
from stimloop.deploy import rooms
from stimloop.deploy.server import Server
from stimloop.deploy.site import Site
from stimloop_core.errors import StimloopError, validate_user_input
from stimloop_core.settings import load_settings
from stimloop_core.wire.topics import SERVICES


def provision(directory, **site):
    Server(directory, Site(**site)).provision()
    files = (file for file in directory.rglob("*") if file.is_file())
    return {file.relative_to(directory).as_posix(): file.read_text() for file in files}


def test_a_second_start_changes_nothing_and_another_clinic_shares_nothing(tmp_path):
    first = provision(tmp_path / "a")
    assert provision(tmp_path / "a") == first
    other = provision(tmp_path / "b")
    assert all(other[name] != first[name] for name in first if name.startswith("vault/"))


def test_each_secret_goes_to_its_own_container_alone(tmp_path):
    files = provision(tmp_path)

    def find_holders(secret):
        return {name.partition("/")[0] for name, text in files.items() if secret in text} - {
            "vault"
        }

    for service in SERVICES:
        assert find_holders(files[f"vault/{service}.password"]) == {service}
    assert find_holders(files["vault/page.password"]) == {"dashboard"}
    assert find_holders(files["vault/researcher.password"]) == set()
    assert find_holders(files["vault/authority.pem"].splitlines()[2]) == set()
    assert not any(path.stat().st_mode & 0o007 for path in tmp_path.rglob("*"))


def test_a_new_name_renews_certificates_and_keeps_passwords(tmp_path):
    before, after = provision(tmp_path), provision(tmp_path, name="server.test")
    changed = {name for name in before if name.startswith("vault/") and before[name] != after[name]}
    assert changed == {f"vault/{n}.pem" for n in ("mosquitto", "redis", "dashboard", "grafana")}


def test_a_removed_rooms_invitation_never_works_again(tmp_path):
    both = {"name": "server.test", "rooms": "gym=a.test,ward.2=b.test"}
    before = provision(tmp_path, **both)
    without = provision(tmp_path, name="server.test", rooms="ward.2=b.test")
    assert "gym" not in without["mosquitto/passwords"] + without["redis/users.acl"]
    after = provision(tmp_path, **both)
    assert after["vault/trigger.gym.password"] != before["vault/trigger.gym.password"]
    assert after["vault/trigger.ward.2.password"] == before["vault/trigger.ward.2.password"]


@pytest.mark.parametrize(
    ("site", "expected_message"),
    [
        ({"rooms": "gym=a.test"}, "STIMLOOP_NAME"),
        ({"name": "s", "rooms": "gym"}, "name each room once"),
        ({"name": "s", "rooms": "gym=a,gym=b"}, "name each room once"),
        ({"name": "s", "rooms": "main=a"}, "already a station"),
        ({"name": "s", "rooms": "#=a"}, "rooms.#"),
        ({"name": "https://server"}, "name: "),
    ],
)
def test_a_bad_site_is_named(site, expected_message):
    with pytest.raises(StimloopError, match=expected_message):
        validate_user_input(Site, **site)


def test_an_unknown_room_gets_no_invitation(tmp_path):
    result = run_stimloop("deploy", "invite", "gym", "--folder", tmp_path)
    assert (result.returncode, result.stdout) == (2, "") and "STIMLOOP_ROOMS" in result.stderr


@given(st.binary() | st.text().map(lambda name: json.dumps({"room": name}).encode()))
def test_an_invalid_invitation_is_refused(tmp_path_factory, text):
    with pytest.raises(StimloopError, match="no invitation"):
        rooms.accept_invitation(tmp_path_factory.getbasetemp() / "unused", text)


def test_an_invitation_writes_only_inside_its_directory(tmp_path):
    text = json.dumps({"room": "gym", "files": {"trigger": {"../escaped": "x"}}})
    with pytest.raises(StimloopError, match="no invitation"):
        rooms.accept_invitation(tmp_path, text.encode())


@pytest.mark.parametrize("setting", [{"host_names": "server.test"}, {"remote_port": 9101}])
def test_no_other_host_is_served_without_a_certificate(setting):
    with pytest.raises(StimloopError, match="certificate"):
        load_settings(**setting)
