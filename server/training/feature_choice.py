"""The source's validation images, under simulated cameras, choose among DINOv2's outputs."""

import logging

from locum.common.method.guides import SourceGuides
from locum.common.method.settings import Pooling
from locum.common.method.vision_transformer import POOLINGS, columns_of
from locum.server.training.views import Views

log = logging.getLogger(__name__)

# Patch tokens see more of the camera than the class token does, and real cameras differ more than
# simulated ones. So they must plainly help: by this much balanced accuracy, or by this factor.
_MARGIN, _FACTOR = 0.05, 3


def choose_features(train: Views, val: Views) -> tuple[Pooling, ...]:
    alone, together = (balanced_error(names, train, val) for names in (("class",), POOLINGS))
    chosen = POOLINGS if together < max(alone - _MARGIN, alone / _FACTOR) else POOLINGS[:1]
    log.info("The validation images chose the setting model.features = %s", list(chosen))
    return chosen


def balanced_error(names: tuple[Pooling, ...], train: Views, val: Views) -> float:
    """Of the guides' discriminant, on the val split and its varied copies."""
    columns, classes = columns_of(names, train.values.shape[1]), int(train.labels.max()) + 1
    guides = SourceGuides.fit(
        train.values[:, columns].float(), train.labels, classes, "", train.weights
    )
    wrong = guides.discriminant(val.values[:, columns].float()).argmax(dim=1) != val.labels
    shares = val.weights / val.labels.bincount(val.weights)[val.labels]
    return float(wrong.float() @ shares.float() / shares.sum())
