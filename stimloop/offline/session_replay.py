"""Replays a stored session through the loop's stages, with the same judge or another."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from stimloop.offline.analysis import judging
from stimloop.summary import serialize_verdict
from stimloop_classifier.custom_classifier import load_classifier
from stimloop_clinic.context import open_clinic
from stimloop_clinic.storage.record import Record
from stimloop_core.errors import StimloopError
from stimloop_core.exercises.exercise import load_exercise
from stimloop_core.models.registry import find_model
from stimloop_core.settings import load_settings
from stimloop_core.state.models import read_model
from stimloop_core.wire.messages import Sample, Verdict

FilePath = str | os.PathLike[str]


class VerdictPair(NamedTuple):
    """The stored and the replayed verdict of one movement. None where that judge detected none."""

    stored: Verdict | None
    replayed: Verdict | None


@dataclass
class Replay:
    session: str
    stored: list[Verdict]
    repetitions: list[Verdict] = field(default_factory=list)
    frames: int = 0
    notes: list[str] = field(default_factory=list)
    """Reasons why the verdicts may differ even with the same judge."""

    @property
    def identical(self) -> bool:
        """Whether the verdicts are equal in every field except `timing`."""
        stored_fields, replayed_fields = (
            [verdict.model_dump(exclude={"timing"}) for verdict in verdicts]
            for verdicts in (self.stored, self.repetitions)
        )
        return stored_fields == replayed_fields

    @property
    def pairs(self) -> list[VerdictPair]:
        return list(_pair_verdicts(self.stored, self.repetitions))

    @property
    def changed(self) -> list[VerdictPair]:
        return [
            VerdictPair(stored, replayed)
            for stored, replayed in self.pairs
            if not (
                stored
                and replayed
                and (stored.judged, stored.success) == (replayed.judged, replayed.success)
            )
        ]

    def summary(self) -> str:
        before, after = (
            f"{sum(verdict.success for verdict in verdicts)} good of {len(verdicts)}"
            for verdicts in (self.stored, self.repetitions)
        )
        if self.identical:
            return f"Session {self.session}: exactly the stored verdicts, {before}."
        return f"Session {self.session}: was {before}, now {after}; {len(self.changed)} changed."

    def as_json(self) -> dict[str, Any]:
        return {
            "session": self.session,
            "frames": self.frames,
            "identical": self.identical,
            "repetitions": [serialize_verdict(verdict) for verdict in self.repetitions],
            "stored": [serialize_verdict(verdict) for verdict in self.stored],
            "changed": [
                {
                    "stored": stored and serialize_verdict(stored),
                    "replayed": replayed and serialize_verdict(replayed),
                }
                for stored, replayed in self.changed
            ],
            "notes": self.notes,
        }


def replay(
    session: str | None = None,
    *,
    model: FilePath | None = None,
    rubric: bool = False,
    classifier: FilePath | None = None,
    exercise: str | None = None,
    level: str | None = None,
    redis: str | None = None,
) -> Replay:
    """Judge a session's stored samples again. The defaults are the latest session and its judge.

    Nothing is published or stored, so no pulse can follow.
    """
    if sum(map(bool, (model, rubric, classifier))) > 1:
        raise StimloopError("Choose one judge: a model, the rubric or a classifier.")
    custom_classifier = load_classifier(Path(classifier)) if classifier else None
    with open_clinic(load_settings(redis=redis)) as clinic:
        record, store = clinic.record, clinic.store
        session_id = _resolve_session_id(record, session)
        result = Replay(
            session_id,
            [event.verdict for event in record.list_stimulations(session_id) if event.verdict],
        )
        history = record.get_setup_history(session_id)
        setups = {setup.epoch: setup for setup in history.setups}
        sensor = history.initial.exercise.sensor
        if (
            model or classifier
        ) and not history.initial.exercise.kind.sensor_type.accepts_custom_judge:
            raise StimloopError("An EMG session is replayed only with its own calibration.")
        recorded: Iterator[Sample] = (
            record.sensor_samples(session_id) if sensor else record.iter_samples(session_id)
        )
        lost_count = 0
        for epoch, samples in groupby(recorded, key=lambda sample: sample.epoch):
            if (setup := setups.get(epoch)) is None:
                continue
            if exercise or level:
                replacement = load_exercise(exercise or setup.exercise.name, level)
                if replacement.kind is setup.exercise.kind and replacement.kind.is_game:
                    replacement.repetition = (
                        setup.exercise.repetition
                    )  # Keep the throws that the patient saw.
                if replacement.sensor != sensor:
                    raise StimloopError(
                        f"{replacement.name} needs another kind of camera or sensor."
                    )
                setup = setup.model_copy(update={"exercise": replacement})
            judge_model = find_model(model, setup.exercise) if model else None
            if not (model or rubric or classifier):
                judge_model = read_model(store, setup)
            judge, last_seq = judging(setup, judge_model, custom_classifier), None
            for sample in samples:
                result.frames += 1
                lost_count += 0 if last_seq is None else max(0, sample.seq - last_seq - 1)
                last_seq = sample.seq
                result.repetitions += (m for m in judge(sample) if isinstance(m, Verdict))
        if not result.frames:
            raise StimloopError(f"The record holds no samples of the session {session_id}.")
        result.notes = list(
            _list_difference_causes(
                record, result, lost_count, has_classifier=bool(custom_classifier)
            )
        )
    return result


def _resolve_session_id(record: Record, session: str | None) -> str:
    session_row = (
        record.get_session(session) if session else next(iter(record.list_sessions(1)), None)
    )
    if session_row is None:
        suffix = f" {session}. See `stimloop session list`" if session else " yet"
        raise StimloopError(f"The record has no session{suffix}.")
    return session_row.id


def _list_difference_causes(
    record: Record, result: Replay, lost_count: int, has_classifier: bool
) -> Iterator[str]:
    from stimloop_core.station.session import get_software_version

    if result.identical:
        return
    if lost_count:
        yield (
            f"The record lacks {lost_count} of this session's samples, which can change a verdict."
        )
    if (
        recorded_version := record.get_setup_history(result.session).initial.software
    ) != get_software_version():
        yield (
            f"It was recorded by stimloop {recorded_version}, and this is {get_software_version()}."
        )
    classifier_names = sorted(
        {verdict.classifier for verdict in result.stored if verdict.classifier}
    )
    if classifier_names and not has_classifier:
        yield f"It was judged by {', '.join(classifier_names)}. Name that file with --classifier."


def _pair_verdicts(stored: list[Verdict], replayed: list[Verdict]) -> Iterator[VerdictPair]:
    """Pair verdicts that overlap by more than half of the shorter one's duration."""
    stored_stack, replayed_stack = stored[::-1], replayed[::-1]
    while stored_stack and replayed_stack:
        a, b = stored_stack[-1], replayed_stack[-1]
        overlap_s = min(a.end, b.end) - max(a.start, b.start)
        if a.start == b.start or 2 * overlap_s > min(a.end - a.start, b.end - b.start):
            yield VerdictPair(stored_stack.pop(), replayed_stack.pop())
        else:
            yield (
                VerdictPair(stored_stack.pop(), None)
                if a.end < b.end
                else VerdictPair(None, replayed_stack.pop())
            )
    yield from (VerdictPair(verdict, None) for verdict in reversed(stored_stack))
    yield from (VerdictPair(None, verdict) for verdict in reversed(replayed_stack))
