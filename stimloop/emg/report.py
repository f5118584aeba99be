"""Writes an EMG evaluation as an HTML report."""

from itertools import groupby
from pathlib import Path

import plotly.graph_objects as go

from stimloop.emg.evaluation import Evaluation
from stimloop.reports.html_report import COLOURS, Report, escape_plotly_text

_REJECTED = "(rejected)"


def write_report(evaluation: Evaluation, path: Path) -> None:
    model = evaluation.model
    report = Report("EMG gesture decoding", evaluation.examples.name)
    report.add_headline(
        {
            "Right": f"{evaluation.accuracy:.1%}",
            "Wrong gesture": f"{evaluation.misclassification_rate:.1%}",
            "Rejected": f"{evaluation.rejection_rate:.1%}",
            "Windows scored": evaluation.window_count,
        }
    )
    report.add_text(
        "Each window that lies wholly inside one label is scored. A rejected window is not "
        "counted as right."
    )
    for warning in evaluation.collect_warnings():
        report.add_warning(warning)
    report.add_section("Each gesture")
    report.add_table(
        ["Held", *model.gestures, _REJECTED, "Right"],
        [
            [
                gesture,
                *(row[name] for name in [*model.gestures, None]),
                f"{row[gesture] / row.total():.1%}",
            ]
            for gesture, row in evaluation.confusion.items()
        ],
        "Windows of each held gesture, by what they were decoded as.",
    )
    report.add_section("Over time")
    report.add_figure(
        _plot_timeline(evaluation), "Wide bars are the labels; the line is the decoder."
    )
    report.add_section("Model")
    report.add_list(
        [
            f"Decoder: {model.decoding}",
            f"Channels: {', '.join(model.montage.channels)}, at {model.montage.rate_hz:g} Hz",
            *(f"Trained on {d.name}: {sum(d.windows.values())} windows" for d in model.data),
        ]
    )
    report.write(path)


def _plot_timeline(evaluation: Evaluation) -> go.Figure:
    times = [decision.t for decision in evaluation.decisions]
    decoded = [decision.gesture or _REJECTED for decision in evaluation.decisions]
    figure = go.Figure()
    for name, series, line in (
        ("Held", evaluation.true_gestures, {"width": 14, "color": COLOURS[3]}),
        ("Decoded", decoded, {"width": 1.5, "color": COLOURS[0]}),
    ):
        x: list[float] = []
        y: list[str | None] = []
        for gesture, group in groupby(zip(times, series, strict=True), key=lambda pair: pair[1]):
            run = [t for t, _ in group]
            x += [run[0], run[-1], run[-1]]
            escaped_label = gesture and escape_plotly_text(gesture)
            y += [escaped_label, escaped_label, escaped_label if series is decoded else None]
        figure.add_scatter(x=x, y=y, name=name, mode="lines", line=line)
    order = [_REJECTED, *map(escape_plotly_text, evaluation.model.gestures)]
    figure.update_yaxes(type="category", categoryarray=order, title="Gesture")
    return figure.update_xaxes(title="Time (s)")
