"""The section of a training report that is about therapists' scores."""

import math

import plotly.graph_objects as go

from stimloop.reports.html_report import Report
from stimloop.scoring.concordance import Concordance
from stimloop.scoring.training import ComponentResult, ScoreStudy
from stimloop_core.indicators.session import format_label

_FIELD_BY_HEADING = {
    "Trained model": "model",
    "Rule-based score": "rule",
    "Between raters": "raters",
}
_HEADINGS = ("Component", "Repetitions", *_FIELD_BY_HEADING, "Best model")


def add_scores_section(report: Report, study: ScoreStudy) -> None:
    report.add_section("Therapists' scores")
    report.add_text(
        f"Scored repetitions: {study.repetitions}. Patients: {study.people}. Raters: "
        f"{study.raters}. Each figure is Cohen's kappa against the raters, with a 95% interval "
        "from resampling patients. The model is chosen and fitted without the patient whom it "
        "scores. Agreement between raters is about the most that a model can be asked for."
    )
    report.add_table(_HEADINGS, map(_build_row, study.components))
    if notes := [f"{format_label(c.name)}. {c.note}" for c in study.components if c.note]:
        report.add_list(notes)
    if not any(c.raters for c in study.components):
        report.add_warning(
            "No repetition was scored by two raters, so it is not known how well raters agree."
        )
    report.add_figure(_plot_kappas(study), "Kappa: 0 is chance, and 1 is full agreement.")
    report.add_table(
        ["Component", *_FIELD_BY_HEADING, "Always the commonest score"],
        [
            [
                format_label(c.name),
                *(concordance and concordance.accuracy for concordance in _list_concordances(c)),
                c.commonest_share,
            ]
            for c in study.components
        ],
        "The share of scores that match exactly.",
    )


def format_score_summary(study: ScoreStudy) -> list[str]:
    """Return each component's kappas as lines for a terminal."""
    lines = [f"Kappa against therapists' scores, on {study.people} patients:"]
    for component in study.components:
        concordances = zip(_FIELD_BY_HEADING, _list_concordances(component), strict=True)
        formatted = [
            f"{name.lower()} {_format_kappa(concordance)}"
            for name, concordance in concordances
            if concordance
        ]
        lines.append(
            f"  {format_label(component.name)}: {', '.join(formatted)}. {component.note}".rstrip()
        )
    return lines


def _list_concordances(component: ComponentResult) -> list[Concordance | None]:
    return [getattr(component, key) for key in _FIELD_BY_HEADING.values()]


def _build_row(component: ComponentResult) -> list[object]:
    kappas = map(_format_kappa, _list_concordances(component))
    return [format_label(component.name), component.repetitions, *kappas, component.best]


def _format_kappa(concordance: Concordance | None) -> str:
    if not concordance or math.isnan(concordance.kappa):
        return "–"
    low, high = concordance.kappa_interval
    return f"{concordance.kappa:.2f}" + ("" if math.isnan(low) else f" ({low:.2f} to {high:.2f})")


def _plot_kappas(study: ScoreStudy) -> go.Figure:
    figure = go.Figure()
    names = [format_label(component.name) for component in study.components]
    for title, key in _FIELD_BY_HEADING.items():
        concordances = [getattr(component, key) for component in study.components]
        figure.add_bar(
            name=title,
            x=names,
            y=[concordance.kappa if concordance else None for concordance in concordances],
        )
    return figure.update_yaxes(title="Kappa", maxallowed=1).update_layout(height=320)
