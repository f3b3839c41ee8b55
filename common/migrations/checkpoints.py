"""The tensors of a checkpoint of 0.1.0 or 0.2.0, which kept new classes apart from its batches."""

from collections.abc import Mapping

from locum.common.method.statistics import statistics_of_means
from locum.common.migrations.records import INHERITED, OFFERED
from locum.common.model.shared import SharedModel
from locum.common.model.tensors import Tensors, class_means_from, unnest
from locum.common.protocol.history import History


def stored_batches(history: History, groups: Mapping[str, Tensors], bundle: SharedModel) -> Tensors:
    """A checkpoint's batches, with those that its history gained when it was upgraded."""
    batches, width = dict(groups.get("batches", {})), bundle.extractor.width
    for site, tensors in unnest(groups.get("offers", {})).items():
        parts = {} if site == INHERITED else {site: OFFERED}
        own = {n: b.new_classes for n, b in enumerate(history.batches, 1) if b.parts == parts}
        means = class_means_from([name for names in own.values() for name in names], tensors, width)
        for number, names in own.items():
            added = {name: means[name] for name in names}
            statistics = statistics_of_means(bundle.guides, bundle.manifest.source_classes, added)
            batches[str(number)] = statistics.flat()
    return batches
