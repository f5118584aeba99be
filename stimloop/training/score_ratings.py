"""Pairs the labels' 0 to 3 scores with verdicts, as input for training a scoring model."""

from collections.abc import Iterator

from stimloop.offline.analysis import judging
from stimloop.scoring.ratings import RatedRepetition
from stimloop.training.corpus import Corpus
from stimloop.training.metrics import match_intervals
from stimloop_core.station.setup import Setup
from stimloop_core.wire.messages import Verdict


def extract_ratings(corpus: Corpus, setup: Setup) -> Iterator[RatedRepetition]:
    for recording in corpus.recordings:
        if not any(label.scores for label in recording.labels):
            continue
        judge = judging(setup)
        verdicts = [
            message
            for sample in recording.samples()
            for message in judge(sample)
            if isinstance(message, Verdict)
        ]
        for verdict, label in match_intervals(verdicts, recording.labels):
            if verdict and label and verdict.scores and label.scores:
                yield RatedRepetition(recording.person, verdict, {"labels": label.scores})
