"""What a site knows of itself, beside its unlabelled images."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from locum.client.data.case_mix import class_shares, prevalences
from locum.client.data.features import LabelledFeatures
from locum.common.data.text import match_classes
from locum.common.errors import InputError
from locum.common.method.statistics import ClassMeans, Statistics
from locum.common.model.manifest import MAX_CLASSES
from locum.common.model.shared import SharedModel


@dataclass(frozen=True)
class Knowledge:
    case_mix: Mapping[str, float] | None = None
    labelled: LabelledFeatures = field(default_factory=LabelledFeatures)  # new classes' too
    held_out: LabelledFeatures = field(default_factory=LabelledFeatures)  # They judge the pool.
    contributed: Statistics | None = None  # the site's own part of the pool
    earlier_classes: ClassMeans = field(default_factory=dict)  # whose examples are gone
    order: tuple[str, ...] = ()  # the classes of its last model, which keep their places
    drawn: frozenset[str] = frozenset()  # the digests of those labels that were drawn at random
    critical: frozenset[str] = frozenset()  # the classes for which it has chosen an alert

    def new_classes(self, model: SharedModel) -> tuple[str, ...]:
        """Those that the site has shown, and the source lacks."""
        shown = dict.fromkeys([*self.earlier_classes, *self.labelled.table.counts()])
        return tuple(name for name in shown if name not in model.manifest.source_classes)

    def classes(self, model: SharedModel) -> tuple[str, ...]:
        later = (*model.manifest.added, *self.new_classes(model))
        in_order = dict.fromkeys(name for name in (*self.order, *later) if name in later)
        if len(classes := (*model.manifest.source_classes, *in_order)) > MAX_CLASSES:
            raise InputError(f"A model holds at most {MAX_CLASSES} classes.")
        return classes

    def shares(self, model: SharedModel) -> list[float] | None:
        """The case mix, with one share for each class. A finding that it leaves out has NaN."""
        if not self.case_mix:
            return None
        if model.manifest.findings:
            stated = prevalences(self.case_mix, self.classes(model))
            return [stated.get(name, math.nan) for name in self.classes(model)]
        return class_shares(self.case_mix, self.classes(model), self.new_classes(model))

    def with_only(self, labelled: LabelledFeatures, model: SharedModel) -> Self:
        """With a part of its labels. A new class that loses all of its own leaves the case mix."""
        fewer, mix = replace(self, labelled=labelled), self.case_mix or {}
        if model.manifest.findings:
            mix = prevalences(mix, self.classes(model))
        shares = zip(match_classes(mix, self.classes(model)), mix.values(), strict=True)
        left = set(fewer.classes(model))
        kept = {name: share for name, share in shares if name in left}
        is_left = model.manifest.findings or any(kept.values())
        return replace(fewer, case_mix=kept if is_left else None)
