"""Builds the HTML report of each study type."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import plotly.graph_objects as go

from stimloop.reports.html_report import COLOURS, Report, escape_plotly_text
from stimloop.reports.study_sections import (
    MAX_PANELS,
    add_metadata_section,
    add_models_section,
    create_report,
    create_subplots,
    format_accuracies,
    format_p_value,
)
from stimloop.studies.correlation import CorrelationStudy
from stimloop.studies.examples import Floats, Ints
from stimloop.studies.paired_change import ChangeStudy
from stimloop.studies.significance import ALPHA

if TYPE_CHECKING:  # These import scikit-learn, which the other studies do not need.
    from stimloop.studies.groups import GroupStudy
    from stimloop.studies.impairment_levels import LevelStudy

_HOLM_CAPTION = (
    f"Rows in bold stay below {ALPHA} after Holm's correction for all the tests in this table."
)


def groups_report(study: "GroupStudy") -> Report:
    names, examples = list(study.groups), study._examples
    report = create_report(
        " against ".join(names), study.metadata, format_accuracies(study.prediction)
    )
    add_models_section(report, study.prediction, names)
    report.add_figure(_plot_roc_curves(study), f"ROC curves of {study.prediction.models[0].name}.")
    headings = [f"{name} (n = {size})" for name, size in study.groups.items()]
    if study.demographics:
        report.add_section("Demographics")
        report.add_table(
            ["Column", *headings, "Shapiro-Wilk p", "Test", "p"],
            [
                [d.column, *d.by_group, format_p_value(d.shapiro_p), d.test, format_p_value(d.p)]
                for d in study.demographics
            ],
            "Mean ± SD, or counts. Not corrected: any difference here may be a confound.",
            strong=_find_significant_indexes([d.p for d in study.demographics]),
        )
    report.add_section("Measures")
    values = dict(zip(study.metadata.measures, examples.x.T, strict=True))
    plotted_values = {} if study._ages is None else {"age": study._ages}
    plotted_values |= {
        d.column: values[d.column] for d in study.differences[: MAX_PANELS - len(plotted_values)]
    }
    report.add_figure(
        _plot_boxes(plotted_values, examples.y, names),
        "Where the groups differ most. A dot is a person.",
    )
    selection_frequency = study.prediction.selected
    report.add_table(
        ["Measure", *headings, "Test", "p", "Holm p", "Selected"],
        [
            [
                d.column,
                *d.by_group,
                d.test,
                format_p_value(d.p),
                format_p_value(d.p_adjusted),
                share,
            ]
            for d in study.differences
            for share in [f"{selection_frequency[d.column]:.0%}" if selection_frequency else None]
        ],
        f"Mean ± SD. {_HOLM_CAPTION} "
        "Selected is the share of folds in which genetic selection kept it.",
        strong=_find_significant_indexes([d.p_adjusted for d in study.differences]),
    )
    return add_metadata_section(report, study.metadata)


def build_change_report(study: ChangeStudy) -> Report:
    changes = study.changes
    strong = _find_significant_indexes([c.p_adjusted for c in changes])
    headline_values: dict[str, object] = {"People": study.metadata.people, "Measures": len(changes)}
    report = create_report(
        "Before and after", study.metadata, headline_values | {"Changed": len(strong)}
    )
    report.add_section("Changes")
    report.add_text(
        "Without a control group, a change may be practice or recovery, not the treatment."
    )
    figure, positions = create_subplots([c.measure for c in changes[:MAX_PANELS]])
    for change, position in zip(changes, positions, strict=False):
        pair = study._pairs[change.measure]
        y = [value for person in pair.T.tolist() for value in (*person, None)]
        line = {"color": "#9fb0c2", "width": 1}
        figure.add_scatter(x=[0, 1, None] * change.n, y=y, mode="lines", line=line, **position)
        medians = [change.median_before, change.median_after]
        figure.add_scatter(x=[0, 1], y=medians, line={"color": COLOURS[0], "width": 3}, **position)
    figure.update_xaxes(tickvals=[0, 1], ticktext=["before", "after"], zeroline=False)
    report.add_figure(
        figure, "The clearest changes. A thin line is a person; the thick one, the median."
    )
    rows = [
        (
            *(c.measure, c.n, c.median_before, c.median_after, c.median_change),
            *(c.rank_biserial, format_p_value(c.p), format_p_value(c.p_adjusted)),
        )
        for c in changes
    ]
    headings = ["Measure", "n", "Before", "After", "Change", "Rank-biserial r", "p", "Holm p"]
    report.add_table(
        headings, rows, f"Medians, and Wilcoxon's signed-rank test. {_HOLM_CAPTION}", strong=strong
    )
    return add_metadata_section(report, study.metadata)


def build_correlation_report(study: CorrelationStudy) -> Report:
    correlations = study.correlations
    strong = _find_significant_indexes([c.p_adjusted for c in correlations])
    headline_values: dict[str, object] = {
        "Correlations tested": len(correlations),
        "Significant": len(strong),
    }
    headline_values["Clearest rho"] = f"{correlations[0].rho:.2f}"
    report = create_report("Measures against clinical scales", study.metadata, headline_values)
    report.add_section("Overview")
    scales = sorted({c.scale for c in correlations})
    rho = {(c.measure, c.scale): c.rho for c in correlations}
    rho |= {("age alone", scale): value for scale, value in study.age_alone.items()}
    measures = study.metadata.measures + ["age alone"] * bool(study.age_alone)
    figure = go.Figure().add_heatmap(
        z=[[rho.get((measure, scale)) for scale in scales] for measure in measures],
        x=[escape_plotly_text(scale) for scale in scales],
        y=[escape_plotly_text(measure) for measure in measures],
        colorscale=[[0, COLOURS[1]], [0.5, "#ffffff"], [1, COLOURS[0]]],
        zmin=-1,
        zmax=1,
        texttemplate="%{z:.2f}",
    )
    figure.update_yaxes(autorange="reversed", type="category").update_xaxes(type="category")
    report.add_figure(figure.update_layout(height=160 + 24 * len(measures)), "Spearman's rho.")
    figure, positions = create_subplots([c.measure for c in correlations[:MAX_PANELS]])
    for c, position in zip(correlations, positions, strict=False):
        x, y = study._values[c.scale], study._values[c.measure]
        figure.add_scatter(x=x, y=y, mode="markers", marker_color=COLOURS[0], **position)
        figure.update_xaxes(title={"text": escape_plotly_text(c.scale), "standoff": 4}, **position)
    report.add_figure(figure, "The clearest correlations. A dot is a person.")
    report.add_section("Every correlation")
    report.add_table(
        ["Measure", "Scale", "n", "rho", "rho, given age", "p", "Holm p"],
        [
            [
                c.measure,
                c.scale,
                c.n,
                c.rho,
                c.rho_given_age,
                format_p_value(c.p),
                format_p_value(c.p_adjusted),
            ]
            for c in correlations
        ],
        _HOLM_CAPTION,
        strong=strong,
    )
    return add_metadata_section(report, study.metadata)


def build_levels_report(study: "LevelStudy") -> Report:
    report = create_report("Impairment levels", study.metadata, format_accuracies(study.prediction))
    names = [f"level {level.level}" for level in study.levels]
    report.add_section("Levels")
    report.add_text(
        f"K-means on the standardised scales, with K by silhouette, gives {study.k} levels."
    )
    report.add_table(
        ["K", *map(str, study.silhouettes)], [["Silhouette", *study.silhouettes.values()]]
    )
    rows = [[level.level, len(level.people), *level.means.values()] for level in study.levels]
    report.add_table(["Level", "People", *study._scales], rows, "Each level's mean scores.")
    plotted_values = dict(list(study._scales.items())[:MAX_PANELS])
    report.add_figure(
        _plot_boxes(plotted_values, study._examples.y, names),
        "The scales by level. A dot is a person.",
    )
    add_models_section(report, study.prediction, names, study.majority_mape)
    return add_metadata_section(report, study.metadata)


def _find_significant_indexes(p: Sequence[float]) -> list[int]:
    return [i for i, value in enumerate(p) if value < ALPHA]


def _plot_boxes(values: Mapping[str, Floats], y: Ints, names: Sequence[str]) -> go.Figure:
    figure, positions = create_subplots(list(values))
    for column, position in zip(values.values(), positions, strict=True):
        for i, name in enumerate(names):
            marker = {"color": COLOURS[i % len(COLOURS)], "size": 4}
            style = {"boxpoints": "all", "pointpos": 0, "jitter": 0.6, "line_width": 1}
            figure.add_box(
                y=column[y == i], name=escape_plotly_text(name), marker=marker, **style, **position
            )
    return figure.update_xaxes(type="category")


def _plot_roc_curves(study: "GroupStudy") -> go.Figure:
    from sklearn.metrics import roc_curve

    figure, names = go.Figure(), list(study.groups)
    for i in np.arange(len(names))[len(names) == 2 :]:
        false_positive_rate, true_positive_rate, _ = roc_curve(
            study._examples.y == i, study._class_scores[:, i]
        )
        figure.add_scatter(
            x=false_positive_rate,
            y=true_positive_rate,
            mode="lines",
            name=f"{escape_plotly_text(names[i])} against the rest",
        )
    chance = {"dash": "dot", "color": COLOURS[-1]}
    figure.add_scatter(x=[0, 1], y=[0, 1], mode="lines", line=chance, name="Chance")
    return figure.update_layout(xaxis_title="False positive rate", yaxis_title="True positive rate")
