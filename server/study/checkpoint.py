"""A study's whole progress in one file, so that a round or a visit counts once or not at all."""

from collections.abc import Collection, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from typing import Self

import torch

from locum.common.data.text import match_classes
from locum.common.errors import InputError
from locum.common.method.statistics import Statistics
from locum.common.migrations.checkpoints import stored_batches
from locum.common.model.loading import bundle_from, load_shared
from locum.common.model.shared import SharedModel
from locum.common.model.tensors import (
    TensorError,
    Tensors,
    check_like,
    nest,
    read_tensors,
    unnest,
    write_tensors,
)
from locum.common.protocol.history import Batch, History, RoundRecord
from locum.common.protocol.travelling import encoder_tensors, without_encoder
from locum.common.system.state_folders import FolderInUseError, exclusive
from locum.server.deploy.registry import read_registry
from locum.server.folder import ServerFolder


@dataclass(frozen=True)
class Checkpoint:
    history: History
    bundle: SharedModel  # the current version, with the head as it travels
    batches: Mapping[int, Statistics] = field(default_factory=dict)  # by number, until withdrawn

    @classmethod
    def first(cls, source: SharedModel, validation: float) -> Self:
        manifest, pool = source.manifest, source.pool
        state = cls(History(manifest=manifest, source_validation=validation), source)
        if not pool:
            return state
        batch = Batch(
            parts={}, new_classes=manifest.added, secure=False, state="pooled", images=pool.images
        )
        return state.noting(inherited_sites=manifest.pool_sites).adding(batch, pool)

    def delivery(self, encoder: str | None) -> Tensors:
        """The tensors that a site needs, given the hash of the encoder that it holds."""
        has_encoder = encoder == self.bundle.extractor.encoder.hash
        return without_encoder(self.bundle) if has_encoder else self.bundle.tensors()

    def noting(self, **entries: object) -> Self:
        return replace(self, history=self.history.model_copy(update=entries))

    def recording(self, record: RoundRecord) -> Self:
        return self.noting(rounds=(*self.history.rounds, record))

    def after(self, earlier: Self) -> Self:
        """With the next version's number, if the tail or the pool has changed."""
        now, then = (
            (state.bundle.manifest.rap_rounds, state.bundle.classes, [*state.pooled])
            for state in (self, earlier)
        )
        return self.noting(version=earlier.history.version + (now != then))

    @property
    def inherited(self) -> Statistics | None:
        """The pool that the source bundle came with."""
        batches = self.history.batches
        return self.batches[1] if batches and not batches[0].parts else None

    @property
    def pooled(self) -> dict[int, Statistics]:
        """The batches in the pool, which takes in no class that is not approved."""
        classes = set(self.bundle.classes)
        return {number: b for number, b in self.batches.items() if classes >= set(b.classes)}

    def adding(self, batch: Batch, statistics: Statistics | None = None) -> Self:
        """Only a batch that is pooled comes with its statistics."""
        number, batches = self.history.number_for(batch), self.history.batches
        state = self.noting(batches=(*batches[: number - 1], batch, *batches[number:]))
        if statistics is None:
            return state
        state = replace(state, batches={**self.batches, number: statistics})
        return state._with_pool(batch.new_classes)

    def approving(self, names: Collection[str]) -> Self:
        """Any batch that waits for one of these classes enters the pool."""
        known = self.bundle.classes
        waiting = [name for b in self.batches.values() for name in b.classes if name not in known]
        chosen = [name for name in match_classes(names, waiting) if name in waiting]
        return self._with_pool(chosen) if chosen else self

    def without(self, sites: Set[str]) -> Self:
        """Drop these sites' guides and batches. What the weights have learned cannot be dropped.

        A sum cannot be taken apart, so the other sites' labels in those batches go too.
        """
        numbered, offers = dict(enumerate(self.history.batches, 1)), self.history.offers
        gone = {
            n for n in (*self.batches, *self.history.opening) if sites & numbered[n].parts.keys()
        }
        if not gone and sites.isdisjoint([*self.bundle.site_guides, *offers]):
            return self
        numbered |= {n: numbered[n].model_copy(update={"state": "withdrawn"}) for n in gone}
        guides = {name: g for name, g in self.bundle.site_guides.items() if name not in sites}
        offers = {name: given for name, given in offers.items() if name not in sites}
        return replace(
            self.noting(batches=tuple(numbered.values()), offers=offers),
            bundle=replace(self.bundle, site_guides=guides),
            batches={number: b for number, b in self.batches.items() if number not in gone},
        )._with_pool(())

    def _with_pool(self, approved: Collection[str]) -> Self:
        """A class that no site gives any more keeps its place, and is never named."""
        classes = tuple(dict.fromkeys([*self.bundle.classes, *approved]))
        kept = {n: b for n, b in self.batches.items() if set(b.classes) <= set(classes)}
        empty = Statistics.empty(classes, self.bundle.extractor.width, self.bundle.questions)
        total = reduce(add, kept.values(), empty)
        sites = {site for number in kept for site in self.history.batches[number - 1].parts}
        count = len(sites) + self.history.inherited_sites
        return replace(self, bundle=self.bundle.with_pool(total, count))

    def __post_init__(self) -> None:
        if self.history.manifest is not self.bundle.manifest:
            history = self.history.model_copy(update={"manifest": self.bundle.manifest})
            object.__setattr__(self, "history", history)

    def save(self, folder: ServerFolder) -> None:
        """Less the encoder, which never changes, and which the folder's source model holds."""
        batches = {str(number): batch.flat() for number, batch in self.batches.items()}
        groups = {"bundle": without_encoder(self.bundle), "batches": batches}
        write_tensors(folder.checkpoint, self.history, nest(groups))

    @classmethod
    def load(cls, folder: ServerFolder) -> Self:
        history, tensors = read_tensors(path := folder.checkpoint, History)
        groups, encoder = unnest(tensors), encoder_tensors(load_shared(folder.source))
        try:
            bundle = bundle_from(history.manifest, encoder | groups.get("bundle", {})).travelling()
            batches = _batches_from(history, stored_batches(history, groups, bundle), bundle)
        except TensorError as error:
            raise InputError(f"{path} is damaged: {error}. Restore it from a backup.") from error
        return cls(history, bundle, batches)


