"""A study's whole progress in one file, so that a round or a visit counts once or not at all."""

from collections.abc import Collection, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add
from pathlib import Path
from typing import Self

import torch

from locum.common.data.text import match_classes
from locum.common.errors import InputError
from locum.common.method.statistics import ClassMeans, Statistics, statistics_of_means
from locum.common.migrations.bundles import checkpoint_batches
from locum.common.model.loading import bundle_from, load_shared
from locum.common.model.shared import SharedModel
from locum.common.model.tensors import (
    TensorError,
    Tensors,
    check_like,
    class_means_from,
    class_means_tensors,
    nest,
    read_tensors,
    unnest,
    write_tensors,
)
from locum.common.protocol.history import Batch, History
from locum.common.protocol.messages import Holding
from locum.common.protocol.summands import classes_digest, digest
from locum.common.system.state_folders import FolderInUseError, exclusive
from locum.server.deploy.registry import read_registry
from locum.server.folder import ServerFolder

FROZEN = ("extractor/encoder.",)


def without(tensors: Tensors, prefixes: tuple[str, ...]) -> Tensors:
    return {name: tensor for name, tensor in tensors.items() if not name.startswith(prefixes)}


@dataclass(frozen=True)
class Checkpoint:
    history: History
    bundle: SharedModel  # whose pool is the sum of the batches and the approved offers
    # What each site returned in the last RAP round, for its successors in the next.
    heads: Mapping[str, Tensors] = field(default_factory=dict)
    guides: Mapping[str, Tensors] = field(default_factory=dict)
    step: Tensors = field(default_factory=dict)  # from `history.stepped_from` to the bundle
    offers: Mapping[str, ClassMeans] = field(default_factory=dict)  # new classes, by site
    batches: Mapping[int, Statistics] = field(default_factory=dict)  # the pooled ones, by number

    @classmethod
    def first(cls, source: SharedModel, validation: float) -> Self:
        state = cls(History(manifest=source.manifest, source_validation=validation), source)
        return state._inheriting(source.pool) if source.pool else state

    def delivery(self, holding: Holding | None) -> tuple[Tensors, Tensors]:
        """The bundle's tensors and the step that a site needs, given what it holds."""
        tensors, extractor = self.bundle.tensors(), self.bundle.extractor
        if holding is None or holding.frozen_hash != extractor.encoder.hash:
            return tensors, {}
        is_current = holding.extractor_hash == self.bundle.manifest.extractor_hash
        is_behind = not is_current and holding.extractor_hash == self.history.stepped_from
        held = ("extractor/",) if is_current or is_behind else FROZEN
        return without(tensors, held), self.step if is_behind else {}

    def noting(self, **entries: object) -> Self:
        return replace(self, history=self.history.model_copy(update=entries))

    @property
    def inherited(self) -> Statistics | None:
        """The pool that the source bundle came with."""
        batches = self.history.batches
        return self.batches[1] if batches and not batches[0].parts else None

    @cached_property
    def travelling_offers(self) -> dict[str, ClassMeans]:
        """The approved part of each site's offer."""
        added = self.bundle.manifest.added
        parts = {
            s: {n: g for n, g in given.items() if n in added} for s, given in self.offers.items()
        }
        return {site: given for site, given in parts.items() if given}

    @cached_property
    def pool_stamp(self) -> str:
        """It changes when this study changes the pool, and is empty before."""
        numbers = [number for number in self.batches if self.history.batches[number - 1].parts]
        offers = {site: classes_digest(given) for site, given in self.travelling_offers.items()}
        return digest({}, sorted(numbers), offers) if numbers or offers else ""

    def adding(self, batch: Batch, statistics: Statistics | None = None) -> Self:
        """Only a batch that is pooled comes with its statistics."""
        state = self.noting(batches=(*self.history.batches, batch))
        if statistics is None:
            return state
        number = len(state.history.batches)
        return replace(state, batches={**self.batches, number: statistics})._pooled(())

    def offering(self, site: str, guides: ClassMeans) -> Self:
        """With these in place of the new classes that the site offered before."""
        offers = {name: given for name, given in {**self.offers, site: guides}.items() if given}
        counts = {s: {name: g[0] for name, g in given.items()} for s, given in offers.items()}
        return replace(self.noting(offers=counts), offers=offers)._pooled(())

    def approving(self, names: Collection[str]) -> Self:
        """Those of these classes that sites offer join the ones that travel."""
        waiting = [name for name in self.history.offered if name not in self.bundle.manifest.added]
        chosen = [name for name in match_classes(names, waiting) if name in waiting]
        return self._pooled(chosen) if chosen else self

    def _pooled(self, approved: Collection[str]) -> Self:
        """A class that no site gives any more keeps its place, and is never named."""
        bundle, source = self.bundle, self.bundle.manifest.source_classes
        classes = tuple(dict.fromkeys([*bundle.manifest.classes, *approved]))
        total = reduce(
            add, self.batches.values(), Statistics.empty(classes, bundle.extractor.width)
        )
        sites = {site for number in self.batches for site in self.history.batches[number - 1].parts}
        for site, given in self.offers.items():
            if travelling := {name: own for name, own in given.items() if name in total.classes}:
                total += statistics_of_means(bundle.guides, source, travelling)
                sites.add(site)
        count = len(sites) + self.history.inherited_sites
        return replace(self, bundle=bundle.with_pool(total, count))

    def _inheriting(self, pool: Statistics) -> Self:
        manifest = self.bundle.manifest
        batch = Batch(
            parts={},
            new_classes=pool.classes[len(manifest.source_classes) :],
            secure=False,
            state="pooled",
            images=round(float(pool.counts.sum())),
        )
        return self.noting(inherited_sites=manifest.pool_sites).adding(batch, pool)

    def without(self, sites: Set[str]) -> Self:
        """Drop these sites' guides and batches. What the weights have learned cannot be dropped.

        A sum cannot be taken apart, so the other sites' labels in those batches go too.
        """
        numbered = dict(enumerate(self.history.batches, 1))
        gone = {number for number in self.batches if sites & numbered[number].parts.keys()}
        known = [*self.bundle.site_guides, *self.heads, *self.guides, *self.offers]
        if not gone and sites.isdisjoint(known):
            return self
        numbered |= {n: numbered[n].model_copy(update={"state": "withdrawn"}) for n in gone}
        kept = {name: g for name, g in self.bundle.site_guides.items() if name not in sites}
        state = replace(
            self.noting(batches=tuple(numbered.values())),
            bundle=replace(self.bundle, site_guides=kept),
            heads={name: head for name, head in self.heads.items() if name not in sites},
            guides={name: guides for name, guides in self.guides.items() if name not in sites},
            batches={number: b for number, b in self.batches.items() if number not in gone},
        )
        for site in sites & self.offers.keys():
            state = state.offering(site, {})
        return state._pooled(())

    def commit(self, folder: ServerFolder, before: "Checkpoint | None") -> None:
        """The federated model follows the pool. It goes first, or a kill could leave it stale."""
        if before and before.history.rap_ended and self.pool_stamp != before.pool_stamp:
            self._pass_pool_on(folder)
        self.save(folder.checkpoint)

    @classmethod
    def resume(cls, folder: ServerFolder) -> Self:
        """A kill during a commit can leave the federated model with a batch that never counted."""
        state = cls.load(folder.checkpoint)
        if folder.federated.exists() and (carried := load_shared(folder.federated).pool):
            counted = state.bundle.pool
            if not counted or carried.counts.sum() > counted.counts.sum() + 0.5:
                state._pass_pool_on(folder)
        return state

    def _pass_pool_on(self, folder: ServerFolder) -> None:
        federated = load_shared(folder.federated) if folder.federated.exists() else self.bundle
        pooled = federated.with_pool(self.bundle.pool, self.bundle.manifest.pool_sites)
        pooled.store(folder.federated)

    def save(self, path: Path) -> None:
        history = self.history.model_copy(update={"manifest": self.bundle.manifest})
        groups = {"heads": nest(self.heads), "guides": nest(self.guides), "step": self.step}
        groups["offers"] = nest({site: class_means_tensors(g) for site, g in self.offers.items()})
        groups["batches"] = {str(number): batch.flat() for number, batch in self.batches.items()}
        write_tensors(path, history, nest({"bundle": self.bundle.tensors(), **groups}))

    @classmethod
    def load(cls, path: Path) -> Self:
        history, tensors = read_tensors(path, History)
        groups = unnest(tensors)
        try:
            bundle = bundle_from(history.manifest, groups.get("bundle", {})).travelling()
            stored, width = unnest(groups.get("offers", {})), bundle.extractor.width
            offers = {
                s: class_means_from(n, stored.get(s, {}), width) for s, n in history.offers.items()
            }
            batches = _batches_from(history, checkpoint_batches(history, groups, bundle), bundle)
        except TensorError as error:
            raise InputError(f"{path} is damaged: {error}. Restore it from a backup.") from error
        heads, guides = (unnest(groups.get(name, {})) for name in ("heads", "guides"))
        return cls(history, bundle, heads, guides, groups.get("step", {}), offers, batches)


