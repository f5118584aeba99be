"""Report sections and figures that several studies share."""

import math
from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from stimloop.reports.html_report import COLOURS, Report, escape_plotly_text
from stimloop.studies.cohort import StudyMetadata

if TYPE_CHECKING:
    from stimloop.studies.metrics import Metrics
    from stimloop.studies.model_evaluation import ModelEvaluation, ModelResult

MAX_PANELS = 6


def format_p_value(p: float) -> str:
    return "–" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def create_report(
    title: str, metadata: StudyMetadata, headline_values: dict[str, object]
) -> Report:
    sizes = f"{metadata.people} people · {len(metadata.measures)} measures"
    report = Report(title, f"{PurePath(metadata.source).name} · {sizes}")
    report.add_headline(headline_values)
    for warning in metadata.warnings:
        report.add_warning(warning)
    return report


def add_metadata_section(report: Report, metadata: StudyMetadata) -> Report:
    report.add_section("How the table was read")
    roles = f"Person: {metadata.person_column or 'none'}. Age: {metadata.age_column or 'none'}."
    report.add_list([roles, f"Measures: {', '.join(metadata.measures)}.", *metadata.notes])
    if metadata.left_out:
        caption = "To choose the measures yourself, name them with --measure."
        report.add_table(["Not a measure", "Why"], metadata.left_out.items(), caption)
    return report


def create_subplots(titles: Sequence[str]) -> tuple[go.Figure, list[dict[str, int]]]:
    """Return a figure with a subplot per title, and each subplot's `row` and `col` arguments."""
    column_count, row_count = min(3, len(titles)), math.ceil(len(titles) / 3)
    figure = make_subplots(
        row_count, column_count, subplot_titles=[escape_plotly_text(title) for title in titles]
    )
    figure.update_annotations(font_size=13).update_layout(height=290 * row_count, showlegend=False)
    return figure, [{"row": i // 3 + 1, "col": i % 3 + 1} for i in range(len(titles))]


def format_accuracies(prediction: "ModelEvaluation") -> dict[str, object]:
    age = prediction.age_alone
    return {
        "Nested accuracy": f"{prediction.nested.accuracy:.1%}",
        f"Best model ({prediction.validation})": f"{prediction.models[0].accuracy:.1%}",
        "Always the largest class": f"{prediction.majority.accuracy:.1%}",
        "Age alone": f"{age.accuracy:.1%}" if age else None,
    }


def add_models_section(
    report: Report,
    prediction: "ModelEvaluation",
    classes: list[str],
    majority_mape: float | None = None,
) -> None:
    from stimloop.studies.model_evaluation import ModelResult  # It loads scikit-learn.

    best, nested = prediction.models[0], prediction.nested.five_fold
    low, high = nested.accuracy_interval
    report.add_section("Models")
    report.add_text(
        f"The best of {len(prediction.models)} models, by F1 and ROC area, is {best.name}. Being "
        "the best flatters its score. With the choice made afresh inside each of five folds, the "
        f"accuracy is {nested.accuracy:.1%} (95% interval {low:.0%} to {high:.0%}): quote that. "
        "Imputation, scaling, selection and SMOTE see only a fold's training people."
    )
    if not math.isnan(prediction.p_against_age):
        p_text = format_p_value(prediction.p_against_age)
        report.add_text(f"Against age alone, the p of McNemar's test is {p_text}.")
    report.add_figure(
        _plot_accuracies(prediction), f"Accuracy by {prediction.validation}, with 95% intervals."
    )
    majority = prediction.majority
    baseline = ModelResult(
        "always the largest class", majority.accuracy, majority, mape=majority_mape
    )
    results = [
        *prediction.models,
        prediction.nested,
        baseline,
        *filter(None, [prediction.age_alone]),
    ]
    error = ["MAPE, %"] if majority_mape is not None else ["MSE"] if len(classes) == 2 else []
    names = ["Five-fold", "Leave-one-out", "Precision", "Recall", "F1", "ROC area"]
    report.add_table(
        ["Model", *names, *error],
        [_build_model_row(result)[: 7 + len(error)] for result in results],
        f"Accuracy both ways. The other columns are by {prediction.validation} (five-fold for the "
        "nested search), and are means over the classes, so recall is balanced accuracy.",
        strong=range(len(prediction.models), len(results)),
    )
    report.add_table(
        ["Truly", *(f"Called {name}" for name in classes)],
        [
            [name, *row]
            for name, row in zip(classes, _get_primary_metrics(best).confusion, strict=True)
        ],
        f"Confusion matrix of {best.name}. The JSON has every model's.",
    )


def _get_primary_metrics(result: "ModelResult") -> "Metrics":
    return result.leave_one_out or result.five_fold


def _build_model_row(result: "ModelResult") -> list[object]:
    metrics, leave_one_out = _get_primary_metrics(result), result.leave_one_out
    values = [metrics.precision, metrics.recall, metrics.f1, metrics.auc]
    error = metrics.mse if result.mape is None else result.mape
    accuracy = [result.five_fold.accuracy, leave_one_out.accuracy if leave_one_out else None]
    return [result.name, *accuracy, *values, error]


def _plot_accuracies(prediction: "ModelEvaluation") -> go.Figure:
    scores = [_get_primary_metrics(result) for result in prediction.models]
    error_bars = {
        "array": [s.accuracy_interval[1] - s.accuracy for s in scores],
        "arrayminus": [s.accuracy - s.accuracy_interval[0] for s in scores],
        "color": "#9fb0c2",
        "width": 0,
    }
    names = [result.name for result in prediction.models]
    figure = go.Figure()
    x = [s.accuracy for s in scores]
    figure.add_scatter(
        x=x, y=names, mode="markers", marker_size=9, error_x=error_bars, name="Model"
    )
    lines = [("Always the largest class", prediction.majority.accuracy, "dot", COLOURS[-1])]
    if prediction.age_alone:
        lines.append(("Age alone", prediction.age_alone.accuracy, "dash", COLOURS[1]))
    for name, accuracy, dash, colour in lines:
        figure.add_vline(accuracy, line={"dash": dash, "color": colour}, name=name, showlegend=True)
    figure.update_xaxes(range=[0, 1.02], tickformat=".0%").update_yaxes(autorange="reversed")
    return figure.update_layout(height=110 + 24 * len(names))
