"""Adapting a model to one site."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path
from typing import TypeVar

from locum.arguments import (
    By,
    FilePath,
    Labels,
    attributes_given,
    attributes_named,
    check_pairing,
    is_path,
    mix_of,
)
from locum.client.adapt.cross_validation import (
    MIN_PATIENTS,
    Refits,
    cross_validate,
    enough_of,
    is_census,
)
from locum.client.adapt.finishing import adaptation_step, finished
from locum.client.adapt.fitting import FitSettings
from locum.client.adapt.knowledge import Knowledge
from locum.client.adapt.report import AdaptationReport
from locum.client.adapt.site_model import own_model
from locum.client.adapt.unlabelled import MIN_IMAGES, TooFewImagesError, visit
from locum.client.data.case_mix import class_shares, prevalences
from locum.client.data.features import LabelledFeatures
from locum.client.data.given import GivenImages
from locum.common.config import validate
from locum.common.data.images import Images
from locum.common.data.layout import Layout
from locum.common.data.text import match_classes
from locum.common.errors import InputError, LocumError
from locum.common.model.bundle import Bundle
from locum.common.model.network import outputs_of
from locum.common.model.shared import SharedModel
from locum.common.model.site import SiteModel
from locum.common.names import check_class_name
from locum.common.scoring.alerts import checked_choices
from locum.common.scoring.comparison import TITLES, Comparison, Role
from locum.common.scoring.evaluation import Evaluation
from locum.common.scoring.scores import Answers
from locum.common.study import Recipe, Site
from locum.common.unused_settings import warn_of_unused
from locum.loading import Config, on_device, recipe_from

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class Adaptation:
    """What `adapt` gives."""

    model: SiteModel  # this site's own
    onward: SharedModel  # for the next site, with nothing that is particular to this one
    report: AdaptationReport
    copies: int  # images that were left out, since they repeat another
    unreadable: int
    comparison: Comparison | None = None  # by cross-validation, where the labels allow it

    def _repr_html_(self) -> str:
        lines = "".join(f"<p>{escape(line)}</p>" for line in str(self.report).splitlines())
        return lines + (self.comparison._repr_html_() if self.comparison else "")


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
    random_labels: bool = False,
    alerts: Mapping[str, float] | None = None,
    by: By = (),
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

    Args:
        model: A bundle, or its path.
        images: A folder, a .txt list of files, or paths, arrays or PIL images.
        labels: A label table, or one label for each image, with None where it is not known.
        patients: Each image's patient, beside a list of `labels`.
        random_labels: Whether the labelled patients were drawn at random or consecutively, which
            is taken for granted where nearly every image has a label. The labels then also judge
            the model by cross-validation, recalibrate it and set its alerts.
        alerts: The site's choice of sensitivity, by class. 0 switches an alert off.
        by: Subgroups for the cross-validation, as `evaluate` takes them.
        case_mix: Rough class shares, or the prevalence of some findings.
        new_classes: A few examples of each class or finding that the model lacks.
        site: The site's name, by default the one that the model was adapted to, or else a new one.
        layout: How to read a label table, where its header does not say.
        config: The settings: a TOML file, or a dict of its tables.
        cache: Keep a folder's features for the next call: with True in the user's cache folder, or
            else in the folder that is named.
        seed: Takes the place of the settings' seed.
        device: "auto", "cpu", or a GPU such as "cuda".

    Returns:
        The site's own `model`, the `onward` model for the next site, and a `report`.

    Raises:
        RejectedError: If the guard rejects the adaptation.
    """
    check_pairing(labels, patients, layout)
    if is_path(labels) and not is_path(images):
        raise InputError("A label table goes with a folder of images. Give a list of labels.")
    if labels is None and (random_labels or layout not in (None, Layout())):
        raise InputError("What is said of the labels or their table needs labels. Give --labels.")
    images, attributes = attributes_given(by, images)
    case_mix, new_classes = mix_of(case_mix), _named(new_classes or {})
    recipe, bundle = recipe_from(config, seed=seed), on_device(model, device)
    shared, earlier = bundle.travelling(), bundle.own_classes()
    site = site or bundle.manifest.adapted_to or shared.manifest.unused_site_name()
    name = validate(Site, {"name": site}, "the site").name
    given = GivenImages.collect(images, labels, patients, new_classes, layout, bundle.manifest)
    classes = tuple(dict.fromkeys([*bundle.classes, *bundle.manifest.spelled(new_classes)]))
    given.check_labels(classes)
    shown = {*earlier, *bundle.manifest.spelled([*new_classes, *given.labels.counts()])}
    adds_classes = not shown.isdisjoint(classes[len(shared.manifest.source_classes) :])
    warn_of_unused("adapt", recipe, bundle.manifest, adds_classes=adds_classes)
    attributes = attributes or attributes_named(by, given.labels, layout)
    choices = {name: a.sensitivity for name, a in bundle.manifest.alerts.items() if a.is_chosen}
    choices |= _configured_alerts(recipe, shared, classes) | checked_choices(alerts or {}, classes)
    if case_mix:  # A misspelt class should not wait for the features.
        (prevalences if bundle.manifest.findings else class_shares)(case_mix, classes)
    _warn_of_forgetting(bundle, bool(given.labels), bool(case_mix))

    folder = Path(cache) if is_path(cache) else None
    features = given.encode(shared, folder, keeps=bool(cache))
    own = features.of(given.unlabelled)
    if len(own.values) < MIN_IMAGES:
        raise TooFewImagesError(len(own.values), own.copies)
    labelled = LabelledFeatures.among(features, given.readable_labels(features), classes)
    listed = set(given.labels.paths)
    rows = labelled.table.where(lambda row: row.path in listed)  # without new classes' examples
    drawn = (
        enough_of(rows) if random_labels or is_census(rows.digests, own.digests) else frozenset()
    )
    knowledge = Knowledge(
        case_mix,
        labelled,
        earlier_classes=earlier,
        order=bundle.classes,
        drawn=drawn,
        critical=frozenset(filter(choices.get, choices)),
    )
    settings = FitSettings(sap=recipe.sap, increment=recipe.increment, seed=recipe.seed)
    first = visit(shared, own.values, name, settings.sap, settings.seed)
    outcome = own_model(first, own.values, knowledge, settings)
    if outcome.model is None:
        raise RejectedError(outcome.report)
    made = _with_marks_of(bundle, outcome.model) if earlier else outcome.model
    titles = bundle.manifest.titles | _known(recipe.train.titles, classes, "train.titles")
    step = adaptation_step(settings, own.digests, labelled.table)
    made = finished(made.described(titles=titles), step, own.values, choices)
    onward = made.onward(recipe.sap.min_guide_images)
    onward = replace(onward, manifest=onward.manifest.after(adaptation_step(settings)))

    def refit(rest: LabelledFeatures) -> Bundle:
        fewer = knowledge.with_only(rest, shared)
        return own_model(first, own.values, fewer, settings).model or shared

    refits = cross_validate(refit, labelled, drawn, made.classes)
    made, comparison = _judged(made, shared, labelled, refits, name)
    _warn_of_unmet(made, choices, is_asked=bool(random_labels or attributes) and not comparison)
    comparison = comparison and comparison.by(attributes).recorded("this report")
    unreadable = len(features.unreadable)
    return Adaptation(made, onward, outcome.report, own.copies, unreadable, comparison)


