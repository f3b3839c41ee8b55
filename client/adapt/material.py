"""All that a site's model is made from, gathered from its folders, its tables and its console."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from locum.client.adapt.knowledge import Knowledge
from locum.client.adapt.unlabelled import MIN_IMAGES, TooFewImagesError
from locum.client.data import image_folder
from locum.client.data.feature_cache import Encoder, FeatureCache
from locum.client.data.features import LabelledFeatures
from locum.client.data.labels import Patients, SiteLabels, read_site_labels
from locum.client.data.latest import Latest
from locum.client.data.site_images import SiteImages
from locum.client.folder import SiteFolder
from locum.common.data.labelled import Label
from locum.common.errors import InputError
from locum.common.model.computing import choose_device
from locum.common.model.shared import SharedModel
from locum.common.scoring.comparison import chooses
from locum.common.scoring.metrics import match_classes
from locum.common.system.digests import files_stamp

_IMAGES = Latest[SiteImages]()


@dataclass(frozen=True)
class Material:
    """With a `fault` it holds the unlabelled images alone, which no table can spoil."""

    images: SiteImages
    labels: SiteLabels
    teaching: LabelledFeatures = field(default_factory=LabelledFeatures)  # with the examples
    held_out: LabelledFeatures = field(default_factory=LabelledFeatures)
    case_mix: dict[str, float] | None = None
    unreadable: int = 0  # held-out images
    fault: str | None = None  # in the labels, the examples or the case mix

    def knowledge(self, order: tuple[str, ...] = ()) -> Knowledge:
        """Only the held-out patients who choose between models may judge the pool."""
        groups = (self.labels.patients.group(label.image) for label in self.held_out.labels)
        choosing = self.held_out.at(row for row, group in enumerate(groups) if chooses(group))
        return Knowledge(self.case_mix, self.teaching, choosing, order=order)

    def stamp(self) -> str:
        """Of what the labels and the case mix say, so that saving a table again changes nothing."""
        known = [_contents(self.teaching), _contents(self.held_out), self.case_mix]
        return _stamp(known) if any(known) else ""


def gather(folder: SiteFolder, model: SharedModel, images: Sequence[Path]) -> Material:
    """The cache forgets every image that is neither in `images` nor labelled."""
    config = folder.config
    model.extractor.to(choose_device(config.device))
    cache, encoder = FeatureCache(folder.cache), Encoder.of(model)
    # Apart from the labelled ones, so that not a bit of these features depends on a label.
    if not folder.cache.exists():
        _IMAGES.forget()
    state = folder.cache, model.manifest.extractor_hash, encoder.key, files_stamp(*images)
    own = _IMAGES.get(state, lambda: SiteImages(cache, encoder, images))
    material = Material(own, SiteLabels(Patients(config.image_root, config.held_out_share)))
    labelled: list[Path] = []
    try:
        labels = read_site_labels(folder)
        teaching = [*labels.teaching, *_examples(folder, labels)]
        labelled = [label.image for label in (*teaching, *labels.held_out)]
        classes = (*model.classes, *match_classes(config.new_classes, model.classes))
        labels.check_classes(classes)
        features = cache.look_up(labelled, encoder)
        held_out = LabelledFeatures.among(features, labels.held_out, classes)
        # The same picture may have been saved twice, with other tags.
        apart = {features.rows[label.image] for label in held_out.labels}
        teaching = [label for label in teaching if features.rows.get(label.image) not in apart]
        taught = LabelledFeatures.among(features, teaching, classes)
        Knowledge(config.case_mix, taught).shares(model)
        unreadable = sum(label.image not in features.rows for label in labels.held_out)
        material = Material(own, labels, taught, held_out, config.case_mix, unreadable)
    except (InputError, image_folder.ImagesUnavailableError, OSError) as error:
        material = replace(material, fault=str(error))
    cache.keep_only([*images, *labelled])
    if len(own) < MIN_IMAGES:
        raise TooFewImagesError(len(own), copies=len(own.digest_of) - len(own))
    return material


def _examples(folder: SiteFolder, labels: SiteLabels) -> list[Label]:
    """Someone chose them, so no hash holds them out. A table or a held-out label does."""
    patients = labels.patients
    apart = {patients.group(label.image) for label in labels.held_out}
    apart |= {group for group, is_held_out in patients.decided.items() if is_held_out}
    return [
        Label(path, name, patients.of(path))
        for name, paths in image_folder.scan_examples(folder).items()
        for path in paths
        if patients.group(path) not in apart
    ]


def _contents(labelled: LabelledFeatures) -> list[tuple[str, str, str]]:
    return sorted(zip(labelled.digests, labelled.names, labelled.patients, strict=True))


def _stamp(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
