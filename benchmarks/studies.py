"""The studies on public data, on shuffled labels, and for speed: `python -m benchmarks.studies`."""

import time

import numpy as np

from harness.needs import DATA
from stimloop.studies.cohort import StudyOptions, join_by_person
from stimloop.studies.correlation import correlate_with_scales
from stimloop.studies.groups import compare_groups
from stimloop_core.tables import Table, read_table


def generate_noise_table() -> Table:
    """Return 120 people by 75 random measures, in unrelated groups of 32 and 88."""
    rng = np.random.default_rng(0)
    return Table.from_records(
        {"subject": f"p{i}", "group": "ab"[i < 32], "age": rng.integers(50, 80)}
        | {f"m{j}": value for j, value in enumerate(rng.normal(size=75))}
        for i in range(120)
    )


def main() -> None:
    two_groups = StudyOptions(where={"group": ["control", "park"]})
    runs = [
        ("120 x 75 of noise", generate_noise_table(), None),
        ("gaitpdb", read_table(DATA / "gait_gaitpdb/features.csv"), None),
        ("gaitndd, two groups", read_table(DATA / "gait_gaitndd/features.csv"), two_groups),
    ]
    print(f"{'':20}  forest    best  nested     age majority  nested AUC  CPU s")
    for name, table, options in runs:
        start = time.process_time()
        evaluation = compare_groups(table, "group", options).prediction
        forest = next(model for model in evaluation.models if model.name == "random forest")
        results = (
            forest,
            evaluation.models[0],
            evaluation.nested,
            evaluation.age_alone,
            evaluation.majority,
        )
        accuracies = "".join(f"{result.accuracy:8.3f}" for result in results if result)
        cpu_time_s = time.process_time() - start
        print(
            f"{name:20}{accuracies}{evaluation.nested.five_fold.auc:13.3f}{cpu_time_s:7.0f}",
            flush=True,
        )
    trials, people = (read_table(DATA / f"reach_stroke/{name}.csv") for name in ("trials", "index"))
    right_arm = StudyOptions(measures=["move_time"], where={"side": ["right"]})
    for c in correlate_with_scales(
        join_by_person(trials, people), ["fma*", "arat*"], right_arm
    ).correlations:
        print(f"reach_stroke: move_time with {c.scale}: rho {c.rho:.2f}, n {c.n}, p {c.p:.2f}")


if __name__ == "__main__":
    main()
