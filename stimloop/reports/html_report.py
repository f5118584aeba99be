"""Builds one HTML file with text, tables and figures, which makes no network request."""

import json
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from html import escape
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import plotly.graph_objects as go
from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from stimloop_core.files import translate_write_errors

# After the first, Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#1d3f5e", "#d55e00", "#009e73", "#56b4e9", "#cc79a7", "#e69f00", "#6b7280")
_PLOTLY_TEMPLATE = go.layout.Template(
    layout={
        "colorway": COLOURS,
        "font": {"family": "system-ui, sans-serif", "size": 13, "color": "#1f2933"},
        "margin": {"l": 56, "r": 16, "t": 36, "b": 48},
        "xaxis": {"automargin": True, "gridcolor": "#e8ebef", "zerolinecolor": "#c8ced6"},
        "yaxis": {"automargin": True, "gridcolor": "#e8ebef", "zerolinecolor": "#c8ced6"},
        "legend": {"orientation": "h", "yanchor": "bottom", "y": 1.02, "x": 0},
    }
)


def escape_plotly_text(text: object) -> str:
    """Escape user-supplied `text`, in which Plotly would otherwise interpret tags and links."""
    return escape(str(text), quote=False).replace("%{", "%\u200b{")


class Report:
    """An HTML report. Blocks are rendered in insertion order, and all text is escaped."""

    def __init__(self, title: str, subtitle: str = "") -> None:
        self._title, self._subtitle = title, subtitle
        self._blocks: list[dict[str, Any]] = []

    def add_section(self, title: str) -> None:
        self._blocks.append({"kind": "section", "text": title})

    def add_text(self, text: str) -> None:
        self._blocks.append({"kind": "text", "text": text})

    def add_warning(self, text: str) -> None:
        self._blocks.append({"kind": "warning", "text": text})

    def add_list(self, items: Iterable[str]) -> None:
        self._blocks.append({"kind": "items", "entries": list(items)})

    def add_headline(self, values: Mapping[str, object]) -> None:
        """Add a row of large values, each under its label."""
        entries = [(label, _format_value(value)) for label, value in values.items()]
        self._blocks.append({"kind": "headline", "entries": entries})

    def add_table(
        self,
        columns: Sequence[str],
        rows: Iterable[Sequence[object]],
        caption: str = "",
        *,
        strong: Collection[int] = (),
    ) -> None:
        """Add a table. Numbers are rounded, None is a dash, and the `strong` rows are bold."""
        formatted_rows = [[_format_value(cell) for cell in row] for row in rows]
        right_aligned = [
            all(
                row[i].lstrip("<+-−–")[:1] in "0123456789" for row in formatted_rows if i < len(row)
            )
            for i in range(len(columns))
        ]
        block = {
            "columns": columns,
            "rows": formatted_rows,
            "right": right_aligned,
            "strong": strong,
        }
        self._blocks.append({"kind": "table", "caption": caption} | block)

    def add_figure(self, figure: go.Figure, caption: str) -> None:
        """Add `figure`. User-supplied text in it must have passed through `escape_plotly_text`."""
        figure.update_layout(template=_PLOTLY_TEMPLATE, height=figure.layout.height or 380)
        figure_json = json.loads(figure.to_json())
        self._blocks.append({"kind": "figure", "caption": caption, "drawing": figure_json})

    def render_html(self) -> str:
        environment = Environment(
            loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
        )
        has_figures = any(block["kind"] == "figure" for block in self._blocks)
        return environment.get_template("page.html").render(
            title=self._title,
            subtitle=self._subtitle,
            blocks=self._blocks,
            plotly=get_plotlyjs() if has_figures else "",
        )

    def write(self, path: Path) -> None:
        with translate_write_errors(path):
            path.write_text(self.render_html(), encoding="utf-8", errors="replace")


def _format_value(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Real) and not isinstance(value, Integral):
        number = float(value)
        if not math.isfinite(number):
            return "–"
        return f"{number:.0f}" if abs(number) >= 100 else f"{number:#.3g}".rstrip(".")
    return "–" if value is None else str(value)
