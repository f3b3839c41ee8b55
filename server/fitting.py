"""Guides and calibration for a trained extractor and head."""

from dataclasses import dataclass

import torch
from torch import Tensor

from locum.common.bundle import Bundle
from locum.common.errors import LocumError
from locum.common.manifest import Calibration, Manifest
from locum.common.method.calibration import fit_temperature, temper
from locum.common.method.extractor import Extractor, fingerprint
from locum.common.method.guides import SourceGuides
from locum.common.method.head import Head
from locum.common.method.quantizer import Quantizer
from locum.common.method.settings import Architecture, TrainSettings
from locum.common.metrics import score
from locum.common.network import Network
from locum.server.source import SourceData


@dataclass(frozen=True)
class SourceFeatures:
    """One extractor's features of the source's images, with no augmentation."""

    data: SourceData
    train: Tensor
    val: Tensor

    @torch.no_grad()
    def fit(
        self,
        extractor: Extractor,
        head: Head,
        quantizer: Quantizer,
        architecture: Architecture,
        settings: TrainSettings,
    ) -> Bundle:
        """Guides from the train split; their radius and the temperature from the val split."""
        data = self.data
        if not self.train.isfinite().all():
            raise LocumError("Training diverged. Lower the learning rate.")
        guides = SourceGuides.fit(
            self.train, data.train.labels, len(data.classes), fingerprint(extractor)
        ).with_radius(self.val, settings.radius_quantile)
        calibration = Calibration(
            temperature=fit_temperature(
                head(self.val).class_logits, data.val.labels, guides.shares
            ),
            prior=tuple(guides.shares.tolist()),
            decision_prior=tuple(temper(guides.shares, settings.prior_power).tolist()),
        )
        manifest = Manifest(
            classes=data.classes,
            model=architecture,
            extractor_hash=guides.extractor,
            calibration=calibration,
        )
        return Bundle(manifest, extractor, head, quantizer, guides)


@torch.no_grad()
def validate(bundle: Bundle, features: Tensor, labels: Tensor) -> float:
    """Balanced accuracy in per cent. Rare classes count only where every class is rare."""
    names = [bundle.manifest.classes[index] for index in labels.tolist()]
    probabilities = Network(bundle).probabilities(features).numpy()
    metrics = score(names, probabilities, bundle.manifest)
    if metrics.balanced_accuracy is None:
        return sum(metrics.sensitivity.values()) / len(metrics.sensitivity)
    return metrics.balanced_accuracy
