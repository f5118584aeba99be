"""End-to-end training: from labels to a model in the live loop."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import stimloop as api
from harness.dashboard import factories
from harness.features.figure import WALK, compute_verdicts
from harness.servers import wait_until
from harness.stack import LauncherProcess, run_stimloop_json
from harness.training.clinic import SETUP, make_corpus, make_recording, train_cached, write_corpus
from stimloop.simulator.options import Options
from stimloop.training import experiments, jobs
from stimloop.training.demo import write_demo_cohort
from stimloop.training.directory_source import POSE_CACHE_DIRECTORY, read_directory_corpus
from stimloop.training.record_source import read_record_corpus
from stimloop_clinic.labels.store import Judgement, put_label
from stimloop_clinic.storage.chunks import pack_samples
from stimloop_clinic.storage.record import Record
from stimloop_core.errors import StimloopError
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.models.registry import get_model_path, list_models
from stimloop_core.models.trees import Trees
from stimloop_core.settings import load_settings
from stimloop_core.state import open_store
from stimloop_core.state.models import read_model, share_model
from stimloop_core.state.setups import change_setup
from stimloop_core.station.control import read_arming

pytestmark = pytest.mark.slow


def ignore_progress(fraction, description):
    pass


def test_training_on_a_directory_writes_a_usable_model_and_a_report(tmp_path):
    result = run_stimloop_json(
        "train", write_corpus(tmp_path, make_corpus().recordings), "--name", "ours"
    )
    assert result["data"] | {"minutes": 0} == {
        "people": 5, "recordings": 5, "good": 20, "poor": 15, "minutes": 0
    }  # fmt: skip
    assert result["judges"]["always_good"]["false_pulse_rate"]["value"] == 1
    ssr = result["judges"]["model"]["ssr"]
    assert ssr["low"] < ssr["value"] <= ssr["high"]
    assert "too few" in result["warnings"][0]
    report = Path(result["report"]).read_text("utf-8")
    assert result["advice"] in report and "Permutation importance" in report
    [registered_model] = list_models(load_settings())
    assert (registered_model.name, registered_model.figures) == ("ours", result["judges"])
    assert "P0" not in Path(result["model"]).read_text()

    repetitions = api.analyze(tmp_path / "p0.jsonl", model=result["model"]).repetitions
    assert [verdict.success for verdict in repetitions] == [
        label.good for label in make_recording(0).labels
    ]
    source = jobs.DataSource(directory=tmp_path)
    evaluation, _ = jobs.run_evaluation(source, Path(result["model"]), None, ignore_progress)
    assert "trained on 5 of these 5 people" in evaluation["warnings"][0]
    with pytest.raises(StimloopError, match="already a model named ours"):
        jobs.run_training(source, "stimloop", 0.02, "ours", None, None, ignore_progress)
    (tmp_path / "notes.json").write_text("{}")
    with pytest.raises(StimloopError, match="not a model"):
        jobs.run_training(
            source, "stimloop", 0.02, None, tmp_path / "notes.json", None, ignore_progress
        )


def test_record_corpus_uses_only_consensus_labels(tmp_path):
    samples = [
        s.model_copy(
            update=factories.HEADER | {"points": [*map(tuple, np.round(s.points, 1).tolist())]}
        )
        for s in make_recording(0).samples()
    ]
    repetitions = compute_verdicts(samples)
    with Record(tmp_path / "record.sqlite") as record:
        events = [factories.make_event(verdict.end, verdict=verdict) for verdict in repetitions]
        record.add_entries(
            factories.serialize_entries(factories.make_setup(), *events), [pack_samples(samples)]
        )
        for n, answers in enumerate([(True, True), (False,), (True, False), (None,)]):
            for rater, success in zip("ab", answers, strict=False):
                span = {
                    "start": repetitions[n].start,
                    "end": repetitions[n].end,
                    "success": success,
                }
                put_label(record, "s1", rater, Judgement(repetition=events[n].id, **span))
        stored = read_record_corpus(record, SETUP)
        labels = sorted(stored.recordings[0].labels, key=lambda label: label.start)
        assert [label.good for label in labels] == [True, False, None, None, None, None]
        rubric = experiments.evaluate_judges(stored, SETUP).outcome_counts["rubric"]
        assert (rubric.missed, rubric.get_total("poor_passed"), rubric.get_total("detections")) == (
            0,
            1,
            3,
        )
        with pytest.raises(StimloopError, match="no labelled tango-backward-step session s2"):
            read_record_corpus(record, SETUP, ["s2"])


def test_demo_cohort_labels_mostly_match_the_rubric(tmp_path):
    patient = Options(seconds=9, opening_good=1, fault_rate=1, faults=["short"])
    write_demo_cohort(
        tmp_path, SETUP, load_settings(), ignore_progress, person_count=2, patient=patient
    )
    cohort = read_directory_corpus(tmp_path, SETUP, load_settings(), tmp_path)
    rubric = experiments.evaluate_judges(cohort, SETUP).outcome_counts["rubric"]
    assert (
        rubric.get_total("earned") >= 2
        and rubric.get_total("poor") == 2
        and not rubric.false_pulses
    )


def test_pose_cache_is_reused_until_the_video_changes(tmp_path):
    run_stimloop_json("simulate", tmp_path / "Ann.mp4", "--seconds", 1)
    (tmp_path / "labels.csv").write_text("recording,person,start,end,quality\nann.MP4,A,,,none\n")
    [recording] = read_directory_corpus(tmp_path, SETUP, load_settings(), tmp_path).recordings
    first = list(recording.samples())
    [cache_file] = (tmp_path / POSE_CACHE_DIRECTORY).iterdir()
    mtime_ns = cache_file.stat().st_mtime_ns
    assert list(recording.samples()) == first != []
    assert cache_file.stat().st_mtime_ns == mtime_ns
    (tmp_path / "Ann.mp4").write_bytes(b"no video")
    with pytest.raises(StimloopError, match=r"Ann\.mp4"):
        list(recording.samples())


def test_station_accepts_only_a_compatible_model(store):
    model = train_cached("stimloop").model
    setup = SETUP.model_copy(update={"model": share_model(store, model)})
    assert read_model(store, setup) == model
    with pytest.raises(StimloopError, match="judges tango-backward-step"):
        read_model(store, setup.model_copy(update={"exercise": load_exercise(WALK)}))
    with pytest.raises(StimloopError, match="cannot name a model"):
        get_model_path(load_settings(), "../record")


def test_the_live_loop_judges_by_the_model_and_changing_it_disarms(tmp_path):
    never = Trees(
        kind="forest", features=["nose_x:variance"], trees=[[(0, -1.0, 1, 2, 1), 1.0, 0.25]]
    )
    model = train_cached("stimloop").model.model_copy(update={"judge": never})
    (tmp_path / "m.json").write_text(model.model_dump_json())
    arguments = "run", "--source", "simulator", "--model", tmp_path / "m.json", "--arm"
    with LauncherProcess(*arguments) as run, api.subscribe() as events:
        judged = next(e for e in events if e.kind == "stimulation" and e.verdict.judged)
        model_criterion = judged.verdict.criteria[-1]
        assert (model_criterion.name, model_criterion.value, judged.stimulation) == (
            "model",
            0.25,
            "withheld",
        )
        with closing(open_store(load_settings())) as store:
            wait_until(lambda: read_arming(store, "main").armed)
            change_setup(store, "main", lambda setup: setup.model_copy(update={"model": None}))
        passed = next(e for e in events if e.kind == "stimulation" and e.verdict.success)
        assert (passed.stimulation, passed.refusal) == ("withheld", "disarmed")
        assert run.finish()["pulses"] == 0
