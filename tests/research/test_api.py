"""The record's API, and schemathesis on the whole of it. FUZZ_EXAMPLES lengthens the run."""

import os

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi.checks import response_schema_conformance

from harness.dashboard import factories
from tests.dashboard.station_fixture import TOKEN

pytestmark = pytest.mark.system

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "4"))
EXISTING_PATH_PARAMETERS = {"station": "east", "code": "P1", "id": "s1", "session": "s1"}
EXISTING_BODY_FIELDS = {"patient": "P1", "exercise": "squat", "level": None, "model": None}
DESTRUCTIVE_PATH_SUFFIXES = ("end", "archived", "erase")


def test_a_script_can_walk_from_a_patient_to_their_samples(station_fixture):
    def get_json(path, **params):
        return (
            station_fixture.api.get(f"/api/sessions{path}", params=params).raise_for_status().json()
        )

    [session] = get_json("", patient="p1")
    assert get_json("", patient="P1", before=session["started"]) == []
    assert [e["stimulation"] for e in get_json("/s1/stimulations")].count("delivered") == 2
    assert {i["name"]: i["value"] for i in get_json("/s1/indicators")}["good_percent"] == 50
    assert get_json("/s1/arming")[0]["adverse"]
    assert get_json("/s1/setups")[0]["prescription"]["patient"] == "P1"
    [sample] = get_json("/s1/samples", start=0.01, seconds=0.03)
    assert sample == factories.make_sample(1).model_dump(mode="json")


@pytest.mark.parametrize(
    "path", ["sessions/s9/export", "patients/P9/export", "sessions?patient=P9"]
)
def test_a_404_names_the_missing_object(station_fixture, path):
    response = station_fixture.api.get(f"/api/{path}")
    assert (response.status_code, response.json()["detail"][-2:]) == (404, "9.")


def test_the_openapi_document_is_built_without_a_warning(station_fixture):
    assert station_fixture.api.get("/api/openapi.json").is_success
    assert "Warning:" not in (station_fixture.home / "dashboard.log").read_text()


def fuzz_operation(station_fixture, operation):
    cases = st.one_of(*(operation.as_strategy(mode) for mode in schemathesis.GenerationMode))

    @settings(
        max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
    )
    @given(cases, st.sampled_from([True, True, False]))
    def check_response(case, use_existing):
        # A generated name gives a 404, so most requests use existing objects.
        for name in (
            EXISTING_PATH_PARAMETERS.keys() & (case.path_parameters or {}) if use_existing else ()
        ):
            case.path_parameters[name] = EXISTING_PATH_PARAMETERS[name]
        if isinstance(case.body, dict):
            if (
                use_existing and "/jobs/" not in operation.path
            ):  # A real job would outlast the test.
                epoch = (
                    station_fixture.get_status("east")["setup"]["epoch"]
                    if "epoch" in case.body
                    else None
                )
                existing_values = EXISTING_BODY_FIELDS | {"epoch": epoch}
                case.body |= {
                    name: existing_values[name]
                    for name in existing_values.keys() & case.body.keys()
                }
            case.body.pop("location", None)  # No made-up camera address is ever stored or opened.
        response = case.call(
            base_url=station_fixture.url, headers={"Authorization": f"Bearer {TOKEN}"}
        )
        checks = [schemathesis.checks.not_a_server_error, response_schema_conformance]
        case.validate_response(response, checks=checks)

    check_response()


def test_schemathesis_finds_no_server_error_or_schema_violation(station_fixture, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    document = station_fixture.api.get("/api/openapi.json").json()
    # Else many requests omit the token, and reach only the auth middleware.
    del document["security"]
    api = schemathesis.openapi.from_dict(document)
    operations = [result.ok() for result in api.get_all_operations()]
    assert len(operations) > 20
    failures = []
    for operation in sorted(
        operations, key=lambda o: (o.path.endswith(DESTRUCTIVE_PATH_SUFFIXES), o.method == "delete")
    ):
        try:
            fuzz_operation(station_fixture, operation)
        except BaseExceptionGroup as failure:
            failures.append(f"{operation.label}: {failure}")
    assert not failures, "\n".join(failures)
    assert "Traceback" not in (station_fixture.home / "dashboard.log").read_text()
