import json

import pytest

import stimloop
from harness.dashboard import factories
from harness.features.figure import Figure
from harness.research.constant_model import build_constant_model
from harness.research.record_fixtures import invoke_cli, open_record_and_store
from stimloop.offline.analysis import judging
from stimloop_clinic.storage.chunks import pack_samples
from stimloop_core.errors import StimloopError
from stimloop_core.state.models import share_model
from stimloop_core.wire.messages import Verdict

SAMPLES = (
    Figure()
    .add_step("left")
    .add_step("right", back_m=0.2)
    .add_step("left")
    .add_step("left")
    .generate_samples()
)
"""Good, too short, good, and the same leg again."""


def record_session(*models, dropped_seqs=()):
    """Record a session with one setup for each of `models`. None selects the rubric."""
    with open_record_and_store() as (record, store):
        for epoch, model in enumerate(models, 1):
            setup = factories.make_setup(epoch=epoch, model=model and share_model(store, model))
            samples = [
                s.model_copy(update=setup.build_header() | {"t": s.t + 100 * epoch})
                for s in SAMPLES
            ]
            judge = judging(setup, model)
            verdicts = [m for sample in samples for m in judge(sample) if isinstance(m, Verdict)]
            events = [factories.make_event(v.end, verdict=v) for v in verdicts]
            record.add_entries(
                factories.serialize_entries(setup, *events),
                [pack_samples([s for s in samples if s.seq not in dropped_seqs])],
            )


def list_successes(result):
    return [verdict.success for verdict in result.repetitions]


def test_each_setup_is_replayed_by_its_own_judge_to_exactly_the_stored_verdicts():
    record_session(None, build_constant_model(0.1))
    result = stimloop.replay()
    assert (result.identical, result.changed, result.notes) == (True, [], [])
    assert list_successes(result) == [True, False, True, False] + [False] * 4
    assert list_successes(stimloop.replay(rubric=True)) == [True, False, True, False] * 2


def test_another_model_shows_what_it_would_change(tmp_path):
    record_session(None)
    (tmp_path / "model.json").write_text(build_constant_model(0.1).model_dump_json())
    output = json.loads(
        invoke_cli("replay", "s1", "--model", tmp_path / "model.json", "--json").stdout
    )
    changes = [(c["stored"]["success"], c["replayed"]["success"]) for c in output["changed"]]
    assert (output["identical"], changes) == (False, [(True, False)] * 2)
    assert stimloop.replay().identical


@pytest.mark.parametrize("name", ["strict", "strict.json"])
def test_a_model_name_resolves_to_the_data_directory_unless_a_file_has_that_name(
    home, tmp_path, monkeypatch, name
):
    record_session(None)
    monkeypatch.chdir(tmp_path)
    (home / "models").mkdir()
    (home / "models" / "strict.json").write_text(build_constant_model(0.1).model_dump_json())
    assert not any(list_successes(stimloop.replay(model=name)))
    (tmp_path / name).write_text(build_constant_model(0.9).model_dump_json())
    assert any(list_successes(stimloop.replay(model=name)))


def test_lost_samples_are_named_as_a_reason_for_a_difference():
    record_session(None, dropped_seqs=range(35, 60))
    result = stimloop.replay()
    assert not result.identical
    assert "lacks 25" in result.notes[0]


def write_custom_classifier(tmp_path, body):
    (tmp_path / "own.py").write_text(f"def judge(window):\n    {body}\n")
    return tmp_path / "own.py"


def test_a_custom_classifier_overrides_the_rubric_and_is_named_in_each_verdict(tmp_path):
    record_session(None)
    result = stimloop.replay(
        classifier=write_custom_classifier(tmp_path, "return window.side == 'right'")
    )
    assert list_successes(result) == [False, True, False, False]
    assert {verdict.classifier[:7] for verdict in result.repetitions} == {"own.py@"}


def test_a_custom_classifier_cannot_pass_an_untracked_repetition(tmp_path):
    record_session(None, dropped_seqs=range(45, 60))
    first = stimloop.replay(classifier=write_custom_classifier(tmp_path, "return 1")).repetitions[0]
    assert (first.judged, first.success) == (False, False)


@pytest.mark.parametrize("body", ["return float('nan')", "return 2", "return None", "1 / 0"])
def test_a_failing_classifier_earns_no_pulse(tmp_path, body):
    record_session(None)
    verdicts = stimloop.replay(classifier=write_custom_classifier(tmp_path, body)).repetitions
    assert [(verdict.judged, verdict.success) for verdict in verdicts] == [(False, False)] * 4


def test_refusals_name_their_cause(tmp_path):
    with pytest.raises(StimloopError, match="holds no record"):
        stimloop.replay()
    record_session(None)
    for options, message in (
        ({"session": "s9"}, "no session s9"),
        ({"classifier": write_custom_classifier(tmp_path, "return (")}, "SyntaxError"),
        ({"rubric": True, "model": "m.json"}, "one judge"),
        ({"level": "heroic"}, "no level"),
    ):
        with pytest.raises(StimloopError, match=message):
            stimloop.replay(**options)