def _judged(
    model: SiteModel, shared: SharedModel, labelled: LabelledFeatures, refits: Refits, site: str
) -> tuple[SiteModel, Comparison | None]:
    """With its figure, its alerts and its recalibration, all from the refits' answers."""
    if not (digests := set(refits.table.digests)):
        return model, None
    scored = labelled.at(n for n, row in enumerate(labelled.table) if row.digest in digests)
    final = Answers.of(model.manifest, *outputs_of(model, [scored.values]))
    answers: dict[Role, Answers] = {
        "candidate": refits.standing_in(scored.table, final),
        "source": Answers.of(shared.manifest, shared.probabilities(scored.values).numpy()),
    }
    manifests = dict(zip(answers, (model.manifest, shared.manifest), strict=True))
    seen = shared.manifest.taught_by()
    found = Evaluation.fair(scored.table, manifests, answers, seen, refitted={"candidate": digests})
    if not found.table:
        return model, None
    found = found.with_alerts().recalibrated()
    found = replace(found, manifest=found.manifest.described(validation=found.validation(site)))
    return replace(model, manifest=found.manifest), found.comparison(site, source=TITLES["shared"])


def _configured_alerts(
    recipe: Recipe, model: SharedModel, classes: tuple[str, ...]
) -> dict[str, float]:
    """A study's file repeats the source's alerts, and those are no choice of the site's."""
    had = {name: alert.sensitivity for name, alert in model.manifest.alerts.items()}
    if recipe.train.alerts == {}:
        return dict.fromkeys(had, 0)
    wanted = _known(recipe.train.alerts or {}, classes, "train.alerts")
    return {name: share for name, share in wanted.items() if had.get(name) != share}


def _known(given: Mapping[str, T], classes: tuple[str, ...], key: str) -> dict[str, T]:
    spelled = dict(zip(match_classes(given, classes), given.values(), strict=True))
    if odd := [name for name in spelled if name not in classes]:
        log.warning("%s is not used for %s, which the model lacks.", key, ", ".join(odd))
    return {name: value for name, value in spelled.items() if name in classes}


def _warn_of_unmet(model: Bundle, choices: Mapping[str, float], is_asked: bool) -> None:
    if is_asked:
        log.warning(
            "Nothing was cross-validated. That takes the labels of %d patients whom the source "
            "model has not seen, and --random-labels unless every image has one.",
            MIN_PATIENTS,
        )
    for name in filter(choices.get, choices):
        if (alert := model.manifest.alerts[name]).set_on != "site" or not alert.cases:
            log.warning(
                "The alert for %s is not yet set to %s. The model remembers that choice, and "
                "`locum export --validate` sets it on other labelled patients.",
                *(name, f"{alert.sensitivity:.0%}"),
            )


def _warn_of_forgetting(earlier: Bundle, has_labels: bool, has_mix: bool) -> None:
    """A site's bundle starts again from its shared model. Its new classes and its choices stay."""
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
