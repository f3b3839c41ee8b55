"""The source's validation images, under simulated cameras, choose among DINOv2's outputs."""

import logging

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.settings import Pooling
from locum.common.method.vision_transformer import POOLINGS, columns_of
from locum.server.training.views import Views

log = logging.getLogger(__name__)

# Everyday objects have a separation of 0.22 or more, and lesions or cells one of up to 0.13.
_APART = 0.17


def choose_features(train: Views, val: Views) -> tuple[Pooling, ...]:
    """The class token alone serves where it plainly tells the classes apart.

    Otherwise they differ in textures, which the patch tokens keep. Those see more of the camera
    too, so validation accuracy cannot choose: it favours them even where they travel worse.
    """
    chosen = POOLINGS[:1] if separation(train, val) > _APART else POOLINGS
    log.info("The validation images chose the setting model.features = %s", list(chosen))
    return chosen


def separation(train: Views, val: Views) -> float:
    """A typical class's squared distance from the nearest other, over the variance in a class.

    Each distance is the product of one in each split, so that the noise of a mean adds nothing.
    """
    classes = val.labels.unique()
    means, val_means = (_class_means(views, classes) for views in (train, val))
    residuals = _class_tokens(val) - means[torch.searchsorted(classes, val.labels)]
    products = means @ val_means.T
    distances = products.diag()[:, None] + products.diag() - products - products.T
    nearest = distances.fill_diagonal_(torch.inf).amin(dim=1).nan_to_num(posinf=0)
    return float(nearest.median() / residuals.square().sum(dim=1).mean())


def _class_means(views: Views, classes: Tensor) -> Tensor:
    members = (classes[:, None] == views.labels) * views.weights
    return functional.normalize(members, p=1, dim=1) @ _class_tokens(views)


def _class_tokens(views: Views) -> Tensor:
    return views.values[:, columns_of(POOLINGS[:1], views.values.shape[1])].float()
