from dataclasses import replace
from itertools import chain, islice

import numpy as np
import pytest

from harness import clips
from harness.needs import require_recording
from stimloop_capture.engines.pose import HIPS, SHOULDERS
from stimloop_capture.tracker import Tracker
from stimloop_capture.tracking.person_tracker import TRACK_TIMEOUT_S
from stimloop_capture.video.video_file import VideoFile
from stimloop_core.station.setup import Source
from stimloop_core.wire.messages import PoseSample, Tracking
from tests.capture.synthetic_media import build_scene, build_setup

TANGO_STEPS_S = (2.5, 11.8)


def subsample_frames(scene, fps=10):
    return islice(scene.render_frames(), 0, None, 30 // fps)


def get_states(samples, start_s=0, end_s=np.inf):
    return {sample.tracking for sample in samples if start_s <= sample.t < end_s}


def get_person_ids(samples):
    return {sample.person for sample in samples} - {None}


def measure_error_torsos(sample, truth):
    exact = truth[round(sample.t * 30)]
    torso = np.linalg.norm(exact[SHOULDERS].mean(axis=0) - exact[HIPS].mean(axis=0))
    return np.median(np.linalg.norm(np.array(sample.points)[:, :2] - exact, axis=1)) / torso


def is_tracking_patient(samples, scene):
    truth = scene.project_landmarks()
    return all(measure_error_torsos(s, truth) < 0.25 for s in samples if s.tracking is Tracking.OK)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("distance_m", "camera_height_m", "light"), [(2, 0.5, 1), (5, 1.6, 0.3), (8, 1, 1)]
)
def test_rendered_patient_is_tracked_near_and_far(track, distance_m, camera_height_m, light):
    patient = build_scene(20, distance_m=distance_m, camera_height_m=camera_height_m, light=light)
    samples = track(clips.to_frames(subsample_frames(patient)))
    assert get_states(samples) == {Tracking.OK}
    assert len(get_person_ids(samples)) == 1
    assert is_tracking_patient(samples, patient)
    assert [sample.seq for sample in samples] == list(range(len(samples)))


def test_samples_repeat_exactly_and_survive_json(track):
    clip = list(islice(subsample_frames(build_scene()), 10))
    samples = track(clips.to_frames(clip))
    assert samples == track(clips.to_frames(clip))
    assert samples == [PoseSample.model_validate_json(s.model_dump_json()) for s in samples]


def test_mirrored_camera_is_flipped_back(track):
    patient = build_scene()
    source = Source(kind="camera", location="0", mirrored=True)
    samples = track(
        clips.to_frames(clips.mirror_clip(islice(subsample_frames(patient), 20))), source
    )
    plain = track(clips.to_frames(islice(subsample_frames(patient), 20)))
    assert np.median(abs(np.array(samples[-1].points) - plain[-1].points)[:, :2]) < 1


TANGO_VARIANTS = {
    "15 frames a second": lambda path, clip: clips.save_clip(path, clip),
    "small": lambda path, clip: clips.save_clip(path, clips.resize_clip(clip, 640, 360)),
    "portrait, stored rotated": lambda path, clip: clips.save_rotated_clip(
        path, clips.crop_to_portrait(clip)
    ),
    "doubled frames": lambda path, clip: clips.save_clip(
        path, clips.resample_clip(clips.crop_to_portrait(clip), 30)
    ),
}


@pytest.mark.system
@pytest.mark.parametrize("variant", ["as recorded", *TANGO_VARIANTS])
def test_the_tango_videos_whole_steps_are_tracked(track, tmp_path, variant):
    path = require_recording(clips.TANGO)
    if write_variant := TANGO_VARIANTS.get(variant):
        path = write_variant(tmp_path / "v.mp4", clips.resample_clip(clips.read_clip(path), 15))
    samples = track(VideoFile(path))
    assert get_states(samples, 0, 0.6) == {Tracking.FEET_OUT_OF_VIEW}
    assert get_states(samples, *TANGO_STEPS_S) == {Tracking.OK}
    assert len(get_person_ids(samples)) == 1


@pytest.mark.system
@pytest.mark.parametrize("cover", ["black", "grey", "furniture"])
def test_covered_legs_in_the_tango_video_are_reported(track, cover):
    clip = list(clips.resample_clip(clips.read_clip(require_recording(clips.TANGO), 2.5, 9), 8))
    fill = {"black": 0, "grey": 128, "furniture": np.roll(clip[0][1], -400, axis=1)}[cover]
    samples = track(clips.to_frames(clips.hide_legs(clip, 0.72, fill, start_s=1)))
    assert get_states(samples, 0, 1) == {Tracking.OK}
    assert Tracking.OK not in get_states(samples, 1.2)
    assert samples[-1].tracking is Tracking.FEET_OUT_OF_VIEW
    assert len(get_person_ids(samples)) == 1


def test_legs_behind_a_screen_are_reported(track):
    samples = track(clips.to_frames(subsample_frames(build_scene(21, occlusion="legs"))))
    assert Tracking.OK not in get_states(samples)
    assert get_states(samples, 0.5) == {Tracking.FEET_OUT_OF_VIEW}


@pytest.mark.system
def test_hands_and_bottles_are_not_detected_as_a_person(track):
    video = VideoFile(require_recording("video/no_person_bottles.mp4"))
    assert not get_person_ids(track(video.read_frames_from(22)))


