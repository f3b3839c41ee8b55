"""The report's charts, each as a data URL of an SVG."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from locum.common.report.results import Embedding, Results

_MAX_LEGEND = 12
_STYLE: dict[Any, object] = {
    "text.parse_math": False,  # Sites' and classes' names stay text.
    "svg.fonttype": "none",
    "svg.hashsalt": "locum",
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@rc_context(_STYLE)
def loss_chart(results: Results) -> str:
    rounds, visits = results.history.rounds, results.history.visits
    bounds: dict[str, dict[int, float]] = {}
    for record in rounds:
        for site, terms in record.losses.items():
            bounds.setdefault(site, {})[record.round] = sum(terms.values())
    panels: list[tuple[str, str, Mapping[str, Mapping[int, float] | Sequence[float]]]] = [
        ("Source training", "period", results.training_losses),
        ("RAP: each site's share of the bound", "round", bounds),
        ("RAP: source validation, %", "round", {"": {r.round: r.validation for r in rounds}}),
    ]
    for term in ("alignment", "replay", "quantizer"):
        curves = {visit.site: visit.losses.get(term, []) for visit in visits}
        panels.append((f"SAP: {term}", "period", curves))

    figure = Figure(figsize=(10.5, 5.6), layout="constrained")
    for axes, (title, unit, lines) in zip(figure.subplots(2, 3).flat, panels, strict=True):
        axes.set(title=title, xlabel=unit)
        _draw_curves(axes, {name: line for name, line in lines.items() if line})
    return _data_url(figure)


@rc_context(_STYLE)
def embedding_chart(embedding: Embedding) -> str:
    figure = Figure(figsize=(10.5, 8), layout="constrained")
    colourings = {"site": embedding.sites, "class": embedding.labels}
    for row, (by, groups) in zip(figure.subplots(2, 2), colourings.items(), strict=True):
        names = list(dict.fromkeys(groups))
        palette = colormaps["tab10" if len(names) <= 10 else "tab20"]
        for axes, when, points in zip(
            row, ("Before", "After"), (embedding.before, embedding.after), strict=True
        ):
            axes.set(title=f"{when}, by {by}", xticks=[], yticks=[])
            marks = [
                axes.scatter(
                    *np.array(points)[np.array(groups) == name].T,
                    s=9,
                    lw=0,
                    color=palette(i % palette.N),
                )
                for i, name in enumerate(names)
            ]
        if len(names) <= _MAX_LEGEND:
            row[1].legend(marks, names, loc="center left", bbox_to_anchor=(1, 0.5), markerscale=2)
    return _data_url(figure)


def _draw_curves(axes: Axes, curves: Mapping[str, Mapping[int, float] | Sequence[float]]) -> None:
    if not curves:
        axes.text(0.5, 0.5, "not recorded", ha="center", color="grey", transform=axes.transAxes)
        axes.set(xticks=[], yticks=[])
        return
    for curve in curves.values():
        points = curve if isinstance(curve, Mapping) else dict(enumerate(curve, 1))
        axes.plot(list(points), list(points.values()), marker=".", markersize=3)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if any(curves) and len(curves) <= _MAX_LEGEND:
        axes.legend(axes.get_lines(), list(curves), fontsize=7)


def _data_url(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
