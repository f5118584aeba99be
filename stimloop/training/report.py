"""Formats a training or evaluation result as an HTML report and as terminal lines."""

from collections.abc import Mapping, Sequence
from typing import Any

import plotly.graph_objects as go

from stimloop.reports.html_report import COLOURS, Report, escape_plotly_text
from stimloop.training.corpus import FOLD_COUNT, Label, LabelledRecording
from stimloop.training.experiments import Experiment
from stimloop.training.keypoint_importance import (
    KEYPOINT_POSITIONS,
    SKELETON_CHAINS,
    sum_importance_by_keypoint,
)
from stimloop.training.metrics import (
    FALSE_PULSE_COST,
    Detection,
    is_pulse_correct,
    match_definite_labels,
)

JUDGE_TITLES = {
    "model": "Trained model",
    "rubric": "Rubric",
    "always_good": "Always good",
    "unchecked": "Model without the rubric's vetoes",
    "annotated": "Model on the labels' own spans",
    "peak_picking": "Heel peak-picking",
}
METRIC_DESCRIPTIONS = {
    "precision": ("Precision", "repetitions found that were labelled ones"),
    "recall": ("Recall", "labelled repetitions that were found"),
    "ssr": ("SSR", "good repetitions that were found and judged good"),
    "false_pulse_rate": ("False-pulse rate", "poor repetitions that were judged good"),
    "pulse_precision": ("Pulses deserved", "successes that were good repetitions"),
}
MAX_TIMELINES = 30
_HATCHED = {"shape": "/", "fillmode": "overlay", "fgcolor": "white", "solidity": 0.15}
_COLOURS = {"Good": COLOURS[2], "Poor": COLOURS[1], "Unsure": COLOURS[6]}


def format_summary_lines(document: Mapping[str, Any]) -> list[str]:
    lines = []
    for name, metrics in document["judges"].items():
        rates = [
            f"{METRIC_DESCRIPTIONS[key][0]} {_format_percentage(metrics[key])}"
            for key in ("ssr", "false_pulse_rate")
        ]
        lines.append(f"{JUDGE_TITLES[name]}: {', '.join(rates)}.")
    return [*lines, *(f"Note: {warning}" for warning in document["warnings"]), document["advice"]]


def build_report(experiment: Experiment, document: Mapping[str, Any]) -> Report:
    data, judges = document["data"], document["judges"]
    report = Report(
        f"{'Training' if experiment.choice else 'Evaluation'}: {experiment.setup.exercise.title}",
        f"{data['good']} good and {data['poor']} poor repetitions by {data['people']} people, in "
        f"{data['minutes']} minutes. {experiment.corpus.source}.",
    )
    judge = "model" if experiment.model else "rubric"
    keys = ("precision", "recall", "ssr", "false_pulse_rate")
    report.add_section(JUDGE_TITLES[judge])
    report.add_headline(
        {METRIC_DESCRIPTIONS[key][0]: _format_percentage(judges[judge][key], False) for key in keys}
    )
    report.add_text(document["advice"])
    for warning in document["warnings"]:
        report.add_warning(warning)
    report.add_section("Each judge")
    rows: list[list[object]] = [
        [title, *(_format_percentage(metrics[key]) for metrics in judges.values())]
        for key, (title, _) in METRIC_DESCRIPTIONS.items()
    ]
    rows.append(
        ["Decision delay", *(_format_delay(metrics["delay_s"]) for metrics in judges.values())]
    )
    rows.append(["Missed pulses", *(metrics["missed"] for metrics in judges.values())])
    rows.append(["False pulses", *(metrics["false_pulses"] for metrics in judges.values())])
    report.add_table(["", *map(JUDGE_TITLES.__getitem__, judges)], rows, "With 95% intervals.")
    _add_timelines(report, experiment.timelines, judge)
    if experiment.ranking:
        report.add_section("What the model looks at")
        caption = "The rise in log loss on validation people when a feature is shuffled."
        report.add_figure(_plot_ranking(experiment.ranking), caption)
        report.add_figure(
            _plot_heat_map(experiment.ranking),
            "Each feature's importance, shared among its points.",
        )
    _add_method_section(report, experiment)
    return report


def _add_method_section(report: Report, experiment: Experiment) -> None:
    report.add_section("Method")
    if experiment.choice and experiment.model:
        overruled_labels = [
            experiment.setup.exercise.criteria[name].label for name in experiment.model.overrules
        ]
        report.add_text(
            f"People were split into {FOLD_COUNT} folds, and each fold was judged by a model "
            "trained, tuned and calibrated on the others. The model that is kept was then made "
            f"from everyone, by the recipe {experiment.model.recipe}: {experiment.choice}. It "
            f"passes a repetition above a probability of {experiment.model.threshold:.2f}. Of the "
            f"rubric's criteria it may overrule: {'; '.join(overruled_labels) or 'none'}."
        )
    report.add_list(
        [
            *(
                f"{title}: the share of {meaning}."
                for title, meaning in METRIC_DESCRIPTIONS.values()
            ),
            "Decision delay: the median time from a good repetition's labelled end to its verdict.",
            "False pulses also count successes with the wrong leg, or with no repetition. Where "
            f"judges are compared, one weighs as much as {FALSE_PULSE_COST} missed.",
            "Always good: every repetition that the rubric's detector finds earns a pulse.",
            "Repetitions are matched to labels by greatest overlap. Each interval spans both "
            "Wilson's and a bootstrap of people.",
        ]
    )
    report.add_text(
        "These figures measure agreement with the labels. They are no clinical validation."
    )


