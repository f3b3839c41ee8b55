"""Which images a site adapts on, which choose settings, and which are scored."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from locum.common.data.table import ImageTable, Row
from locum.common.data.text import match_classes
from locum.common.errors import InputError
from locum.common.method.seeding import derive_seed
from locum.common.model.activations import features_of
from locum.common.model.computing import choose_device
from locum.simulations.bench.interface import Fold, Images, Rows, Trial
from locum.simulations.bench.sources import Source
from locum.simulations.simulation import Simulation

# splits: adapt on train, choose on val, and score test.
# halves: adapt on one half of a site and score the other, then swap, for three halvings.
# pairs: each data set is the source in turn. Adapt on all of a site, and score the same images.
Protocol = Literal["splits", "halves", "pairs"]

_HALVINGS, _DRAWS = 3, 3


@dataclass(frozen=True)
class Truth:
    """Of all the images of a site. No method is given it."""

    labels: Rows
    groups: NDArray[np.str_]
    chooses: NDArray[np.bool_]  # the settings of the other sites
    is_reported: NDArray[np.bool_]


@dataclass(frozen=True)
class Benchmark:
    protocol: Protocol
    folds: Sequence[Fold]
    truths: Mapping[str, Truth]  # by site

    def title(self, fold: Fold, trial: Trial) -> str:
        """Of a trial's column."""
        pair = f"{fold.source.study.source.name} → {trial.site}"
        return pair if self.protocol == "pairs" else trial.site


@dataclass(frozen=True)
class _Site:
    images: Images
    labels: Rows
    splits: NDArray[np.str_]


def lay_out(given: Simulation, protocol: Protocol, withheld: Sequence[str] = ()) -> Benchmark:
    datasets = _datasets(given, protocol, one_class=False)
    if len(datasets) < 2:
        raise InputError("The benchmark needs a site with two classes or more.")
    return _lay_out(given, protocol, datasets, withheld)


def lay_out_one_class(given: Simulation, protocol: Protocol) -> Benchmark | None:
    """The sites that see a single class. They are reported apart, and enter no mean."""
    datasets = _datasets(given, protocol, one_class=True)
    if len(datasets) < 2 or protocol == "pairs":
        return None
    return _lay_out(given, protocol, datasets, ())


def _lay_out(
    given: Simulation,
    protocol: Protocol,
    datasets: Mapping[str, ImageTable],
    withheld: Sequence[str],
) -> Benchmark:
    study = given.plan
    folds: list[Fold] = []
    truths = {}
    for origin in datasets if protocol == "pairs" else [study.source.name]:
        source = _source(given, origin, datasets[origin], withheld)
        classes = (*source.model.classes, *match_classes(withheld, datasets[origin].classes))
        sites = {n: _read(d, source, classes) for n, d in datasets.items() if n != origin}
        if folds and folds[0].classes != classes:
            raise InputError("To be the source in turn, the sites need the same classes.")
        for number, parts in enumerate(_partitions(sites, protocol, study.seed)):
            trials = [
                _trial(name, site, *parts[name], derive_seed(study.seed, number, place))
                for place, (name, site) in enumerate(sites.items())
            ]
            folds.append(Fold(source, classes, trials, _DRAWS if protocol == "splits" else 1))
        for name, site in sites.items():
            masks = [site.splits == split for split in ("val", study.score_on)]
            if protocol != "splits":
                masks = [np.ones(len(site.labels), bool)] * 2
            truths[name] = Truth(site.labels, site.images.groups, *masks)
    return Benchmark(protocol, folds, truths)


def _datasets(given: Simulation, protocol: Protocol, one_class: bool) -> dict[str, ImageTable]:
    study, datasets = given.plan, {}
    for name, dataset in given.open_tables():
        samples = [s for s in dataset if s.split != "test" or study.score_on == "test"]
        if protocol == "pairs":  # A source still needs its val split, for calibration.
            samples = [s._replace(split="train") if s.split == "test" else s for s in samples]
        dataset = dataset.having(samples)
        needed = ("train", "val", study.score_on) if protocol == "splits" else ()
        missing = [split for split in needed if not dataset.split(split)]
        if name == study.source.name:
            datasets[name] = dataset
        elif (len(dataset.classes) < 2) == one_class:
            if not missing:
                datasets[name] = dataset
            elif not one_class:
                raise InputError(f"{dataset.origin} has no {missing[0]} split.")
    return datasets


def _source(given: Simulation, name: str, dataset: ImageTable, withheld: Sequence[str]) -> Source:
    study, cache, device = given.plan, given.out / "cache", choose_device(given.device)
    if given.source and name == study.source.name and not withheld:
        source = Source.given(given.source, dataset, study, cache)
    else:
        others = [site for site in study.sites if site.name != name]
        if name != study.source.name:
            others.insert(0, study.sites[0].model_copy(update={"name": study.source.name}))
        roles = {"source": study.source.model_copy(update={"name": name}), "sites": tuple(others)}
        source = Source.trained(dataset, study.model_copy(update=roles), cache, device, withheld)
    source.model.extractor.to(device)
    return source


def _read(dataset: ImageTable, source: Source, classes: Sequence[str]) -> _Site:
    """Split by split, as source training does, so that both find the same cached features."""
    samples, parts, features = list[Row](), [], []
    for split in filter(None, map(dataset.split, ("train", "val", "test"))):
        found, pixels = split.read(source.model.manifest.form, f"Reading {dataset.name}")
        samples += found.rows
        parts.append(source.encode(batch := torch.from_numpy(pixels)))
        features.append(features_of(source.model.extractor, batch, source.cache / "features"))
    names = match_classes((sample.label for sample in samples), classes)
    if foreign := sorted(set(names) - set(classes)):
        raise InputError(f"The source model lacks the classes {', '.join(foreign)}.")
    activations, groups = torch.cat(parts), np.array([sample.group for sample in samples])
    images = Images(activations, torch.cat(features), groups, np.arange(len(names)))
    labels = np.array([classes.index(name) for name in names])
    return _Site(images, labels, np.array([sample.split for sample in samples]))


def _partitions(
    sites: Mapping[str, _Site], protocol: Protocol, seed: int
) -> Iterator[dict[str, tuple[Rows, Rows]]]:
    """For each fold and site, the rows to adapt on and those to ask about."""
    if protocol == "pairs":
        yield {name: (site.images.rows, site.images.rows) for name, site in sites.items()}
    elif protocol == "splits":
        yield {name: _apart(site, site.splits != "train") for name, site in sites.items()}
    else:
        random = np.random.default_rng(seed)
        for _ in range(_HALVINGS):
            halves = {}
            for name, site in sites.items():
                groups = random.permutation(np.unique(site.images.groups))
                halves[name] = _apart(site, np.isin(site.images.groups, groups[::2]))
            yield halves
            yield {name: (second, first) for name, (first, second) in halves.items()}


def _apart(site: _Site, is_asked: NDArray[np.bool_]) -> tuple[Rows, Rows]:
    """A site does not adapt on a patient about whom it is asked."""
    groups = site.images.groups
    return np.flatnonzero(~np.isin(groups, groups[is_asked])), np.flatnonzero(is_asked)


def _trial(name: str, site: _Site, own: Rows, asked: Rows, seed: int) -> Trial:
    images = site.images.at(own)
    questions = images if asked is own else site.images.at(asked)
    return Trial(name, images, site.labels[own], questions, seed)
