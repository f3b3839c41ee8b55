"""What a site's labelled images add to the pool."""

from torch import Tensor

from locum.client.data.features import LabelledFeatures
from locum.client.federation.noisy_statistics import noisy_statistics
from locum.common.method.statistics import (
    Statistics,
    statistics_of,
    statistics_of_means,
    without_camera,
)
from locum.common.model.shared import SharedModel
from locum.common.protocol.noise import Budget
from locum.common.protocol.summands import digest


def statistics_of_labels(
    model: SharedModel, chosen: LabelledFeatures, budget: Budget | None
) -> Statistics:
    """Of images of the source's classes."""
    classes = model.manifest.source_classes
    guides, features, labels = model.guides, chosen.values, chosen.indices(classes)
    if budget:  # With the camera left in, or each patient would move all the others' features.
        return noisy_statistics(guides, features, labels, chosen.table.groups, classes, budget)
    return statistics_of(guides, without_camera(guides, features, labels), labels, classes)


def statistics_of_class(
    model: SharedModel, chosen: LabelledFeatures, name: str, images: Tensor
) -> Statistics:
    """Of a new class's examples. They tell no more than a count and a mean.

    A finding is what sets its examples apart from the site's other `images`, whatever the camera.
    """
    mean = chosen.values.mean(dim=0)
    if model.manifest.findings:
        mean += model.guides.centre - images.mean(dim=0)
    added = {name: (len(chosen), mean)}
    return statistics_of_means(model.guides, model.manifest.source_classes, added)


def statistics_subject(model: SharedModel) -> str:
    """A digest of what the statistics are measured by. It is the same under every tail."""
    return digest({}, model.extractor.encoder.hash, model.manifest.source_classes)
