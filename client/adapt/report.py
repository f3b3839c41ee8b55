"""What an adaptation did, in plain words. The report stays at the site."""

from collections.abc import Iterator
from typing import Self

from torch import Tensor

from locum.client.adapt.fitting import FitSettings
from locum.client.adapt.knowledge import Knowledge
from locum.client.adapt.unlabelled import Visit
from locum.common.data.marks import names_in
from locum.common.method.examples import enclosing_class, odd_example
from locum.common.method.shift import Shift
from locum.common.model.bundle import Bundle
from locum.common.model.site import SiteModel
from locum.common.record import Record
from locum.common.scoring.answers import Answers
from locum.common.scoring.learned_from import LearnedFrom


class Change(Record):
    """What the site's model does differently on the images that it was adapted to."""

    changed: float  # the share of predictions
    shares_before: dict[str, float]
    shares_after: dict[str, float]

    @classmethod
    def between(cls, before: Bundle, after: Bundle, features: Tensor) -> Self:
        old, new = (
            Answers.of(m.manifest, m.probabilities(features).numpy()) for m in (before, after)
        )
        differs = new.errors(old.as_labels()) if new.findings else ~new.hits(old.as_labels())
        return cls(
            changed=differs.mean(),
            shares_before={name: old.calls(name).mean() for name in before.classes},
            shares_after={name: new.calls(name).mean() for name in after.classes},
        )

    def __str__(self) -> str:
        shares = ", ".join(
            f"{name} {self.shares_before.get(name, 0):.0%} to {share:.0%}"
            for name, share in self.shares_after.items()
            if share or self.shares_before.get(name)
        )
        return f"{self.changed:.0%} of the predictions changed. The shares went from: {shares}."


class AdaptationReport(Record):
    format_version: int = 3
    site: str
    images: int
    shift: Shift
    rejected: str | None = None  # the guard's reason
    steps: tuple[str, ...] = ()
    change: Change | None = None
    warnings: tuple[str, ...] = ()

    def __str__(self) -> str:
        warnings = (f"Warning: {warning}" for warning in self.warnings)
        return "\n".join([*self.steps, *([str(self.change)] if self.change else []), *warnings])


def steps_taken(
    model: SiteModel, visit: Visit, settings: FitSettings, knowledge: Knowledge, declines_pool: bool
) -> Iterator[str]:
    manifest = model.manifest
    kind, kinds = ("finding", "findings") if manifest.findings else ("class", "classes")
    if visit.foreign:
        yield "The images look unlike the source's, and were taken because some have labels."
    if settings.sap.method == "clkm":
        yield "The last layers were trained to see these images as the source's, as CLKM does."
    else:
        yield f"Each {kind} was moved to where this site's camera shows it."
    if knowledge.case_mix:
        yield f"The {kinds} are taken to be as common as the case mix says."
    elif knowledge.drawn:
        yield f"How common each {kind} is follows the labels that were drawn at random."
    elif settings.sap.method == "locum":
        yield f"How common each {kind} is was estimated. A case mix would do better."
    if declines_pool:
        yield "The held-out patients did worse with other hospitals' labels, so those are left out."
    for name in manifest.classes[len(manifest.source_classes) :]:
        origin = "this site" if name in manifest.added_here else "other sites"
        yield f"The {kind} '{name}' is new, from examples of {origin}."


def labels_used(learned: LearnedFrom, images: int, declines_pool: bool) -> Iterator[str]:
    if learned.labels:
        counts = ", ".join(f"{name} {count}" for name, count in learned.labels.items())
        yield f"It learned from {images} labelled images: {counts}."
    if learned.pool_labels and not declines_pool:
        yield f"It learned from {learned.pool_labels} images that other hospitals labelled."


def doubts(model: SiteModel, knowledge: Knowledge, features: Tensor) -> Iterator[str]:
    labelled, classes = knowledge.labelled, model.classes
    for name in model.manifest.added_here:
        rows = (n for n, row in enumerate(labelled.table) if name in names_in(row.label))
        if not (shown := labelled.at(rows)):
            continue
        if (row := odd_example(shown.values, features)) is not None:
            yield (
                f"The examples of '{name}' disagree with each other, most of all "
                f"{shown.table.rows[row].path}. Check them, or add more."
            )
        if model.manifest.findings:  # It may well lie among the others, and is no rival of theirs.
            continue
        if (other := enclosing_class(shown.values, model.guides, classes.index(name))) is not None:
            yield (
                f"The examples of '{name}' sit inside the class '{classes[other]}', so the model "
                "will confuse the two."
            )
    if notice := model.manifest.held_back_notice:
        yield notice
