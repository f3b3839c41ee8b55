"""The description that a bundle and an ONNX model both carry."""

from itertools import count
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, model_validator

from locum.common.method.settings import Architecture, Record
from locum.common.study import SiteName

MANIFEST_KEY = "locum"
NOTICE = "Research software, not a certified medical device. Do not base a diagnosis on it."


class Calibration(Record):
    temperature: PositiveFloat  # of the head
    context_temperature: PositiveFloat | None = None  # of the discriminant, where there is context
    mean_logits: tuple[float, ...]  # on the source's validation images
    prior: tuple[PositiveFloat, ...]  # the class shares that the probabilities assume
    decision_prior: tuple[PositiveFloat, ...]  # the flatter shares that the prediction assumes
    site_decision_prior: tuple[PositiveFloat, ...]  # the same, once a site has adapted

    def decide(self, probabilities: NDArray[np.floating]) -> NDArray[np.intp]:
        """The predicted classes. Under the full prior, a rare class would seldom be named."""
        return np.argmax(probabilities * np.divide(self.decision_prior, self.prior), axis=-1)


class Manifest(Record):
    format_version: int = 1
    classes: tuple[str, ...] = Field(min_length=2, max_length=1000)
    model: Architecture
    preprocessing: Literal["upright-rgb-stretch-bilinear"] = "upright-rgb-stretch-bilinear"
    extractor_hash: str
    calibration: Calibration
    shared_calibration: Calibration | None = None  # what travels on, when the above is one site's
    rap_rounds: int = 0
    sites: tuple[SiteName, ...] = ()  # those that the head has visited, in order
    adapted_to: SiteName | None = None  # the site whose adapter and correction the file holds

    def unused_site_name(self) -> str:
        names = (f"site-{number}" for number in count(len(self.sites) + 1))
        return next(name for name in names if name not in self.sites)

    @model_validator(mode="after")
    def _one_share_per_class(self) -> Self:
        for calibration in filter(None, (self.calibration, self.shared_calibration)):
            rows = [value for _, value in calibration if isinstance(value, tuple)]
            if any(len(row) != len(self.classes) for row in rows):
                raise ValueError("the calibration needs one figure for each class")
        return self
