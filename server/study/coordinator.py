"""A study's state, which `rounds`, `batches` and `visits` move on. No Flower."""

import logging
from collections.abc import Sequence, Set
from functools import cached_property

from locum.common.data.text import match_classes
from locum.common.model.computing import choose_device
from locum.common.model.loading import load_shared
from locum.common.model.shared import SharedModel
from locum.server.folder import ServerFolder
from locum.server.study.aggregation import Aggregator
from locum.server.study.checkpoint import Checkpoint
from locum.server.training.source_data import load_source

log = logging.getLogger(__name__)


class Coordinator:
    """Every change is checkpointed before it is acted on, so a new Coordinator carries on."""

    def __init__(self, folder: ServerFolder, aggregator: Aggregator | None = None) -> None:
        if aggregator:
            self.aggregator = aggregator
        self.folder = folder
        self.study = folder.config.study
        resumed = Checkpoint.resume(folder) if folder.checkpoint.exists() else None
        bundle = resumed.bundle if resumed else load_shared(folder.source)
        self._extractor = bundle.extractor.to(choose_device(folder.config.device))
        self._manifest = bundle.manifest
        if resumed:
            self.state = resumed
            done = len(resumed.history.rounds), len(resumed.history.visits)
            log.info("Resuming after %d rounds and %d visits", *done)
        else:
            self.state = Checkpoint.first(bundle, self.aggregator.validate(bundle))
            self.state.commit(folder, None)

    @cached_property
    def aggregator(self) -> Aggregator:
        table = self.study.source.open(self.folder.config.source_data, self._manifest.split_rule)
        data = load_source(table, self._manifest.form, self._manifest.source_classes)
        return Aggregator(data, self._extractor, self.study, self.folder.cache)

    @cached_property
    def source(self) -> SharedModel:
        source = load_shared(self.folder.source)
        source.extractor.to(self._extractor.device)
        return source

    @cached_property
    def source_validation(self) -> float:
        """What a round is held against. It is scored here, so that both are scored alike."""
        return self.aggregator.validate(self.source)

    @cached_property
    def federated_validation(self) -> float:
        """The same for a site's head, once the rounds have ended."""
        federated = (
            load_shared(self.folder.federated) if self.folder.federated.exists() else self.source
        )
        federated.extractor.to(self._extractor.device)
        return self.aggregator.validate(federated.with_pool(self.state.inherited))

    @property
    def next_round(self) -> int | None:
        """Counted from 1. None once RAP has ended."""
        done = len(self.state.history.rounds)
        return None if self.state.history.rap_ended or done >= self.study.rounds else done + 1

    @property
    def next_visit(self) -> int:
        return len(self.state.history.visits) + 1

    def forget(self, sites: Set[str]) -> None:
        if (state := self.state.without(sites)) is not self.state:
            self.commit(state)

    def approve(self, names: Sequence[str]) -> None:
        before = self.state.bundle.manifest.added
        state = self.state.approving([*names, *self.study.federation.new_classes])
        if state is not self.state:
            self.commit(state)
            later = state.bundle.manifest.added[len(before) :]
            log.info("New classes travel from now on: %s", ", ".join(later))

    @property
    def approved_classes(self) -> list[str]:
        """Those that travel, and those that the study has agreed on."""
        manifest = self.state.bundle.manifest
        agreed = match_classes(self.study.federation.new_classes, manifest.classes)
        names = dict.fromkeys([*manifest.added, *agreed])
        return [name for name in names if name not in manifest.source_classes]

    def commit(self, state: Checkpoint) -> None:
        state.commit(self.folder, self.state)
        self.state = state
