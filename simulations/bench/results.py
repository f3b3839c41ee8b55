"""What a benchmark's `results.json` holds. Figures are in per cent, and gains in points."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from locum.common.record import Record
from locum.common.scoring.intervals import Estimate
from locum.simulations.bench.interface import Method
from locum.simulations.bench.scoring import Column, Scorer
from locum.simulations.bench.student import RULES

Done = Mapping[str, Mapping[str, Column]]  # by method and site


class SiteRow(Record):
    accuracy: Estimate
    gains: dict[str, Estimate]  # by the row that it is compared with, on the same images
    log_loss: float
    setting: dict[str, Any]
    facts: dict[str, float]


class Row(Record):
    title: str
    group: str
    accuracy: Estimate  # balanced, but plain under the protocol `pairs`
    gains: dict[str, Estimate]
    auroc: float
    log_loss: float
    forgetting: Estimate | None  # what a site loses from its visit to the journey's end
    facts: dict[str, float]  # the share of refused adaptations, and any seconds and megabytes
    sites: dict[str, SiteRow]


class Results(Record):
    format_version: int = 2
    study: str
    synthetic: bool
    protocol: str
    split: str
    methods: dict[str, Row]
    one_class: dict[str, dict[str, SiteRow]] = {}  # by method and site, for those in no mean
    membership: dict[str, Estimate] = {}  # the test's AUROC, by what it was given


def site_rows(name: str, beside: Sequence[str], done: Done, scorer: Scorer) -> dict[str, SiteRow]:
    return {
        title: SiteRow(
            accuracy=scorer.accuracy([own]),
            gains={other: _gain({title: own}, done[other], scorer) for other in beside},
            log_loss=own.log_loss(),
            setting=_setting(own),
            facts=own.facts(),
        )
        for title, own in done[name].items()
    }


def summarise(method: Method, done: Done, scorer: Scorer) -> Row:
    columns = done[method.name]
    others = [n for n in ("source", "locum", *method.beside) if n in done and n != method.name]
    sites = site_rows(method.name, others, done, scorer)
    # The last site of a journey has had no time to be forgotten.
    earlier = [own for own in list(columns.values())[:-1] if "at_end" in own.runs[0].arrays]
    losses = [(own.site, own.hits(), own.hits("at_end")) for own in earlier]
    facts = [site.facts for site in sites.values()]
    return Row(
        title=method.title,
        group=method.group,
        accuracy=scorer.accuracy(columns.values()),
        gains={name: _gain(columns, done[name], scorer) for name in others},
        auroc=fmean(own.auroc() for own in columns.values()),
        log_loss=fmean(own.log_loss() for own in columns.values()),
        forgetting=scorer.difference(losses) if losses else None,
        facts={name: fmean(own[name] for own in facts) for name in facts[0]},
        sites=sites,
    )


def _gain(columns: Mapping[str, Column], over: Mapping[str, Column], scorer: Scorer) -> Estimate:
    return scorer.difference((own.site, own.hits(), over[t].hits()) for t, own in columns.items())


def _setting(column: Column) -> dict[str, Any]:
    has_rules = len(column.runs[0].arrays["predictions"]) > 1
    return {**column.setting, **({"decides under": RULES[column.rule]} if has_rules else {})}
