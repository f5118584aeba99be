"""`stimloop emg`."""

from enum import StrEnum
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from stimloop.cli import options
from stimloop.cli.output import print_json, print_line
from stimloop_core.errors import StimloopError, validate_user_input

if TYPE_CHECKING:
    from stimloop_capture.sensors.emg import EmgFile
    from stimloop_core.models.emg import EmgModel

app = typer.Typer(help="Decode hand gestures from EMG.", no_args_is_help=True)


class Decoder(StrEnum):
    covariance = "covariance"
    hmm = "hmm"
    bayes = "bayes"


File = Annotated[Path, Argument(help="A CSV or .csv.gz file with a column for each channel.")]
ModelFile = Annotated[Path, Option("--model", metavar="FILE", help="From `stimloop emg train`.")]
Ignore = Annotated[
    list[str] | None, Option(metavar="LABEL", help="A label that is no gesture. May be repeated.")
]
Rate = Annotated[
    float | None, Option(metavar="HZ", help="Samples a second. Overrules any time column.")
]
TimeUnit = Annotated[str | None, Option(metavar="s|ms|us|ns", help="The time column's unit.")]
Channels = Annotated[str | None, Option(metavar="A,B,…", help="The columns that hold EMG.")]
Label = Annotated[str | None, Option(metavar="COLUMN", help="The column that names the gesture.")]
Mains = Annotated[int | None, Option(metavar="50|60", help="Notch out mains hum.")]
Confidence = Annotated[
    float | None, Option(metavar="0..1", help="Reject a window under this; 0.7 by default.")
]


@app.command()
def train(
    files: Annotated[list[Path], Argument(help="One person's labelled recordings.")],
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the model.")],
    ignore: Ignore = None,
    decoder: Annotated[
        Decoder, Option(help="`bayes` is naive Bayes, and `hmm` an HMM over it.")
    ] = Decoder.covariance,
    rate: Rate = None,
    time_unit: TimeUnit = None,
    channels: Channels = None,
    label: Label = None,
    mains: Mains = None,
    as_json: options.AsJson = False,
) -> None:
    """Learn one person's gestures."""
    from stimloop.emg import training
    from stimloop.emg.files import read_labelled_windows
    from stimloop_core.models.emg import Montage

    emg_files = [_open_emg_file(file, rate, time_unit, channels, label) for file in files]
    _require_distinct_output(files, out)
    first = emg_files[0]
    montage = validate_user_input(
        Montage, channels=first.channels, rate_hz=first.rate_hz, mains_hz=mains
    )
    examples = [
        read_labelled_windows(file, montage).exclude_labels(ignore or ()) for file in emg_files
    ]
    model = training.train_model(examples, decoder.value)
    model.save(out)
    if as_json:
        print_json({"model": str(out)} | model.model_dump(exclude={"means", "whitening"}))
        return
    print_line(f"Channels {', '.join(montage.channels)}, at {montage.rate_hz:g} Hz.")
    for gesture in model.gestures:
        print_line(
            f"  {gesture}: {sum(data.windows.get(gesture, 0) for data in model.data)} windows"
        )
    accuracy = model.figures["held_back_accuracy"]
    print_line(
        f"Trained on the first half of each gesture, it gets {accuracy:.1%} of the second right."
    )
    print_line(f"Wrote {out}. Test it on another recording with `stimloop emg evaluate`.")


@app.command()
def calibrate(
    session: Annotated[str, Argument(help="A session with EMG in the record.")],
    prompt: Annotated[
        list[str], Option(metavar="START:END:GESTURE", help="When each was held. Repeat it.")
    ],
    out: Annotated[Path | None, Option(metavar="FILE", help="Where to write the model.")] = None,
    mains: Mains = None,
    as_json: Annotated[bool, Option("--json", help="Print the model.")] = False,
) -> None:
    """Learn the gestures that were held during a session, as the live page does."""
    from stimloop.emg import record_source, training
    from stimloop_clinic.storage.record import Record
    from stimloop_core.settings import load_settings

    if not (out or as_json):
        raise StimloopError("Say where to write the model, with --out.")
    prompts = [*map(record_source.parse_prompt, prompt)]
    with Record(load_settings().data_file("record.sqlite")) as record:
        model = training.train_model(
            [record_source.read_calibration_windows(record, session, prompts, mains)]
        )
    if out:
        model.save(out)
    if as_json:
        print_json(model.model_dump(mode="json"))
    else:
        print_line(f"Wrote {out}, with the gestures {', '.join(model.gestures)}.")


