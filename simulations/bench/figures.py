"""The benchmark's figure, as SVG."""

import io
from collections.abc import Mapping
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from locum.simulations.bench.results import Results

_GREY, _BLUE, _GREEN = "#9aa3ad", "#2563a8", "#3b8f62"
_STYLE: dict[Any, object] = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "locum",
    "font.family": "sans-serif",
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_INFORMATION = {
    "source": ("The source model, not adapted", _GREY),
    "locum": ("Its own unlabelled images", _BLUE),
    "mix": ("and a rough case mix", _BLUE),
    "labels-5": ("or 5 labels a class of its own", _GREEN),
    "labels": ("or 20 labels a class of its own", _GREEN),
}


@rc_context(_STYLE)
def gain_figure(runs: Mapping[str, Results]) -> Figure:
    """What a site reaches with each kind of information. `runs` are by their titles."""
    figure = Figure(figsize=(10, 2.7), layout="constrained")
    panels = figure.subplots(1, len(runs), sharey=True, squeeze=False)[0]
    labels, colours = zip(*_INFORMATION.values(), strict=True)
    for axes, (title, run) in zip(panels, runs.items(), strict=True):
        figures = [run.methods[name].accuracy for name in _INFORMATION]
        errors = [[f.value - f.low for f in figures], [f.high - f.value for f in figures]]
        axes.barh(labels, [f.value for f in figures], 0.7, xerr=errors, color=colours)
        for place, own in enumerate(figures):
            axes.text(2, place, f"{own.value:.1f}", color="white", weight="bold", va="center")
        kind = "Accuracy" if run.protocol == "pairs" else "Balanced accuracy"
        axes.set(title=title, xlim=(0, 100), xlabel=f"{kind}, %")
        axes.tick_params(axis="y", length=0)
    panels[0].invert_yaxis()
    return figure


@rc_context(_STYLE)
def svg(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return content.getvalue()