def _format_percentage(estimate: Mapping[str, float] | None, interval: bool = True) -> str:
    if estimate is None:
        return "–"
    interval_text = f" ({100 * estimate['low']:.1f} to {100 * estimate['high']:.1f})"
    return f"{estimate['value']:.1%}{interval_text * interval}"


def _format_delay(estimate: Mapping[str, float] | None) -> str:
    if estimate is None:
        return "–"
    value, low, high = (round(1000 * estimate[key]) for key in ("value", "low", "high"))
    return f"{value} ms ({low} to {high})"


def _list_errors(
    recording: LabelledRecording, detections: Sequence[Detection]
) -> list[tuple[float, str]]:
    errors = []
    for detection, label in match_definite_labels(detections, recording.labels):
        if detection and detection.success and not is_pulse_correct(detection.side, label):
            errors.append((detection.end, "False pulse"))
        elif label and label.good and not (detection and detection.success):
            errors.append((label.end, "Missed pulse"))
    return errors


def _add_timelines(
    report: Report,
    timelines: Sequence[tuple[LabelledRecording, Mapping[str, list[Detection]]]],
    judge: str,
) -> None:
    report.add_section("Labels against verdicts")
    sorted_timelines = sorted(
        timelines, key=lambda t: (-len(_list_errors(t[0], t[1][judge])), t[0].name)
    )
    visible_timelines = [
        (recording, detections[judge]) for recording, detections in sorted_timelines[:MAX_TIMELINES]
    ]
    bars: dict[str, list[tuple[float, Label | Detection]]] = {category: [] for category in _COLOURS}
    errors = []
    for row, (recording, detections) in enumerate(visible_timelines):
        for label in recording.labels:
            category = "Unsure" if label.good is None else "Good" if label.good else "Poor"
            bars[category].append((row - 0.17, label))
        for detection in detections:
            bars["Good" if detection.success else "Poor"].append((row + 0.17, detection))
        errors += [(t, row, category) for t, category in _list_errors(recording, detections)]
    figure = go.Figure()
    for category, spans in bars.items():
        figure.add_bar(
            name=category,
            orientation="h",
            y=[row for row, _ in spans],
            base=[span.start for _, span in spans],
            x=[span.end - span.start for _, span in spans],
            width=0.28,
            marker={
                "color": _COLOURS[category],
                "pattern": _HATCHED if category == "Poor" else None,
            },
            hovertemplate="%{base:.1f} to %{x:.1f} s",
        )
    for category, symbol in (("False pulse", "x"), ("Missed pulse", "circle-open")):
        times, rows = ([error[n] for error in errors if error[2] == category] for n in (0, 1))
        marker = {"symbol": symbol, "size": 12, "color": "black"}
        figure.add_scatter(name=category, x=times, y=rows, mode="markers", marker=marker)
    figure.update_layout(barmode="overlay", height=120 + 38 * len(visible_timelines))
    figure.update_xaxes(title="Seconds")
    figure.update_yaxes(
        tickvals=list(range(len(visible_timelines))),
        ticktext=[
            f"{escape_plotly_text(recording.name[-40:])} " for recording, _ in visible_timelines
        ],
        range=(len(visible_timelines) - 0.5, -0.5),
        zeroline=False,
    )
    report.add_figure(
        figure,
        "For each recording, the labels are above and the verdicts below. Those with most errors "
        f"come first; {len(visible_timelines)} of {len(timelines)} are shown.",
    )


def _plot_ranking(ranking: Mapping[str, float]) -> go.Figure:
    names = [
        escape_plotly_text(name.replace("_", " ").replace(":", ", ")) + " " for name in ranking
    ]
    figure = go.Figure(go.Bar(x=list(ranking.values()), y=names, orientation="h"))
    figure.update_yaxes(autorange="reversed").update_xaxes(title="Permutation importance")
    return figure.update_layout(height=110 + 24 * len(ranking))


def _plot_heat_map(ranking: Mapping[str, float]) -> go.Figure:
    importances = sum_importance_by_keypoint(ranking)
    figure = go.Figure()
    for chain in SKELETON_CHAINS:
        x, y = zip(*map(KEYPOINT_POSITIONS.__getitem__, chain), strict=True)
        figure.add_scatter(x=x, y=y, mode="lines", line={"color": "#c8ced6"}, hoverinfo="skip")
    x, y = zip(*KEYPOINT_POSITIONS.values(), strict=True)
    max_importance = max(importances.values(), default=0) or 1
    figure.add_scatter(
        x=x,
        y=y,
        mode="markers",
        text=[point.replace("_", " ") for point in KEYPOINT_POSITIONS],
        hovertemplate="%{text}: %{marker.color:.3f}<extra></extra>",
        marker={
            "color": [importances[point] for point in KEYPOINT_POSITIONS],
            "size": [7 + 15 * importances[point] / max_importance for point in KEYPOINT_POSITIONS],
            "colorscale": "OrRd",
            "cmin": 0,
            "line": {"color": COLOURS[6], "width": 1},
            "colorbar": {"title": "Importance"},
        },
    )
    figure.update_xaxes(visible=False).update_yaxes(visible=False, scaleanchor="x")
    return figure.update_layout(showlegend=False, height=480)