def _batches_from(history: History, tensors: Tensors, bundle: SharedModel) -> dict[int, Statistics]:
    source, width = bundle.manifest.source_classes, bundle.extractor.width
    classes = {
        str(number): source + batch.new_classes
        for number, batch in enumerate(history.batches, 1)
        if batch.state == "pooled"
    }
    lengths = {key: Statistics.flat_length(len(names), width) for key, names in classes.items()}
    check_like(tensors, {k: torch.empty(n).double() for k, n in lengths.items()}, "the batches")
    return {int(k): Statistics.from_flat(tensors[k], names, width) for k, names in classes.items()}


def current_bundle(folder: ServerFolder) -> SharedModel:
    """The bundle that the next site would be sent."""
    if not folder.checkpoint.exists():
        return load_shared(folder.source)
    registry = read_registry(folder)
    state = Checkpoint.load(folder.checkpoint).without(registry.revoked)
    return state.approving([*registry.approved, *folder.config.study.federation.new_classes]).bundle


def drop_revoked(folder: ServerFolder) -> None:
    """For a stopped server. A running one holds the folder, and drops them itself."""
    with suppress(FolderInUseError), exclusive(folder.root, wait=0):
        if folder.checkpoint.exists():
            state = Checkpoint.resume(folder)
            state.without(read_registry(folder).revoked).commit(folder, state)
