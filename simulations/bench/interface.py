"""What every method is given, and what it answers. The scored images come without labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps
from itertools import product
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from locum.common.model.bundle import Bundle
from locum.simulations.bench.cache import Arrays, digest
from locum.simulations.bench.sources import Source

Rows = NDArray[np.intp]
Setting = Mapping[str, Any]

ALL = 10**9  # labels a class
MIX_ERROR = 0.3  # the standard deviation of the logarithm of a stated share over the true one


@dataclass(frozen=True, eq=False)
class Images:
    activations: Tensor  # of the frozen trunk
    features: Tensor  # of the source model
    groups: NDArray[np.str_]  # each image's patient or lesion
    rows: Rows  # among all the images of the site

    def __len__(self) -> int:
        return len(self.rows)

    def at(self, rows: Rows) -> "Images":
        return Images(
            self.activations[rows], self.features[rows], self.groups[rows], self.rows[rows]
        )


@dataclass(frozen=True, eq=False)
class Trial:
    """One site, with the images that it adapts on and those that it is asked about."""

    site: str
    images: Images
    labels: Rows  # of `images`. Only a method that is told a case mix or labels reads them.
    asked: Images
    seed: int

    def labelled(self, count: int, draw: int) -> Rows:
        """Random images, up to `count` of each class. A larger count keeps those of a smaller one.

        Where the same images are scored, half of each class is left for that.
        """
        order = np.random.default_rng([self.seed, draw]).permutation(len(self.labels))
        share = 0.5 if self.asked is self.images else 1
        members = (order[self.labels[order] == label] for label in np.unique(self.labels))
        return np.concatenate([rows[: min(count, int(share * len(rows)))] for rows in members])

    def rough_mix(self, classes: int, draw: int) -> Tensor:
        """Each class's true share, times a random factor. An absent class is stated as absent."""
        errors = np.random.default_rng([self.seed, draw, 1]).normal(0, MIX_ERROR, classes)
        stated = np.bincount(self.labels, minlength=classes) * np.exp(errors)
        return torch.tensor(stated / stated.sum(), dtype=torch.float32)


@dataclass(frozen=True, eq=False)
class Fold:
    """A source model, and a trial for each site, in the order of the study."""

    source: Source
    classes: tuple[str, ...]  # the source's, and then any that were withheld from it
    trials: Sequence[Trial]
    draws: int  # of whatever a method is told at random

    def others(self, trial: Trial) -> list[Trial]:
        return [other for other in self.trials if other is not trial]

    @cached_property
    def digest(self) -> str:
        parts: list[object] = [self.source.digest, self.classes, MIX_ERROR]
        for trial in self.trials:
            parts += [trial.site, trial.seed, trial.labels]
            for images in (trial.images, trial.asked):
                parts += [images.activations.numpy(), images.groups]
        return digest(*parts)


@dataclass(frozen=True)
class Answer:
    """About a trial's `asked` images."""

    probabilities: Tensor  # (images, classes)
    predictions: Tensor  # (rules, images). The rule of decision is chosen like any setting.
    taught: Rows | None = None  # those of the trial's `images` whose labels were used
    at_end: Tensor | None = None  # the predictions once the head has visited every site
    facts: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Bundle, features: Tensor, classes: Sequence[str], **more: Any) -> Self:
        own, places = model.probabilities(features), [classes.index(n) for n in model.classes]
        probabilities = torch.zeros(len(own), len(classes))
        probabilities[:, places] = own
        named = torch.tensor(places)[model.manifest.calibration.decide(own.numpy())]
        return cls(probabilities, named[None], **more)

    def arrays(self, trial: Trial) -> Arrays:
        """An image that gave a label is never scored, nor is another of its patient."""
        taught = trial.images.groups[slice(0) if self.taught is None else self.taught]
        return {
            "probabilities": self.probabilities.numpy(),
            "predictions": self.predictions.short().numpy(),
            "is_scored": ~np.isin(trial.asked.groups, taught),
            **({} if self.at_end is None else {"at_end": self.at_end.short().numpy()}),
            **{f"fact {name}": np.array(float(value)) for name, value in self.facts.items()},
        }


@dataclass(frozen=True)
class Method:
    """A row of the tables. `run(fold, draw, **setting)` gives an answer for each of the trials."""

    name: str
    title: str
    group: str
    run: Callable[..., Sequence[Answer]]
    settings: Sequence[Setting] = ({},)  # of several, the other sites choose one for each site
    beside: tuple[str, ...] = ()  # rows to compare it with, beside `source` and `locum`
    draws: int = 1  # the most that it uses
    folds: int | None = None  # the most that it uses, of each source model
    is_kept: bool = True  # on disk. A change to someone else's code would go unnoticed.


def at_each_site(method: Callable[..., Answer]) -> Callable[..., list[Answer]]:
    """From `method(fold, trial, draw, **setting)`, which starts afresh at each site."""

    @wraps(method)
    def run(fold: Fold, draw: int, **setting: Any) -> list[Answer]:
        return [method(fold, trial, draw, **setting) for trial in fold.trials]

    return run


def grid(**values: Sequence[object]) -> list[Setting]:
    return [dict(zip(values, chosen, strict=True)) for chosen in product(*values.values())]
