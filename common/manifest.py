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
    temperature: PositiveFloat
    prior: tuple[PositiveFloat, ...]  # the class shares that the probabilities assume
    decision_prior: tuple[PositiveFloat, ...]  # the flatter shares that the prediction assumes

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
    adapted_to: SiteName | None = None  # the site whose adapter the file holds

    def unused_site_name(self) -> str:
        names = (f"site-{number}" for number in count(len(self.sites) + 1))
        return next(name for name in names if name not in self.sites)

    @model_validator(mode="after")
    def _one_share_per_class(self) -> Self:
        calibration = self.calibration
        if not len(self.classes) == len(calibration.prior) == len(calibration.decision_prior):
            raise ValueError("the priors need one share for each class")
        return self
