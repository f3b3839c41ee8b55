"""Results as Markdown."""

from collections.abc import Iterable, Mapping, Sequence

from locum.common.scoring.intervals import Estimate
from locum.simulations.bench.new_classes import NewClasses
from locum.simulations.bench.results import Results
from locum.simulations.bench.sweep import HARM, Sweep, SweepRow

_SYNTHETIC = "The images are synthetic, so these figures say nothing about patients."


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(c.replace('|', '&#124;') for c in line)} |\n" for line in lines)


def signed(value: float) -> str:
    return f"{round(value, 1) + 0:+.1f}".replace("-0.0", "+0.0").replace("-", "\N{MINUS SIGN}")


def gain(estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    return f"{signed(estimate.value)} ({signed(estimate.low)} to {signed(estimate.high)})"


def level(estimate: Estimate | None) -> str:
    return f"{estimate.value:.1f} ({estimate.low:.1f} to {estimate.high:.1f})" if estimate else ""


def tables(results: Results) -> str:
    """Every row of one run."""
    kind = "accuracy" if results.protocol == "pairs" else "balanced accuracy"
    sites = list(results.methods["source"].sites)
    header = ["name", "method", kind, "gain over the source model", "AUROC", "log loss"]
    header += sites
    rows = [
        [
            *(name, row.title, level(row.accuracy), gain(row.gains.get("source"))),
            *(f"{row.auroc:.1f}", f"{row.log_loss:.2f}"),
            *(f"{row.sites[site].accuracy.value:.1f}" for site in sites),
        ]
        for name, row in results.methods.items()
    ]
    parts = [f"# {results.study}\n", *[f"{_SYNTHETIC}\n"] * results.synthetic, table(header, rows)]
    if "locum" in results.one_class:
        parts.append(one_class_table(results))
    if results.membership:
        parts.append(membership_table({"AUROC": results}))
    return "\n".join(parts)


def one_class_table(results: Results) -> str:
    before, after = (results.one_class.get(name, {}) for name in ("source", "locum"))
    rows = [
        [site, level(before[site].accuracy), level(row.accuracy), gain(row.gains["source"])]
        for site, row in after.items()
    ]
    return table(["a site with one class", "source model", "no labels", "gain"], rows)


def membership_table(runs: Mapping[str, Results]) -> str:
    names = dict.fromkeys(name for run in runs.values() for name in run.membership)
    rows = [[name, *(level(run.membership[name]) for run in runs.values())] for name in names]
    return table(["what the membership test is given", *runs], rows)


def sweep_table(sweeps: Mapping[str, Sweep]) -> str:
    header = ["set", "labels a class", "balanced accuracy", "log loss"]
    header += [f"draws over {HARM} points below the source model, %", "or below fewer labels, %"]
    rows = []
    for name, found in sweeps.items():
        rows.append([name, "the source model", *_means(found.source), "", ""])
        rows += [
            ["", str(labels), *_means(row), level(row.below_source), level(row.below_fewer)]
            for labels, row in found.rows.items()
        ]
    return table(header, rows) + f"\n{_SYNTHETIC}\n" * any(s.synthetic for s in sweeps.values())


def _means(row: SweepRow) -> tuple[str, str]:
    return f"{row.accuracy:.1f}", f"{row.log_loss:.2f}"


def new_class_table(runs: Iterable[NewClasses]) -> str:
    runs = list(runs)
    header = ["new", "the site has", "recall", "cost to old classes", "stated", "true", "error"]
    rows = [
        [
            *("" if place else " and ".join(stage.withheld), row.title),
            *(level(row.recall), gain(row.cost)),
            *(f"{figure:.1f}" for figure in (row.stated, row.share, row.calibration_error)),
        ]
        for run in runs
        for stage in run.stages
        for place, row in enumerate(stage.rows.values())
    ]
    return table(header, rows) + f"\n{_SYNTHETIC}\n" * any(run.synthetic for run in runs)
