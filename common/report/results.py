"""What `results.json` holds. Figures are in per cent."""

import datetime
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import computed_field, model_validator

from locum.common.config import read_stored
from locum.common.errors import InputError
from locum.common.model.provenance import Step
from locum.common.protocol.history import History, Participation
from locum.common.record import Record
from locum.common.scoring.comparison import Gain
from locum.common.scoring.intervals import Estimate, mean_over_sites
from locum.common.scoring.scores import Metrics, measure_of
from locum.common.web.notebook import framed

# In the order shown. The result comes first, so that a narrow page never loses it.
STAGE_TITLES = {
    "after_sap": "own model",
    "source_only": "source model",
    "after_rap": "after the rounds",
    "with_pool": "with the pool",
    "travelling": "shared model",
    "always_majority": "commonest class",
}
FIGURE_TITLES = {"balanced_accuracy": "Balanced accuracy", "accuracy": "Accuracy", "auroc": "AUROC"}


class SiteResult(Record):
    name: str
    role: str
    stages: dict[str, Metrics]
    gain: Gain | None = None  # of its own model over the source model
    has_own_model: bool = True  # Or else its adaptation was rejected, and it has none to score.

    @property
    def counts(self) -> dict[str, int]:
        return self.stages["source_only"].counts

    @property
    def findings(self) -> bool:
        return self.stages["source_only"].findings

    @property
    def is_varied(self) -> bool:
        """Whether it has two classes, or images with and without some finding."""
        return (
            bool(self.stages["source_only"].class_auroc) if self.findings else len(self.counts) > 1
        )

    @property
    def in_means(self) -> bool:
        """A site with one class rewards always answering it, so it is left out of means."""
        return self.role != "source" and self.has_own_model and self.is_varied

    @property
    def is_guessing(self) -> bool:
        """Whether its own model does no better than always naming one class."""
        if (own := self.shown("after_sap")) is None or not self.is_varied:
            return False
        return own <= (50 if self.findings else 100 / len(self.counts))

    def by_class(self, stage: str) -> dict[str, float]:
        """The sensitivities, or with findings the AUROCs."""
        metrics = self.stages[stage]
        return metrics.class_auroc if self.findings else metrics.sensitivity

    def shown(self, stage: str, figure: str = "headline") -> float | None:
        is_missing = stage == "after_sap" and not self.has_own_model
        return None if is_missing else getattr(self.stages[stage], figure)


class Travel(Record):
    order: tuple[str, ...]
    # Row 0 is the head before it sets out, and row i the head after the i-th visit. The first and
    # the last row hold every site, and the others the site that was visited. With findings, they
    # hold the mean AUROC.
    balanced_accuracy: tuple[dict[str, float | None], ...]

    @cached_property
    def rows(self) -> dict[str, int]:
        """The row that follows each site's visit."""
        return {site: row for row, site in enumerate(self.order, 1)}

    def forgetting(self, site: str) -> float | None:
        """Points lost between the head's visit (for the source, its start) and the end."""
        row = self.rows.get(site, 0)
        then, now = self.balanced_accuracy[row][site], self.balanced_accuracy[-1][site]
        return None if then is None or now is None or row == len(self.order) else then - now


class Embedding(Record):
    """A t-SNE of the bottleneck's output, one entry for each image."""

    sites: list[str]
    labels: list[str]
    before: list[tuple[float, float]]
    after: list[tuple[float, float]]


class Results(Record):
    format_version: int = 3
    study: str
    synthetic: bool = False
    split: str
    seed: int
    sites: tuple[SiteResult, ...]
    unanswered: tuple[str, ...] = ()  # sites that failed or were away at the finish
    participation: tuple[Participation, ...] = ()  # of every site, with figures or without
    travel: Travel | None = None
    history: History
    training_losses: dict[str, list[float]] = {}
    embedding: Embedding | None = None
    date: datetime.date | None = None  # when the report was written
    provenance: Step | None = None

    @model_validator(mode="before")
    @classmethod
    def _drop_computed(cls, given: Any) -> Any:
        """The computed figures are in the file for other programs, and are worked out anew."""
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if key not in cls.model_computed_fields}

    def _repr_html_(self) -> str:
        """A notebook shows the report."""
        from locum.common.report.page import render

        return framed(render(self))

    @property
    def targets(self) -> list[SiteResult]:
        return [site for site in self.sites if site.role != "source"]

    @property
    def findings(self) -> bool:
        return self.history.manifest.findings

    @property
    def measure(self) -> str:
        return measure_of(self.findings)

    @property
    def figure_titles(self) -> dict[str, str]:
        """The figures to show, the headline first."""
        names = ("auroc", "balanced_accuracy") if self.findings else FIGURE_TITLES
        return {name: FIGURE_TITLES[name] for name in names}

    @property
    def stages(self) -> list[str]:
        return [s for s in STAGE_TITLES if self.sites and all(s in x.stages for x in self.sites)]

    def shown(self, stage: str, figure: str = "headline") -> float | None:
        """The mean of a table's column."""
        return _mean(site.shown(stage, figure) for site in self.sites if site.in_means)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def mean_gain(self) -> Estimate | None:
        gains = [site.gain.difference for site in self.sites if site.in_means and site.gain]
        return mean_over_sites(gains) if gains else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def mean(self) -> dict[str, dict[str, float | None]]:
        """Over the target sites, by stage and then by figure."""
        return {s: {figure: self.shown(s, figure) for figure in FIGURE_TITLES} for s in self.stages}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def forgetting(self) -> dict[str, float | None]:
        return {s.name: self.travel.forgetting(s.name) for s in self.sites} if self.travel else {}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def mean_forgetting(self) -> float | None:
        """Over the source and the earlier sites."""
        lost = self.forgetting
        return _mean(lost.get(site.name) for site in self.sites if site.is_varied)


def read_results(path: Path) -> Results:
    try:
        return read_stored(Results, path)
    except InputError as error:
        raise InputError(
            f"{error} To write it anew, run `locum server finish --again`, or the same simulation."
        ) from error


def _mean(figures: Iterable[float | None]) -> float | None:
    known = [figure for figure in figures if figure is not None]
    return fmean(known) if known else None
