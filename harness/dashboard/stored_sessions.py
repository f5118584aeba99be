"""Stores sessions from a simulated patient's exact landmarks, judged by the real stages.

The timings are synthetic round numbers, so that the values that a page shows are predictable.
"""

import time
from dataclasses import dataclass
from functools import cache
from itertools import groupby

import numpy as np

from harness.dashboard import factories
from stimloop.offline.analysis import judging
from stimloop.simulator.options import Options
from stimloop.simulator.patient import build_patient_scene
from stimloop_clinic.labels.store import Judgement, put_label
from stimloop_clinic.storage.chunks import pack_samples
from stimloop_clinic.storage.series import pack_series
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.station.setup import Source
from stimloop_core.wire.messages import PoseSample, Progress, Timing, Verdict

TANGO, HEAD_TURNS = "tango-backward-step", "sitting-head-turns"
STAGES_MS = {"pose": 12.0, "features": 1.0, "classifier": 0.5, "trigger": 4.0}
TO_RELAY_MS = 30.0
DAY_S = 24 * 3600


@dataclass
class SimulatedRecording:
    exercise: str
    messages: list
    truth: list

    def filter_messages(self, message_type):
        return [message for message in self.messages if isinstance(message, message_type)]


@cache
def simulate_recording(exercise=TANGO, seed=0, seconds=20, **options):
    scene = build_patient_scene(exercise, seed, Options(seconds=seconds, **options))
    camera, noise = scene.truth.camera, np.random.default_rng(seed)
    camera_points = camera.to_camera_space(scene.actors[0].motion)
    world = camera_points - camera_points[:, 23:25].mean(axis=1, keepdims=True)
    depth_px = world[..., 2:] * camera.focal_px / camera_points[..., 2:]
    points = np.concatenate([scene.project_landmarks(), depth_px], axis=2)
    judge, messages = judging(factories.make_setup(exercise=load_exercise(exercise))), []
    for seq, (pixels, metres) in enumerate(zip(points, world, strict=True)):
        sample = PoseSample(
            **factories.HEADER,
            seq=seq,
            t=round(seq / 30, 4),
            tracking="ok",
            person=1,
            dropped=seq // 100,
            width=camera.width,
            height=camera.height,
            points=(pixels + noise.normal(0, 0.3, pixels.shape)).round(1).tolist(),
            world=metres.round(3).tolist(),
            visibility=[1.0] * 33,
            timing=Timing(stages_ms=STAGES_MS),
        )
        messages += judge(sample)
    return SimulatedRecording(exercise, messages, scene.truth.repetitions)


def generate_events(recording, session, patient, started, shift_s=0):
    """A pulse for each good repetition."""
    for verdict in recording.filter_messages(Verdict):
        times = {name: getattr(verdict, name) + shift_s for name in ("start", "end", "decided")}
        shifted_verdict = verdict.model_copy(update=times | {"session": session})
        outcome = {"capture_to_relay_ms": TO_RELAY_MS}
        if not shifted_verdict.success:
            outcome = {"outcome": "withheld", "refusal": "not_a_success"}
        identifiers = {"id": shifted_verdict.repetition, "session": session, "patient": patient}
        timing = Timing(stages_ms=STAGES_MS)
        yield factories.make_event(
            0,
            **identifiers,
            **outcome,
            at=started + shifted_verdict.end,
            verdict=shifted_verdict,
            timing=timing,
        )


def store_session(
    record, recording, session, patient="P1", days_ago=1, stored_s=None, level=None, **fields
):
    """An ended session. `stored_s` keeps only its first seconds of samples."""
    started = time.time() - days_ago * DAY_S
    exercise = load_exercise(recording.exercise, level)
    setup_fields = {"station": "past", "session": session, "started": started, "exercise": exercise}
    setup_fields["source"] = Source(kind="camera", location="0")
    setup = factories.make_setup(patient=patient, **setup_fields | fields)
    events = list(generate_events(recording, session, patient, started))
    messages = [
        m
        for m in recording.filter_messages(PoseSample | Progress)
        if stored_s is None or m.t < stored_s
    ]
    messages = [message.model_copy(update={"session": session}) for message in messages]
    seconds = [list(run) for _, run in groupby(messages, key=lambda message: int(message.t))]
    chunks = [pack_samples([m for m in second if isinstance(m, PoseSample)]) for second in seconds]
    idle = setup.model_copy(update={"source": None, "epoch": 2})
    record.add_entries(
        factories.serialize_entries(setup, *events, idle), chunks, list(map(pack_series, seconds))
    )
    record.cache_summaries()
    return events


def label_from_ground_truth(record, recording, events, rater="ann"):
    """Label each detected repetition with the simulator's ground truth."""
    for event in events:
        verdict = event.verdict
        true_repetition = max(
            recording.truth, key=lambda r: min(r.end, verdict.end) - max(r.start, verdict.start)
        )
        span = verdict.model_dump(include={"start", "end", "side"})
        judgement = Judgement(repetition=event.id, success=true_repetition.success, **span)
        put_label(record, event.session, rater, judgement)


def store_hour_long_session(record, session, patient):
    """Store one recording in a loop, with samples only at each end. Return the repetition count."""
    recording = simulate_recording()
    count = len(store_session(record, recording, session, patient))
    for shift_s in range(30, 3600 - 30, 20):
        events = list(generate_events(recording, session, patient, 0, shift_s))
        count += len(record.add_entries(factories.serialize_entries(*events)))
    final_samples = [
        factories.make_sample(seq, session=session) for seq in range(3590 * 30, 3600 * 30)
    ]
    record.add_entries(chunks=[pack_samples(final_samples)])
    return count
