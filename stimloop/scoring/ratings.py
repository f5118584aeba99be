"""Reads therapists' scores from the record, with each repetition's verdict."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from stimloop_clinic.labels.store import list_labelled_sessions, list_labels
from stimloop_clinic.storage.record import Record
from stimloop_core.patient_code import PatientCode
from stimloop_core.wire.messages import Verdict


@dataclass(frozen=True)
class RatedRepetition:
    person: str
    verdict: Verdict
    ratings: Mapping[str, Mapping[str, int]]
    """Each rater's scores, by component."""

    def get_component_scores(self, component: str) -> dict[str, int]:
        """Return each rater's score for `component`."""
        return {
            rater: scores[component]
            for rater, scores in self.ratings.items()
            if component in scores
        }


def read_stored_ratings(
    record: Record, exercise: str, level: str | None = None
) -> Iterator[RatedRepetition]:
    """Yield the rated repetitions. Missed and unjudged ones have no measures and are skipped."""
    for session_id in list_labelled_sessions(record, exercise):
        if not (session := record.get_session(session_id)):
            continue
        history = record.get_setup_history(session_id)
        ratings: dict[str, dict[str, Mapping[str, int]]] = defaultdict(dict)
        for label in list_labels(record, session_id):
            if label.scores and label.success is not None:
                ratings[label.repetition][label.rater] = label.scores
        for event in record.list_stimulations(session_id):
            if level and history.get_setup(event.epoch).exercise.level != level:
                continue
            if event.id in ratings and event.verdict and event.verdict.scores:
                yield RatedRepetition(
                    PatientCode(session.patient), event.verdict, ratings[event.id]
                )
