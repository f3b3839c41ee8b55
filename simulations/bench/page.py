"""Fills in the tables of docs/benchmarks.md, and draws its figure beside it.

    python -m locum.simulations.bench.page OUT docs/benchmarks.md

OUT holds skin, blood, chest and office, as `locum bench accuracy` and `sweep` wrote them.
Any folder in it may hold the results of `--withhold`.
"""

import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from locum.common.config import read_stored
from locum.common.system.files import write_file
from locum.simulations.bench.figures import gain_figure, svg
from locum.simulations.bench.methods import METHODS
from locum.simulations.bench.new_classes import NewClasses
from locum.simulations.bench.results import Results
from locum.simulations.bench.sweep import Sweep
from locum.simulations.bench.tables import (
    gain,
    level,
    membership_table,
    new_class_table,
    signed,
    table,
)

Runs = Mapping[str, Results]

SETS = {
    "skin": "Skin lesions",
    "blood": "White blood cells",
    "chest": "Chest",
    "office": "Office-31",
}
_BLOCK = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_TITLES = {method.name: method.title for method in METHODS}
_JOURNEYS = ("clkm-fast", "no-rap", "fixed-kernel", "uniform-quantizer", "no-quantizer")
_POOLS = ("others", "everyone", "everyone-fedavg", "everyone-tail")


def write_page(out: Path, page: Path) -> None:
    runs = {name: read_stored(Results, out / name / "results.json") for name in SETS}
    blocks, text = _blocks(out, runs), page.read_text(encoding="utf-8")
    write_file(page, _BLOCK.sub(lambda old: f"{old[1]}\n{blocks[old[2]]}\n{old[3]}", text))
    write_file(page.with_name("gain.svg"), svg(gain_figure({SETS[n]: runs[n] for n in SETS})))


def _blocks(out: Path, runs: Runs) -> dict[str, str]:
    def group(name: str) -> dict[str, str]:
        return {m.name: (*m.beside, "locum")[0] for m in METHODS if m.group == name}

    told = dict.fromkeys(["source", "locum", "mix", "labels-5", "labels"], "source")
    sweeps = {name: read_stored(Sweep, out / name / "sweep.json") for name in runs}
    increments = sorted(out.glob("*/new-classes.json"))
    return {
        "information": _compared(runs, told),
        "log-loss": _log_losses(runs, told),
        "floors": _floors(runs, {"labels-5": "fair-labels-5", "labels": "fair-labels"}),
        "sites": _by_site(runs),
        "sweep": _harm(sweeps),
        "rivals": _compared(runs, group("rival")),
        "ablations": _compared(runs, group("ablation")),
        "rounds": _compared(runs, dict.fromkeys(group("rounds"), "locum"), with_auroc=True),
        "journey": _compared(runs, {name: group("journey")[name] for name in _JOURNEYS}),
        "pool": _compared(
            runs, {name: group("pool")[name] for name in _POOLS} | {"others": "locum"}
        ),
        "membership": membership_table({n: run for n, run in runs.items() if run.membership}),
        "new-classes": new_class_table(read_stored(NewClasses, file) for file in increments),
    }


def _compared(runs: Runs, rows: Mapping[str, str], with_auroc: bool = False) -> str:
    """`rows` gives for each method the one that it is compared with. What never ran is left out."""
    runs = {name: run for name, run in runs.items() if rows.keys() & run.methods.keys()}

    def cell(run: Results, name: str) -> str:
        if not (row := run.methods.get(name)):
            return "not run"
        auroc = f"AUROC {signed(row.auroc - run.methods[rows[name]].auroc)}" * with_auroc
        forgetting = f"forgets {signed(row.forgetting.value)}" if row.forgetting else ""
        parts = f"{row.accuracy.value:.1f}", gain(row.gains.get(rows[name])), auroc, forgetting
        return ", ".join(filter(None, parts))

    cells = [
        [_TITLES[name], *(cell(run, name) for run in runs.values())]
        for name in rows
        if any(name in run.methods for run in runs.values())
    ]
    return table(["method", *runs], cells)


def _log_losses(runs: Runs, names: Iterable[str]) -> str:
    cells = [
        [_TITLES[name], *(f"{run.methods[name].log_loss:.2f}" for run in runs.values())]
        for name in names
    ]
    return table(["log loss", *runs], cells)


def _harm(sweeps: Mapping[str, Sweep]) -> str:
    cells = [
        [str(labels), *(level(sweep.rows[labels].below_source) for sweep in sweeps.values())]
        for labels in (0, 1, 5, 20)
    ]
    return table(["labels a class", *sweeps], cells)


def _floors(runs: Runs, rows: Mapping[str, str]) -> str:
    """Each floor's figure, and Locum's lead over it."""
    cells = [
        [
            runs["skin"].methods[floor].title,
            *(
                f"{own[floor].accuracy.value:.1f}, {gain(own[name].gains[floor])}"
                for own in (run.methods for run in runs.values())
            ),
        ]
        for name, floor in rows.items()
    ]
    return table(["method", *runs], cells)


def _by_site(runs: Runs) -> str:
    names = {"locum": "no labels", "labels": "20 labels"}
    rows = [
        [
            site,
            f"{source.accuracy.value:.1f}",
            *(gain(run.methods[name].sites[site].gains["source"]) for name in names),
        ]
        for run in runs.values()
        for site, source in run.methods["source"].sites.items()
    ]
    return table(["site", "source model", *names.values()], rows)


if __name__ == "__main__":
    write_page(*map(Path, sys.argv[1:]))
