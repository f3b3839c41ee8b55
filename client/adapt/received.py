"""What the server's last visit brought, from which the site makes each of its models."""

from dataclasses import dataclass
from typing import Self

import torch

from locum.client.adapt.fitting import FitSettings
from locum.client.adapt.inputs import key_of
from locum.client.data.latest import Latest
from locum.client.folder import SiteFolder, SiteTask
from locum.common.method.statistics import Statistics
from locum.common.model.bundle import Bundle
from locum.common.model.loading import load_shared
from locum.common.model.manifest import Manifest
from locum.common.model.shared import SharedModel
from locum.common.model.tensors import (
    Tensors,
    as_arrays,
    from_arrays,
    nest,
    statistics_from,
    statistics_tensors,
)
from locum.common.protocol.summands import digest
from locum.common.record import Record
from locum.common.system.digests import files_stamp

_MODEL = Latest[tuple[SharedModel, str]]()


class _Header(Record):
    format_version: int = 1
    orders: FitSettings  # the settings, under the key by which they are stored
    pool: str = ""  # a digest, since a kill can come between this record and the model's file
    classes: tuple[str, ...] = ()  # of the site's own part


@dataclass(frozen=True)
class Received:
    model: SharedModel
    settings: FitSettings
    own_part: Statistics | None  # of the model's pool, so that the site's labels count once
    key: str  # It differs when any of these does.

    @classmethod
    def of(cls, model: SharedModel, settings: FitSettings, own_part: Statistics | None) -> Self:
        """As it would be recalled, had it been kept."""
        part = statistics_tensors(own_part) if own_part and model.pool else {}
        return cls(model, settings, own_part, key_of(model_key(model), settings, digest(part)))


def keep_received(
    folder: SiteFolder,
    model: SharedModel,
    settings: FitSettings,
    own_part: Statistics | None = None,
) -> None:
    model.store(folder.received, folder.weights)
    _MODEL.get(files_stamp(folder.received), lambda: (model, model_key(model)))
    classes = own_part.classes if own_part else ()
    header = _Header(orders=settings, pool=_pool(model), classes=classes)
    arrays = as_arrays(statistics_tensors(own_part)) if own_part and model.pool else None
    kind = {"findings": model.manifest.findings, "volumes": model.manifest.volumes}
    folder.store.put("task", SiteTask(classes=model.classes, **kind))
    folder.store.put("received", header, arrays)


def recall_received(folder: SiteFolder) -> Received | None:
    if not (header := folder.store.get("received", _Header)):
        return None

    def load() -> tuple[SharedModel, str]:
        return (model := load_shared(folder.received)), model_key(model)

    model, key = _MODEL.get(files_stamp(folder.received), load)
    part = from_arrays(folder.store.arrays("received")) if header.pool == _pool(model) else {}
    layout = header.classes, model.extractor.width, model.questions
    own = statistics_from(part, *layout) if part else None
    return Received(model, header.orders, own, key_of(key, header.orders, digest(part)))


def keep_source(folder: SiteFolder, manifest: Manifest, tensors: Tensors) -> None:
    """The model before the study, less the frozen weights that all the study's models share."""
    with folder.store.transaction():
        if folder.store.get("source", Manifest) != manifest:
            folder.store.delete("source answers")
            folder.store.put("source", manifest, as_arrays(tensors))


def recall_source(folder: SiteFolder, received: SharedModel) -> SharedModel | None:
    if not (manifest := folder.store.get("source", Manifest)):
        return None
    shared = nest({"extractor": received.extractor.state_dict()})
    return SharedModel.from_tensors(manifest, shared | from_arrays(folder.store.arrays("source")))


@torch.no_grad()
def model_key(model: Bundle) -> str:
    """The manifest holds the extractor's hash."""
    own = {name: t for name, t in model.tensors().items() if not name.startswith("extractor/")}
    return digest(own, model.manifest.model_dump_json())


def _pool(model: SharedModel) -> str:
    return digest(statistics_tensors(model.pool)) if model.pool else ""
