"""A study's state, which rounds and visits move on."""

import logging
from collections.abc import Iterable, Mapping, Set
from functools import cached_property

from locum.common.data.text import match_classes
from locum.common.model.computing import choose_device
from locum.common.model.loading import load_shared
from locum.server.folder import ServerFolder
from locum.server.study.checkpoint import Checkpoint
from locum.server.study.strategy import RapStrategy

log = logging.getLogger(__name__)


class Coordinator:
    """Every change is checkpointed before it is acted on, so a new Coordinator carries on."""

    def __init__(self, folder: ServerFolder) -> None:
        self.folder, self.study = folder, folder.config.study
        self.source, device = load_shared(folder.source), choose_device(folder.config.device)
        self.source.extractor.to(device)
        self._approved = self.study.federation.new_classes
        if folder.checkpoint.exists():
            self.state = Checkpoint.load(folder)
            self.state.bundle.extractor.to(device)
            done = len(self.state.history.rounds), len(self.state.history.visits)
            log.info("Resuming after %d rounds and %d visits", *done)
        else:
            self.commit(Checkpoint.first(self.source, self.strategy.source_validation))

    @cached_property
    def strategy(self) -> RapStrategy:
        study, folder = self.study, self.folder
        manifest = self.source.manifest
        table = study.source.open(folder.config.source_data, manifest.split_rule, manifest)
        limit = study.federation.max_update
        return RapStrategy(self.source, table, study, max_update=limit, cache=folder.cache)

    @property
    def approved_classes(self) -> tuple[str, ...]:
        """The new classes that a round asks for."""
        manifest = self.state.bundle.manifest
        names = dict.fromkeys([*manifest.added, *match_classes(self._approved, manifest.classes)])
        return tuple(name for name in names if name not in manifest.source_classes)

    def forget(self, sites: Set[str]) -> None:
        if (state := self.state.without(sites)) is not self.state:
            self.publish(state)

    def note_offers(self, offers: Mapping[str, Mapping[str, int]]) -> None:
        """The new classes that these sites now have, each spelled as it was first."""
        known = self.state.history.offers
        for site, given in offers.items():
            names = match_classes(given, [*self.approved_classes, *self.state.history.offered])
            own = dict(zip(names, given.values(), strict=True))
            own = {
                name: count
                for name, count in own.items()
                if name not in self.source.manifest.source_classes
            }
            if own != known.get(site, {}):
                if new := own.keys() - {*self.approved_classes, *known.get(site, {})}:
                    log.info("%s offers new classes: %s", site, ", ".join(sorted(new)))
                known = {name: them for name, them in {**known, site: own}.items() if them}
                self.commit(self.state.noting(offers=known))

    def approve(self, names: Iterable[str]) -> None:
        agreed = self.study.federation.new_classes
        self._approved = (*agreed, *match_classes(names, agreed))
        if (state := self.state.approving(self._approved)) is not self.state:
            self.publish(state)

    def publish(self, state: Checkpoint) -> None:
        """Commit, as the next version if the model has changed."""
        if state is not self.state:
            self.commit(state.after(self.state))

    def commit(self, state: Checkpoint) -> None:
        state.save(self.folder)
        self.state = state
