"""The benchmark from end to end."""

import logging
from collections.abc import Sequence
from pathlib import Path

from locum.common.config import write_stored
from locum.common.system.files import write_file
from locum.common.system.state_folders import exclusive
from locum.simulations.bench.estimators import EstimatorFactory, rows_of
from locum.simulations.bench.interface import Method
from locum.simulations.bench.membership import membership
from locum.simulations.bench.methods import MEMBERSHIP, choose_methods
from locum.simulations.bench.new_classes import NewClasses, measure
from locum.simulations.bench.protocols import Protocol, lay_out, lay_out_one_class
from locum.simulations.bench.results import Results, SiteRow, site_rows, summarise
from locum.simulations.bench.runs import run_method
from locum.simulations.bench.scoring import Scorer
from locum.simulations.bench.sweep import sweep
from locum.simulations.bench.tables import new_class_table, sweep_table, tables
from locum.simulations.simulation import Simulation

log = logging.getLogger(__name__)

DEFAULT_STUDY = Path(__file__).parents[1] / "studies" / "skin.toml"


def run_benchmark(
    given: Simulation,
    protocol: Protocol,
    names: Sequence[str] = (),
    estimator: EstimatorFactory | None = None,
) -> str:
    """Write `results.json` and `tables.md`, and return the tables."""
    study, methods, done = given.plan, choose_methods(names), {}
    methods += rows_of(estimator) if estimator else []
    with exclusive(given.out):
        benchmark = lay_out(given, protocol)
        scorer = Scorer(benchmark)
        for number, method in enumerate(methods, 1):
            log.info("%d of %d: %s", number, len(methods), method.title)
            done[method.name] = scorer.choose(method, run_method(benchmark, method))
        results = Results(
            study=study.name,
            synthetic=study.synthetic,
            protocol=protocol,
            split=study.score_on,
            methods={method.name: summarise(method, done, scorer) for method in methods},
            one_class=_at_one_class_sites(given, protocol, methods),
            membership=membership(benchmark.folds[0]) if {"all", MEMBERSHIP} & set(names) else {},
        )
        write_stored(given.out / "results.json", results)
        write_file(given.out / "tables.md", tables(results))
    return tables(results)


def _at_one_class_sites(
    given: Simulation, protocol: Protocol, methods: Sequence[Method]
) -> dict[str, dict[str, SiteRow]]:
    if not (benchmark := lay_out_one_class(given, protocol)):
        return {}
    scorer, chosen = Scorer(benchmark), [m for m in methods if m.name in ("source", "locum")]
    done = {m.name: scorer.choose(m, run_method(benchmark, m)) for m in chosen}
    return {name: site_rows(name, ["source"], done, scorer) for name in done}


def run_sweep(
    given: Simulation, protocol: Protocol, draws: int, estimator: EstimatorFactory | None = None
) -> str:
    """Write `sweep.json` and `sweep.md`, and return the table."""
    with exclusive(given.out):
        results = sweep(lay_out(given, protocol), draws, estimator)
        write_stored(given.out / "sweep.json", results)
        write_file(given.out / "sweep.md", sweep_table({results.study: results}))
    return sweep_table({results.study: results})


def run_new_classes(given: Simulation, protocol: Protocol, withheld: Sequence[str]) -> str:
    """The source lacks the first class, then the first two, and so on."""
    study = given.plan
    dict(given.open_tables())[study.source.name].without(withheld)  # A misspelling fails now.
    if given.source:
        log.warning("--source is passed over, since the source model must lack these classes.")
    with exclusive(given.out):
        steps = [withheld[:count] for count in range(1, len(withheld) + 1)]
        stages = [measure(lay_out(given, protocol, some), some) for some in steps]
        results = NewClasses(study=study.name, synthetic=study.synthetic, stages=stages)
        write_stored(given.out / "new-classes.json", results)
        write_file(given.out / "new-classes.md", new_class_table([results]))
    return new_class_table([results])
