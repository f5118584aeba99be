from dataclasses import replace

import pytest

from harness import cohort
from stimloop.simulator.ground_truth import Repetition
from stimloop.simulator.options import Options
from stimloop.training.metrics import match_intervals


def build_repetitions(*times):
    return [Repetition(start=start, end=end, side="left") for start, end in times]


def test_detections_pair_one_to_one_by_greatest_overlap():
    truth, detections = (
        build_repetitions((0, 1), (1, 2), (5, 6)),
        build_repetitions((0.8, 1.9), (1.9, 2.5), (0, 0.1), (6, 7)),
    )
    assert match_intervals(detections, truth) == [
        (detections[2], truth[0]),
        (detections[0], truth[1]),
        (None, truth[2]),
        (detections[1], None),
        (detections[3], None),
    ]


def test_the_splits_have_no_seed_or_camera_height_in_common():
    tune, test = (cohort.list_scene_specs(split, cohort.ALL_SETS) for split in cohort.SPLITS)
    assert len({spec.seed for spec in tune + test}) == len(tune + test)
    assert {e.options.camera_height_m for e in tune}.isdisjoint(
        e.options.camera_height_m for e in test
    )


@pytest.mark.slow
def test_the_cache_is_rebuilt_when_the_source_changes_unless_stale_is_allowed(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(cohort, "CACHE_DIRECTORY", tmp_path)
    spec = replace(cohort.list_scene_specs("tune")[0], options=Options(seconds=1, size=(320, 240)))
    cached = cohort.load_recording(spec)
    assert cached.truth == spec.build_scene().truth
    assert len(cached.samples) == cached.truth.frames
    (first,) = tmp_path.iterdir()

    monkeypatch.setattr(cohort, "_hash_source", lambda: "edited")
    assert cohort.load_recording(spec, stale=True) == cached
    assert list(tmp_path.iterdir()) == [first]
    cohort.load_recording(spec)
    (second,) = tmp_path.iterdir()
    assert second != first