def test_search_of_an_empty_room_is_rate_limited(engine):
    class CountingEngine:
        searches = 0

        def detect_people(self, frame, search_region):
            self.searches += 1
            return engine.detect_people(frame, search_region)

    counting_engine = CountingEngine()
    tracker = Tracker(build_setup(), counting_engine)
    wall = np.full((360, 640, 3), 120, np.uint8)
    samples = [tracker.process(f) for f in clips.to_frames((n / 60, wall) for n in range(120))]
    assert get_states(samples) == {Tracking.NO_PERSON}
    assert counting_engine.searches <= 20


@pytest.mark.slow
@pytest.mark.parametrize("seed", [22, 23])
@pytest.mark.parametrize("second_person", ["helper", "crosses-behind", "crosses-in-front"])
def test_second_person_causes_no_identity_switch(track, second_person, seed):
    both = build_scene(seed, second_person=second_person)
    samples = track(clips.to_frames(subsample_frames(both)))
    assert is_tracking_patient(samples, both)
    assert len(get_person_ids(samples)) == 1
    assert samples[-1].tracking is Tracking.OK


@pytest.mark.slow
def test_identity_switch_to_a_similar_person_is_detected(track):
    alone = build_scene(24, 6, second_person="helper", distance_m=3)
    patient = alone.actors[0]
    still = np.repeat(patient.motion[:1], len(alone.times), axis=0)
    leaving = still + np.outer(np.clip(alone.times - 1, 0, 2.5), (0.5, 0, 0))[:, None] + (0, 0, 0.3)
    still[alone.times < 1.8] += (50, 0, 0)  # Hidden until the other has stepped aside.
    twins = replace(
        alone, actors=[replace(patient, motion=still), replace(patient, motion=leaving)]
    )
    samples = track(clips.to_frames(subsample_frames(twins)))
    assert measure_error_torsos(samples[-1], twins.project_landmarks()) < 0.25
    assert samples[-1].person != samples[0].person


def test_of_two_equally_prominent_people_neither_is_chosen(track):
    halves = clips.crop_to_portrait(
        islice(subsample_frames(build_scene(distance_m=3)), 8), centre=0.5
    )
    samples = track(clips.to_frames((t, np.hstack([rgb, rgb[:, ::-1]])) for t, rgb in halves))
    assert get_states(samples) == {Tracking.UNRELIABLE}
    assert not get_person_ids(samples)


@pytest.mark.system
def test_filmed_helper_beside_a_still_patient_is_not_tracked(track):
    strips = list(
        clips.crop_to_portrait(
            clips.resample_clip(clips.read_clip(require_recording(clips.TANGO), 2, 7), 8)
        )
    )
    patient = strips[-1][1]  # Further away, and so smaller, than the helper.
    rooms = ((t, np.hstack([helper, patient, np.full_like(helper, 120)])) for t, helper in strips)
    samples = track(clips.to_frames(rooms))
    assert all(abs(s.points[HIPS[0]][0] / s.width - 0.5) < 0.1 for s in samples)


def join_with_gap(gap_s, first, second):
    blank = np.full_like(first[0][1], 120)
    images = chain((p for _, p in first), [blank] * round(gap_s * 10), (p for _, p in second))
    return clips.to_frames((n / 10, image) for n, image in enumerate(images))


@pytest.mark.slow
@pytest.mark.parametrize(("gap_s", "count"), [(1, 1), (TRACK_TIMEOUT_S + 1, 2)])
def test_only_a_short_loss_keeps_the_persons_id(track, gap_s, count):
    clip = list(islice(subsample_frames(build_scene()), 10))
    samples = track(join_with_gap(gap_s, clip, clip))
    assert get_states(samples, 1, 1 + gap_s) == {Tracking.NO_PERSON}
    assert samples[-1].tracking is Tracking.OK
    assert len(get_person_ids(samples)) == count


@pytest.mark.slow
def test_different_person_at_the_same_position_gets_a_new_id(track):
    first = build_scene(0)
    other = replace(
        first, actors=[replace(first.actors[0], clothes=build_scene(1).actors[0].clothes)]
    )
    samples = track(
        join_with_gap(0, list(islice(subsample_frames(first), 10)), list(subsample_frames(other)))
    )
    assert get_states(samples, 1, 0.9 + TRACK_TIMEOUT_S) == {Tracking.UNRELIABLE}
    assert samples[-1].tracking is Tracking.OK
    assert samples[-1].person != samples[0].person


def test_a_restarted_tracker_uses_a_new_id(track):
    frames = list(clips.to_frames(islice(subsample_frames(build_scene()), 4)))
    assert get_person_ids(track(frames[:2])).isdisjoint(get_person_ids(track(frames[2:])))


@pytest.mark.slow
@pytest.mark.parametrize("compressed", [False, True])
def test_frozen_video_is_reported_and_tracking_resumes(track, tmp_path, compressed):
    clip = clips.freeze_clip(subsample_frames(build_scene(), 15), 1.5, 4)
    frames = (
        VideoFile(clips.save_clip(tmp_path / "v.mp4", clip))
        if compressed
        else clips.to_frames(clip)
    )
    samples = track(frames)
    assert get_states(samples, 3, 4) == {Tracking.FROZEN}
    assert get_states(samples, 0, 1.5) == get_states(samples, 4.3) == {Tracking.OK}
    assert all(sample.points for sample in samples)
    assert len(get_person_ids(samples)) == 1


@pytest.mark.system
def test_a_short_freeze_that_hides_movement_is_reported(track):
    clip = clips.resample_clip(clips.read_clip(require_recording(clips.TANGO), 2.3, 4), 15)
    samples = track(clips.to_frames(clips.freeze_clip(clip, 0.3, 1.0)))
    assert Tracking.FROZEN in get_states(samples, 0.3, 1.1)
