"""A researcher's own estimator, in the place of Locum's `SiteAdapter`."""

import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from locum.common.errors import InputError
from locum.common.method.labels import Labelled
from locum.common.model.shared import SharedModel
from locum.simulations.bench.interface import Answer, Fold, Method, Rows, Trial, at_each_site


class Estimator(Protocol):
    """Classes are indices into the source model's. Nothing here is told a scored image's label."""

    def fit(self, features: Tensor, labels: Labelled | None, case_mix: Tensor | None, /) -> object:
        """`features` are all of the site's images, and `labels` those of them that have one."""

    def predict_proba(self, features: Tensor, /) -> Tensor: ...

    def predict(self, features: Tensor, /) -> Tensor: ...


EstimatorFactory = Callable[[SharedModel], Estimator]


def named(name: str | None) -> EstimatorFactory | None:
    """From MODULE:NAME. As with `python -m`, the module may lie in the current folder."""
    if name is None:
        return None
    sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot load the estimator '{name}': {error}.") from error


def answer_of(
    factory: EstimatorFactory, fold: Fold, trial: Trial, rows: Rows, mix: Tensor | None = None
) -> Answer:
    """Of an estimator that is fitted to the trial's images, and to the labels of these `rows`."""
    features, asked = trial.images.features, trial.asked.features
    labels = Labelled(features[rows], torch.from_numpy(trial.labels[rows])) if len(rows) else None
    estimator = factory(fold.source.model)
    estimator.fit(features, labels, mix)
    probabilities = torch.as_tensor(estimator.predict_proba(asked)).detach()
    if probabilities.shape != (len(asked), len(fold.classes)):
        raise InputError("The estimator must give a probability for each image and each class.")
    return Answer(probabilities, torch.as_tensor(estimator.predict(asked))[None], rows)


def rows_of(factory: EstimatorFactory) -> list[Method]:
    """One for each kind of information, beside Locum's row with the same."""

    @at_each_site
    def run(fold: Fold, trial: Trial, draw: int, labels: int = 0, mix: bool = False) -> Answer:
        shares = trial.rough_mix(len(fold.classes), draw) if mix else None
        return answer_of(factory, fold, trial, trial.labelled(labels, draw), shares)

    told: dict[str, tuple[str, dict[str, int]]] = {
        "locum": ("no labels", {}),
        "mix": ("a rough case mix", {"mix": True}),
        "labels-5": ("5 labels a class", {"labels": 5}),
        "labels": ("20 labels a class", {"labels": 20}),
    }
    return [
        Method(
            f"yours-{name}",
            f"your estimator, {title}",
            "yours",
            run,
            [setting],
            beside=(name,),
            draws=3 if setting else 1,
            is_kept=False,
        )
        for name, (title, setting) in told.items()
    ]
