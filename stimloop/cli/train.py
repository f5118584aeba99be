"""`stimloop train` and `stimloop evaluate`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from stimloop.cli import options
from stimloop.cli.output import print_json, print_line, show_progress

DirectoryArgument = Annotated[
    Path | None, Argument(help="A folder of recordings with a labels.csv, or that table itself.")
]
Stored = Annotated[bool, Option("--stored", help="Use the record's labelled sessions.")]
Sessions = Annotated[
    list[str] | None, Option(metavar="ID", help="Only this stored session; may be repeated.")
]
Patients = Annotated[
    list[str] | None, Option(metavar="CODE", help="Only this patient's; may be repeated.")
]
Fps = Annotated[float | None, Option(help="The true frame rate, if the files' is wrong or absent.")]
ReportFile = Annotated[Path | None, Option(metavar="OUT.html", help="Write the report here.")]


def train(
    folder: DirectoryArgument = None,
    stored: Stored = False,
    demo: Annotated[bool, Option("--demo", help="Make a simulated cohort and use it.")] = False,
    exercise: options.Exercise = None,
    level: options.Level = None,
    session: Sessions = None,
    patient: Patients = None,
    recipe: Annotated[
        str, Option(metavar="stimloop|paper", help="Our own recipe, or the published method.")
    ] = "stimloop",
    false_pulse_rate: Annotated[
        float, Option(help="The share of poor repetitions that our recipe may pass.")
    ] = 0.02,
    scores: Annotated[
        bool, Option("--scores", help="Study only the labels' scores, and train no judge.")
    ] = False,
    name: Annotated[str | None, Option(help="The model's name in the data folder.")] = None,
    out: Annotated[
        Path | None, Option(metavar="OUT.json", help="Write the model here instead.")
    ] = None,
    report: ReportFile = None,
    mirrored: options.Mirrored = None,
    fps: Fps = None,
    as_json: options.AsJson = False,
) -> None:
    """Train a judge on labelled recordings, and test it on people held out."""
    from stimloop.training import jobs

    source = jobs.DataSource(exercise, mirrored, folder, stored, demo, level, fps, session, patient)
    with _report_progress("Training") as progress:
        output = jobs.run_training(
            source, recipe, false_pulse_rate, name, out, report, progress, scores
        )
    _print_output(*output, as_json)


def evaluate(
    folder: DirectoryArgument = None,
    stored: Stored = False,
    model: options.Model = None,
    exercise: options.Exercise = None,
    level: options.Level = None,
    session: Sessions = None,
    patient: Patients = None,
    report: ReportFile = None,
    mirrored: options.Mirrored = None,
    fps: Fps = None,
    as_json: options.AsJson = False,
) -> None:
    """Measure the rubric, and a model if one is given, against labelled recordings."""
    from stimloop.training import jobs

    source = jobs.DataSource(
        exercise, mirrored, folder, stored, False, level, fps, session, patient
    )
    with _report_progress("Evaluating") as progress:
        output = jobs.run_evaluation(source, model, report, progress)
    _print_output(*output, as_json)


@contextmanager
def _report_progress(label: str) -> Iterator[Callable[[float, str], None]]:
    """Show a bar on a terminal; otherwise write one line per step, which the dashboard reads."""
    if sys.stderr.isatty():
        with show_progress(label) as bar:
            yield lambda fraction, description: bar(fraction, 1)
    else:
        yield lambda fraction, description: print_line(
            f"progress: {fraction:.0%} {description}", to_stderr=True
        )


def _print_output(document: dict[str, Any], lines: list[str], as_json: bool) -> None:
    if as_json:
        print_json(document)
    else:
        for line in lines:
            print_line(line)
