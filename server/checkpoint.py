"""A study's whole progress in one file, so that a round or a visit counts once or not at all."""

from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from locum.common.bundle import Bundle
from locum.common.errors import InputError
from locum.common.history import History
from locum.common.state import FolderInUseError, exclusive
from locum.common.tensors import TensorError, Tensors, nest, read_tensors, unnest, write_tensors
from locum.server.folder import ServerFolder
from locum.server.registry import read_registry


@dataclass(frozen=True)
class Checkpoint:
    history: History
    bundle: Bundle
    # What each site returned in the last RAP round, for its successors in the next.
    heads: Mapping[str, Tensors] = field(default_factory=dict)
    guides: Mapping[str, Tensors] = field(default_factory=dict)

    def without(self, sites: Set[str]) -> Self:
        """Drop these sites' guides. What the weights have learned from them cannot be dropped."""
        if sites.isdisjoint([*self.bundle.site_guides, *self.heads, *self.guides]):
            return self
        kept = {name: g for name, g in self.bundle.site_guides.items() if name not in sites}
        return replace(
            self,
            bundle=replace(self.bundle, site_guides=kept),
            heads={name: head for name, head in self.heads.items() if name not in sites},
            guides={name: guides for name, guides in self.guides.items() if name not in sites},
        )

    def save(self, path: Path) -> None:
        history = self.history.model_copy(update={"manifest": self.bundle.manifest})
        groups = {"heads": nest(self.heads), "guides": nest(self.guides)}
        write_tensors(path, history, nest({"bundle": self.bundle.tensors(), **groups}))

    @classmethod
    def load(cls, path: Path) -> Self:
        history, tensors = read_tensors(path, History)
        groups = unnest(tensors)
        try:
            bundle = Bundle.from_tensors(history.manifest, groups.get("bundle", {}))
        except TensorError as error:
            raise InputError(f"{path} is damaged: {error}. Restore it from a backup.") from error
        return cls(
            history, bundle, unnest(groups.get("heads", {})), unnest(groups.get("guides", {}))
        )


def current_bundle(folder: ServerFolder) -> Bundle:
    """The bundle that the next site would be sent."""
    if not folder.checkpoint.exists():
        return Bundle.load(folder.source)
    return Checkpoint.load(folder.checkpoint).without(read_registry(folder).revoked).bundle


def drop_revoked_guides(folder: ServerFolder) -> None:
    """For a stopped server. A running one holds the folder, and drops them itself."""
    with suppress(FolderInUseError), exclusive(folder.root, wait=0):
        if folder.checkpoint.exists():
            state = Checkpoint.load(folder.checkpoint)
            state.without(read_registry(folder).revoked).save(folder.checkpoint)
