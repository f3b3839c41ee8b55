"""A benchmark's results as Markdown."""

import re
from collections.abc import Iterable, Sequence

from tabulate import tabulate

from locum.simulations.bench.results import Results

_FIGURES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced",
    "auroc": "AUROC",
    "melanoma_sensitivity": "melanoma",
    "calibration_error": "ECE",
    "forgetting": "forgetting",
}


def tables(results: Results) -> str:
    rows = results.methods.values()
    sites = list(results.methods["majority"].sites)
    kind = "synthetic " if results.synthetic else ""
    parts = [
        f"Means over {', '.join(results.counted)}, in per cent, on {kind}{results.split} images. "
        "Melanoma is its sensitivity at 80% specificity. The gain in balanced accuracy is over "
        "fair source-only, or for an ablation over 'full', with a 95% interval.",
        table(
            ["method", *_FIGURES.values(), "gain"],
            (
                [row.title, *(getattr(row.mean, name) for name in _FIGURES), row.gain]
                for row in rows
            ),
        ),
        "Balanced accuracy at each site:",
        table(
            ["method", *sites],
            ([row.title, *(row.sites[s].balanced_accuracy for s in sites)] for row in rows),
        ),
    ]
    if results.contrasts:
        parts.append(table(["balanced accuracy of", "difference"], results.contrasts.items()))
    parts += [f"{r.title}: the guard rejected {', '.join(r.rejected)}." for r in rows if r.rejected]
    return "\n\n".join(parts) + "\n"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def cell(value: object) -> str:
        text = f"{value:.1f}" if isinstance(value, float) else "" if value is None else str(value)
        return re.sub(r"^-0\.0$", "0.0", text)

    cells = [list(map(cell, row)) for row in rows]
    sides = ["left"] + ["right"] * (len(header) - 1)
    return tabulate(cells, header, "github", disable_numparse=True, colalign=sides)
