"""A study's whole progress in one file, so that a round or a visit counts once or not at all."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from locum.common.bundle import Bundle
from locum.common.errors import InputError
from locum.common.history import History
from locum.common.tensors import TensorError, Tensors, nest, read_tensors, unnest, write_tensors


@dataclass(frozen=True)
class Checkpoint:
    history: History
    bundle: Bundle
    # What each site returned in the last RAP round, for its successors in the next.
    heads: Mapping[str, Tensors] = field(default_factory=dict)
    guides: Mapping[str, Tensors] = field(default_factory=dict)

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