@app.command()
def decode(
    file: File,
    model: ModelFile,
    confidence: Confidence = None,
    rate: Rate = None,
    time_unit: TimeUnit = None,
    channels: Channels = None,
    as_json: options.AsJson = False,
) -> None:
    """Name the gesture in each window of a recording."""
    from stimloop.emg import files
    from stimloop.emg.evaluation import get_rejection_advice
    from stimloop_core.models.emg import EmgModel

    emg_model = EmgModel.load(model)
    emg_file = _open_emg_file(file, rate, time_unit, channels, None, emg_model)
    decisions = list(files.decode_file(emg_file, emg_model, _resolve_min_confidence(confidence)))
    if as_json:
        print_json({"gestures": emg_model.gestures, "windows": [d._asdict() for d in decisions]})
    else:
        for name, group in groupby(decisions, key=lambda d: d.gesture or f"({d.rejected})"):
            run = list(group)
            print_line(f"{run[0].t:8.2f} to {run[-1].t:8.2f} s  {name}")
    for advice in get_rejection_advice(decisions):
        print_line(advice, to_stderr=True)


@app.command()
def evaluate(
    file: File,
    model: ModelFile,
    ignore: Ignore = None,
    confidence: Confidence = None,
    rate: Rate = None,
    time_unit: TimeUnit = None,
    channels: Channels = None,
    label: Label = None,
    report: Annotated[Path | None, Option(metavar="OUT.html", help="Write a report.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Score a model on a labelled recording. A rejected window counts as an error."""
    from stimloop.emg import evaluation
    from stimloop.emg.files import read_labelled_windows
    from stimloop_core.models.emg import EmgModel

    emg_model = EmgModel.load(model)
    emg_file = _open_emg_file(file, rate, time_unit, channels, label, emg_model)
    examples = read_labelled_windows(emg_file, emg_model.montage).exclude_labels(ignore or ())
    result = evaluation.evaluate_model(emg_model, examples, _resolve_min_confidence(confidence))
    if report:
        from stimloop.emg.report import write_report

        _require_distinct_output([file, model], report)
        write_report(result, report)
    if as_json:
        print_json(result.as_json())
        return
    for gesture, row in result.confusion.items():
        print_line(f"  {gesture}: {row[gesture] / row.total():.1%} of {row.total()} windows")
    print_line(
        f"Of {result.window_count} windows, {result.accuracy:.1%} are right, "
        f"{result.misclassification_rate:.1%} wrong and {result.rejection_rate:.1%} rejected."
    )
    for warning in result.collect_warnings():
        print_line(warning, to_stderr=True)


def _open_emg_file(
    file: Path,
    rate_hz: float | None,
    time_unit: str | None,
    channels: str | None,
    label: str | None,
    model: "EmgModel | None" = None,
) -> "EmgFile":
    from stimloop_capture.sensors.emg import EmgFile

    names = [name.strip() for name in channels.split(",")] if channels else None
    montage = model.montage if model else None
    emg_file = EmgFile(
        file, rate_hz=rate_hz, time_unit=time_unit, channels=names, label=label, expected=montage
    )
    for note in emg_file.notes:
        print_line(f"{file.name}: {note}", to_stderr=True)
    return emg_file


def _resolve_min_confidence(confidence: float | None) -> float:
    from stimloop_classifier.emg.decoder import DEFAULT_MIN_CONFIDENCE

    return DEFAULT_MIN_CONFIDENCE if confidence is None else confidence


def _require_distinct_output(inputs: list[Path], out: Path) -> None:
    if out.exists() and any(out.samefile(path) for path in inputs):
        raise StimloopError(f"Writing {out} would destroy an input. Choose another name.")