def _batches_from(history: History, tensors: Tensors, bundle: SharedModel) -> dict[int, Statistics]:
    source, layout = bundle.manifest.source_classes, (bundle.extractor.width, bundle.questions)
    classes = {
        str(number): source + batch.new_classes
        for number, batch in enumerate(history.batches, 1)
        if batch.state == "pooled"
    }
    lengths = {key: Statistics.flat_length(len(names), *layout) for key, names in classes.items()}
    check_like(tensors, {k: torch.empty(n).double() for k, n in lengths.items()}, "the batches")
    return {
        int(k): Statistics.from_flat(tensors[k], names, *layout) for k, names in classes.items()
    }


def current_bundle(folder: ServerFolder) -> SharedModel:
    """The bundle that the next site would be sent."""
    if not folder.checkpoint.exists():
        return load_shared(folder.source)
    registry = read_registry(folder)
    state = Checkpoint.load(folder).without(registry.revoked)
    return state.approving([*registry.approved, *folder.config.study.federation.new_classes]).bundle


def drop_revoked(folder: ServerFolder) -> None:
    """For a stopped server. A running one holds the folder, and drops them itself."""
    folder.federated.unlink(missing_ok=True)  # A simulation's copy of the model would keep them.
    with suppress(FolderInUseError), exclusive(folder.root, wait=0):
        if folder.checkpoint.exists():
            state = Checkpoint.load(folder)
            state.without(read_registry(folder).revoked).after(state).save(folder)
