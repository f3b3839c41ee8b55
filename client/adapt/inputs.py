"""All that a site's model is made from, gathered from its folders, its tables and its console."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import torch

from locum.client.adapt.cross_validation import enough_of, is_census
from locum.client.adapt.knowledge import Knowledge
from locum.client.adapt.unlabelled import MIN_IMAGES, TooFewImagesError
from locum.client.data import image_folder
from locum.client.data.feature_cache import FeatureCache
from locum.client.data.features import LabelledFeatures
from locum.client.data.labels import SiteLabels, read_site_labels
from locum.client.data.latest import Latest
from locum.client.data.site_images import SiteImages
from locum.client.folder import SiteConfig, SiteFolder
from locum.common.data.table import ImageTable, Row
from locum.common.data.text import match_classes
from locum.common.errors import InputError
from locum.common.method.extractor import Extractor
from locum.common.model.computing import choose_device
from locum.common.model.shared import SharedModel
from locum.common.system.digests import files_stamp

_IMAGES = Latest[SiteImages]()


@dataclass(frozen=True)
class Inputs:
    """With a `fault` it holds the unlabelled images alone, which no table can spoil."""

    extractor: Extractor
    images: SiteImages
    labels: SiteLabels = field(default_factory=SiteLabels)
    teaching: LabelledFeatures = field(default_factory=LabelledFeatures)  # with the examples
    held_out: LabelledFeatures = field(default_factory=LabelledFeatures)
    case_mix: dict[str, float] | None = None
    unreadable: int = 0  # held-out images
    drawn: frozenset[str] = frozenset()  # the digests of teaching labels that were drawn at random
    fault: str | None = None  # in the labels, the examples or the case mix

    @cached_property
    def scored(self) -> LabelledFeatures:
        """The labels that judge a model: first the held-out ones, and then those drawn."""
        drawn = self.teaching.at(
            n for n, r in enumerate(self.teaching.table) if r.digest in self.drawn
        )
        if not (drawn and self.held_out):
            return drawn or self.held_out
        rows = ImageTable([*self.held_out.table, *drawn.table])
        return LabelledFeatures(torch.cat([self.held_out.values, drawn.values]), rows)

    def known(self) -> list[object]:
        """What the labels and the case mix say, so that saving a table again changes nothing."""
        tables = self.teaching.table, self.held_out.table
        rows = (sorted((r.digest, r.label, r.group) for r in table) for table in tables)
        return [*rows, self.case_mix, sorted(self.drawn)]


def gather(folder: SiteFolder, model: SharedModel, images: Sequence[Path]) -> Inputs:
    """The cache forgets every image that is neither in `images` nor labelled."""
    config = folder.config
    model.extractor.to(choose_device(config.device))
    cache, extractor = FeatureCache(folder.cache), model.extractor
    # Apart from the labelled ones, so that not a bit of these features depends on a label.
    if not folder.cache.exists():
        _IMAGES.forget()
    state = folder.cache, model.manifest.extractor_hash, model.manifest.form, files_stamp(*images)
    own = _IMAGES.get(state, lambda: SiteImages(cache, extractor, images))
    inputs, labelled = Inputs(extractor, own), list[Path]()
    try:
        labels = read_site_labels(folder, images, image_folder.scan_examples(folder))
        labelled = labels.teaching.paths + labels.held_out.paths
        classes = (*model.classes, *model.manifest.spelled(config.new_classes))
        labels.check_classes(classes, config.labels)
        classes += tuple(match_classes(labels.made, classes))  # A table does not respell these.
        features = cache.look_up(labelled, extractor)
        held_out = LabelledFeatures.among(features, labels.held_out, classes)
        # The same picture may have been saved twice, with other tags.
        apart = {features.rows[path] for path in held_out.table.paths}
        teaching = labels.teaching.where(lambda row: features.rows.get(row.path) not in apart)
        taught = LabelledFeatures.among(features, teaching, classes)
        Knowledge(config.case_mix, taught).shares(model)
        unreadable = sum(path not in features.rows for path in labels.held_out.paths)
        drawn = _drawn(config, own, taught.table, held_out.table)
        inputs = Inputs(
            extractor, own, labels, taught, held_out, config.case_mix, unreadable, drawn
        )
    except (InputError, image_folder.ImagesUnavailableError, OSError) as error:
        inputs = replace(inputs, fault=str(error))
    cache.keep_only([*images, *labelled])
    if len(own) < MIN_IMAGES:
        raise TooFewImagesError(len(own), copies=len(own.digest_of) - len(own))
    return inputs


def _drawn(
    config: SiteConfig, images: SiteImages, teaching: ImageTable, held_out: ImageTable
) -> frozenset[str]:
    """The table's, if the site says so. Also all, if all are labelled and no table chose splits."""
    own = set() if config.eval_labels else set(images.digests)
    is_all = is_census([*teaching.digests, *held_out.digests], images.digests)

    def is_drawn(row: Row) -> bool:
        if config.random_labels and row.line and row.line.label:
            return True
        return is_all and row.digest in own and not (row.line and row.line.split)

    return enough_of(teaching.where(is_drawn))


def key_of(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()
