"""Adapting a model to one site."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from locum.arguments import FilePath, Labels, check_pairing, is_path, mix_of
from locum.client.adapt.fitting import Orders
from locum.client.adapt.knowledge import Knowledge
from locum.client.adapt.report import AdaptationReport
from locum.client.adapt.site_model import own_model
from locum.client.adapt.unlabelled import MIN_IMAGES, TooFewImagesError, visit
from locum.client.data.case_mix import class_shares
from locum.client.data.features import LabelledFeatures
from locum.client.data.given import GivenImages
from locum.common.config import validate
from locum.common.data.images import Images
from locum.common.data.layout import Layout
from locum.common.data.text import match_classes
from locum.common.errors import InputError, LocumError
from locum.common.model.bundle import Bundle
from locum.common.model.shared import SharedModel
from locum.common.model.site import SiteModel
from locum.common.names import check_class_name
from locum.common.study import Site
from locum.common.unused_settings import warn_of_unused
from locum.loading import Config, on_device, recipe_from

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Adaptation:
    model: SiteModel  # this site's own
    onward: SharedModel  # for the next site, with nothing that is particular to this one
    report: AdaptationReport
    copies: int  # images that were left out, since they repeat another
    unreadable: int


class RejectedError(LocumError):
    """The guard rejected the adaptation. The `report` holds what was measured."""

    def __init__(self, report: AdaptationReport) -> None:
        super().__init__(f"The adaptation is rejected: {report.rejected}. The earlier model stays.")
        self.report = report


def adapt(
    model: FilePath | Bundle,
    images: Images,
    labels: Labels | None = None,
    *,
    patients: Iterable[object] | None = None,
    case_mix: Mapping[str, float] | None = None,
    new_classes: Mapping[str, Images] | None = None,
    site: str | None = None,
    layout: Layout | None = None,
    config: Config = None,
    cache: FilePath | bool = False,
    seed: int | None = None,
    device: str = "auto",
) -> Adaptation:
    """Adapt a model to one site's images, with no network. It needs no label.

    `images` is a folder, a .txt list of files, or paths, arrays or PIL images. `labels` is a label
    table, or one label for each image, with None where it is not known. `case_mix` gives rough
    class shares. `new_classes` gives a few examples of each class that the model lacks.

    With `cache`, a folder's features are kept for the next call: in the user's cache folder, or in
    the folder that is named. A rejection by the guard raises `RejectedError`.
    """
    check_pairing(labels, patients, layout)
    if is_path(labels) and not is_path(images):
        raise InputError("A label table goes with a folder of images. Give a list of labels.")
    case_mix, new_classes = mix_of(case_mix), _named(new_classes or {})
    recipe, bundle = recipe_from(config, seed=seed), on_device(model, device)
    warn_of_unused("adapt", recipe, bundle.manifest)
    shared, earlier = bundle.travelling(), bundle.own_classes()
    name = validate(Site, {"name": site or shared.manifest.unused_site_name()}, "the site").name
    given = GivenImages.collect(images, labels, patients, new_classes, layout)
    classes = tuple(dict.fromkeys([*bundle.classes, *match_classes(new_classes, bundle.classes)]))
    given.check_labels(classes)
    if case_mix:  # A misspelt class should not wait for the features.
        class_shares(case_mix, classes)
    _warn_of_forgetting(bundle, bool(given.labels), bool(case_mix))

    folder = Path(cache) if is_path(cache) else None
    features = given.encode(shared, folder, keeps=bool(cache))
    own = features.of(given.unlabelled)
    if len(own.values) < MIN_IMAGES:
        raise TooFewImagesError(len(own.values), own.copies)
    labelled = LabelledFeatures.among(features, given.readable_labels(features), classes)
    knowledge = Knowledge(case_mix, labelled, earlier_classes=earlier, order=bundle.classes)
    orders = Orders(sap=recipe.sap, increment=recipe.increment, seed=recipe.seed)
    first = visit(shared, own.values, name, orders.sap, orders.seed)
    outcome = own_model(first, own.values, knowledge, orders)
    if outcome.model is None:
        raise RejectedError(outcome.report)
    made = _with_marks_of(bundle, outcome.model) if earlier else outcome.model
    onward = made.onward(recipe.sap.min_guide_images, labelled.table)
    return Adaptation(made, onward, outcome.report, own.copies, len(features.unreadable))


def _warn_of_forgetting(earlier: Bundle, has_labels: bool, has_mix: bool) -> None:
    """A site's bundle starts again from the shared model in it, and keeps only its new classes."""
    if not (learned := earlier.manifest.learned_from):
        return
    had_labels = not learned.labels.keys().isdisjoint(earlier.manifest.source_classes)
    lost = ["the labels"] if had_labels and not has_labels else []
    lost += ["the case mix"] if learned.case_mix and not has_mix else []
    if lost:
        log.warning(
            "The new model does not keep %s that the earlier one learned from. Give whatever "
            "still holds again.",
            " and ".join(lost),
        )


def _with_marks_of(earlier: Bundle, model: SiteModel) -> SiteModel:
    """A class that is kept still rests on its examples, which therefore must never be scored."""
    old, new = earlier.manifest.learned_from, model.manifest.learned_from
    return model.described(learned_from=new.with_marks_of(old)) if old and new else model


def _named(examples: Mapping[str, Images]) -> dict[str, Images]:
    try:
        return {check_class_name(str(name)): images for name, images in examples.items()}
    except ValueError as error:
        raise InputError(f"{error}.") from error
