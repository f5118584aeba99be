"""Trains the body network, replaces its weights, and prints its errors on held-out motion.

    python -m stimloop.body_training DATA_DIRECTORY [--out FILE] [--rounds N]

It takes about 30 minutes of one core.

It needs the `body-training` extra, except with `--rounds 0`, which only measures the errors. New
weights change the measures that trained judges read, so they need a new minor version.

No real video is used. A tenth of the sequences come from 160 that were rendered and tracked by the
pose network, and `pose_bias` adds that network's bias to most of the rest. The motions are
simulated, or from ACCAD (Open Motion Project, The Ohio State University; CC BY 3.0),
mocap.cs.cmu.edu (created with funding from NSF EIA-0196217) and UI-PRMD (Vakanski, Jun, Paul and
Baker, Data 3(1):2, 2018; ODC PDDL 1.0).
"""

import argparse
from itertools import count, islice
from pathlib import Path

import numpy as np

from stimloop.body_training.corpus import Corpus
from stimloop.body_training.evaluation import measure_errors
from stimloop.body_training.fitting import fit_network
from stimloop.body_training.sequences import View, render_view
from stimloop_capture.engines import open_engine
from stimloop_core.files import replace_atomically
from stimloop_features.body_state.network import WEIGHTS_PATH, load_weights

_TRAINING_VIEW_COUNT, _TEST_VIEW_COUNT = 160, 30


def _render_views(corpus: Corpus, view_count: int) -> list[View]:
    engine = open_engine()
    views = (render_view(corpus, np.random.default_rng(seed), engine) for seed in count())
    return list(islice(filter(None, views), view_count))


def _train_network(data_directory: Path, round_count: int, output_path: Path) -> None:
    corpus = Corpus(data_directory, held_out=False)
    rounds = fit_network(corpus, _render_views(corpus, _TRAINING_VIEW_COUNT), round_count)
    for number, (loss, weights) in enumerate(rounds, start=1):
        arrays = {name: array.astype(np.float16) for name, array in weights.items()}
        with replace_atomically(output_path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)  # Compression slows each start.
        print(f"Round {number} of {round_count}: loss {loss:.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the body network.")
    parser.add_argument("data_directory", type=Path, help="holds mocap_*/ and uiprmd/")
    parser.add_argument("--out", type=Path, default=WEIGHTS_PATH)
    parser.add_argument("--rounds", type=int, default=48, help="0 only measures the errors")
    arguments = parser.parse_args()
    if arguments.rounds > 0:
        _train_network(arguments.data_directory, arguments.rounds, arguments.out)
    views = _render_views(Corpus(arguments.data_directory, held_out=True), _TEST_VIEW_COUNT)
    for name, (error, expected) in measure_errors(load_weights(arguments.out), views).items():
        print(f"{name}: mean error {error:.3f}, expected {expected:.3f}")


if __name__ == "__main__":
    main()
