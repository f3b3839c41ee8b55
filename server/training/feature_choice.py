"""The source's images, under simulated cameras, choose among a transformer's outputs."""

import logging

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.settings import Pooling
from locum.common.method.vision_transformer import POOLINGS, columns_of
from locum.server.training.views import Views

log = logging.getLogger(__name__)

_APART = 0.17  # Everyday objects have a separation of 0.2 or more.
# The class token's separation over the patches' is about 1 or more for objects, and 0.6 or less for
# lesions, cells and radiographs.
_LEVEL = 0.8


def choose_features(train: Views, val: Views) -> tuple[Pooling, ...]:
    """The class token alone serves where it sets the classes apart about as well as the patches.

    That holds for kinds of object. Diseases differ in textures, which the patch tokens keep, even
    where the source is so easy that the class token would do at home. Findings are diseases.
    """
    if train.labels.ndim == 2:
        return POOLINGS
    alone, patches = POOLINGS[:1], POOLINGS[1:]
    is_enough = separation(train, val, alone) > max(
        _APART, _LEVEL * separation(train, val, patches)
    )
    chosen = alone if is_enough else POOLINGS
    log.info("The source's images chose the setting model.features = %s", list(chosen))
    return chosen


def separation(train: Views, val: Views, poolings: tuple[Pooling, ...]) -> float:
    """A typical class's squared distance from the nearest other, over the variance in a class.

    Each distance is the product of one in each split, so that the noise of a mean adds nothing.
    """
    classes, columns = val.labels.unique(), columns_of(poolings, val.values.shape[1])
    means, val_means = (_class_means(views, classes)[:, columns] for views in (train, val))
    residuals = val.values[:, columns] - means[torch.searchsorted(classes, val.labels)]
    products = means @ val_means.T
    distances = products.diag()[:, None] + products.diag() - products - products.T
    nearest = distances.fill_diagonal_(torch.inf).amin(dim=1).nan_to_num(posinf=0)
    return float(nearest.median() / residuals.square().sum(dim=1).mean())


def _class_means(views: Views, classes: Tensor) -> Tensor:
    members = (classes[:, None] == views.labels) * views.weights
    return functional.normalize(members, p=1, dim=1) @ views.values
