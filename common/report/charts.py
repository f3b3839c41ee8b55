"""The report's charts, each as a data URL of an SVG."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import ColorType
from numpy.typing import NDArray

from locum.common.report.results import Results

Curve = Mapping[int, float] | Sequence[float]
Colours = Mapping[str, ColorType]

_MAX_LEGEND = 10
_SITE_COLOURS = [colormaps["tab20"](n) for n in (*range(0, 20, 2), *range(1, 20, 2))]
# Classes and losses have other colours, so that none is taken for a site.
_OTHER_COLOURS = "navy gold turquoise magenta black yellowgreen maroon skyblue tan teal"
_STYLE: dict[Any, object] = {
    "text.parse_math": False,  # Sites' and classes' names stay text.
    "svg.fonttype": "none",
    "svg.hashsalt": "locum",
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.columnspacing": 1,
    "legend.handlelength": 1,
}


def site_colours(results: Results) -> Colours:
    """Each site keeps its colour in every chart. With over twenty sites, some share one."""
    history = results.history
    names = [site.name for site in results.sites]
    names += [*history.visited, *(site for record in history.rounds for site in record.losses)]
    return dict(zip(dict.fromkeys(names), cycle(_SITE_COLOURS)))


def _other_colours(names: Iterable[str]) -> Colours:
    return dict(zip(dict.fromkeys(names), cycle(_OTHER_COLOURS.split())))


@rc_context(_STYLE)
def loss_charts(results: Results) -> dict[str, str]:
    """By caption. A chart with nothing to show is left out."""
    rounds, visits = results.history.training_rounds, results.history.visits
    bounds: dict[str, dict[int, float]] = {}
    for record in rounds:
        for site, terms in record.losses.items():
            bounds.setdefault(site, {})[record.round] = sum(terms.values())
    on_source = {r.round: r.validation for r in rounds if r.validation is not None}
    training, by_site = results.training_losses, site_colours(results)
    panels: list[tuple[str, str, Mapping[str, Curve], Colours]] = [
        ("Source training: the losses", "period", training, _other_colours(training)),
        ("Rounds: each site's loss", "round", bounds, by_site),
        (f"Rounds: {results.measure} on the source", "round", {"": on_source}, {"": "black"}),
    ]
    for term in dict.fromkeys(term for visit in visits for term in visit.losses):
        curves = {visit.site: visit.losses.get(term, []) for visit in visits}
        panels.append((f"Visits: the {term} loss", "period", curves, by_site))
    charts = {}
    for title, unit, lines, colours in panels:
        if drawn := [(name, lines[name]) for name in colours if lines.get(name)]:
            some = f", at the first {_MAX_LEGEND} sites" if len(drawn) > _MAX_LEGEND else ""
            charts[title + some] = _curves(dict(drawn[:_MAX_LEGEND]), unit, colours)
    return charts


@rc_context(_STYLE)
def embedding_charts(results: Results) -> dict[str, str]:
    """By caption."""
    if not (embedding := results.embedding):
        return {}
    return {
        f"{when}, by {by}": _scatter(np.array(points), np.array(groups), colours)
        for by, groups, colours in (
            ("site", embedding.sites, site_colours(results)),
            ("class", embedding.labels, _other_colours(sorted(embedding.labels))),
        )
        for when, points in (("Before", embedding.before), ("After", embedding.after))
    }


def _curves(curves: Mapping[str, Curve], unit: str, colours: Colours) -> str:
    axes = Figure(figsize=(3.4, 2.8), layout="constrained").subplots()
    for name, curve in curves.items():
        points = curve if isinstance(curve, Mapping) else dict(enumerate(curve, 1))
        axes.plot(list(points), list(points.values()), ".-", markersize=3, color=colours[name])
    axes.set(xlabel=unit)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    return _data_url(axes, dict(zip(curves, axes.get_lines(), strict=True)))


def _scatter(points: NDArray[np.floating], groups: NDArray[np.str_], colours: Colours) -> str:
    axes = Figure(figsize=(4.4, 4), layout="constrained").subplots()
    axes.set_axis_off()
    x, y = points.T
    marks = {
        name: axes.scatter(x[groups == name], y[groups == name], s=9, lw=0, color=colour)
        for name, colour in colours.items()
        if name in groups
    }
    return _data_url(axes, marks if len(marks) <= _MAX_LEGEND else {})


def _data_url(axes: Axes, legend: Mapping[str, Artist]) -> str:
    figure, svg = axes.figure, io.BytesIO()
    assert isinstance(figure, Figure)
    if any(legend):
        names = [name if len(name) <= 14 else f"{name[:13]}…" for name in legend]
        figure.legend(legend.values(), names, loc="outside lower center", ncols=3, markerscale=2)
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
