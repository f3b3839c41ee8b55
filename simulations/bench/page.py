"""Fills in the tables of docs/benchmarks.md, and draws its figures beside it.

    python -m locum.simulations.bench.page OUT docs/benchmarks.md

OUT holds the folders skin, blood, office and small-source, as `locum bench accuracy` wrote them.
Any folder in it may hold the results of `--withhold`.
"""

import re
import sys
from collections.abc import Mapping
from pathlib import Path

from locum.common.config import read_stored
from locum.common.system.files import write_file
from locum.simulations.bench.figures import gain_figure, pool_figure, svg
from locum.simulations.bench.methods import METHODS
from locum.simulations.bench.new_classes import NewClasses
from locum.simulations.bench.results import Results, Row
from locum.simulations.bench.tables import (
    gain,
    membership_table,
    new_class_table,
    one_class_table,
    table,
)

Runs = Mapping[str, Results]

SETS = {"skin": "Skin lesions", "blood": "White blood cells", "office": "Office-31"}
SMALL_SOURCE = "small-source"  # skin, with few of the source's images
_BLOCK = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_POOLS, _PEERS = ("others", "others-all", "everyone"), ("fedavg", "linear", "images")


def write_page(out: Path, page: Path) -> None:
    runs = {name: read_stored(Results, out / name / "results.json") for name in SETS}
    found = sorted(out.glob("*/new-classes.json"))
    blocks = _blocks(runs, read_stored(Results, out / SMALL_SOURCE / "results.json"))
    blocks["new-classes"] = new_class_table(read_stored(NewClasses, f) for f in found)
    text = page.read_text(encoding="utf-8")
    write_file(page, _BLOCK.sub(lambda old: f"{old[1]}\n{blocks[old[2]]}\n{old[3]}", text))
    write_file(page.with_name("gain.svg"), svg(gain_figure({SETS[n]: runs[n] for n in SETS})))
    write_file(page.with_name("pool.svg"), svg(pool_figure(runs["skin"])))


def _blocks(runs: Runs, small: Results) -> dict[str, str]:
    def group(name: str, over: str) -> dict[str, str]:
        return {method.name: over for method in METHODS if method.group == name}

    told = ["source", "locum", "held-out", "full", "mix", "labels-5", "labels", "labels-all"]
    floors = {m.name: m.beside[0] for m in METHODS if m.group == "told" and m.beside}
    journeys = {m.name: m.beside[0] for m in METHODS if m.group == "journey" and m.beside}
    ablations = {m.name: (*m.beside, "locum")[0] for m in METHODS if m.group == "ablation"}
    pools = dict.fromkeys(["locum", "others", "others-all", "epsilon-8", "labels"], "locum")
    return {
        "information": _compared(runs, dict.fromkeys(told, "source")),
        "floors": _floors(runs, floors),
        "sites": _by_site(runs),
        "one-class": one_class_table(runs["skin"]),
        "rivals": _compared(
            runs, dict.fromkeys(["fair", "placebo"], "locum") | group("rival", "locum")
        ),
        "office": _pairs(runs["office"]),
        "ablations": _compared(runs, ablations),
        "journeys": _journeys(runs, {"head": "source", **journeys}),
        "pool": _compared({**runs, "skin, small source": small}, pools | {"everyone": "labels"}),
        "peers": _compared(runs, {f"{pool}-{peer}": pool for pool in _POOLS for peer in _PEERS}),
        "costs": _costs(runs["skin"]),
        "membership": membership_table({n: run for n, run in runs.items() if run.membership}),
    }


def _cell(row: Row | None, over: str) -> str:
    if row is None:
        return "not run"
    return ", ".join(filter(None, [f"{row.accuracy.value:.1f}", gain(row.gains.get(over))]))


def _compared(runs: Runs, rows: Mapping[str, str]) -> str:
    """`rows` gives for each method the one that it is compared with."""
    titles = {method.name: method.title for method in METHODS}
    cells = [
        [titles[name], *(_cell(run.methods.get(name), over) for run in runs.values())]
        for name, over in rows.items()
    ]
    return table(["method", *runs], cells)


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
    names = {"locum": "no labels", "mix": "case mix", "labels-5": "5 labels", "labels": "20 labels"}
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


def _pairs(run: Results) -> str:
    pairs = sorted(run.methods["source"].sites)
    initials = ["→".join(name[0].upper() for name in pair.split(" → ")) for pair in pairs]
    rows = [
        [
            row.title,
            *(f"{row.sites[pair].accuracy.value:.1f}" for pair in pairs),
            f"{row.accuracy.value:.1f}",
        ]
        for row in map(run.methods.__getitem__, ("source", "shot", "aad", "locum"))
    ]
    return table(["here, with DINOv2-small", *initials, "mean"], rows)


def _journeys(runs: Runs, rows: Mapping[str, str]) -> str:
    runs = {name: run for name, run in runs.items() if "clkm" in run.methods}
    cells = [
        [
            runs["skin"].methods[name].title,
            *(_cell(run.methods.get(name), over) for run in runs.values()),
            gain(runs["skin"].methods[name].forgetting),
        ]
        for name, over in rows.items()
        if name in runs["skin"].methods
    ]
    return table(["method", *runs, "forgotten on skin"], cells)


def _costs(run: Results) -> str:
    rows = [
        [
            row.title,
            f"{row.accuracy.value:.1f}",
            *(f"{row.facts[name]:.1f}" for name in ("seconds", "megabytes")),
        ]
        for name in ("others-all", "clear", "others-all-fedavg", "others-all-linear")
        if (row := run.methods.get(name))
    ]
    return table(["method", "skin", "CPU seconds in all", "MB a site"], rows)


if __name__ == "__main__":
    write_page(*map(Path, sys.argv[1:]))
