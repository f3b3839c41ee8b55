"""A site's models on its labelled patients: each is stored, judged and perhaps put into use."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from locum.client.adapt import stored_answers
from locum.client.adapt.cross_validation import Refits, cross_validate, enough_of
from locum.client.adapt.finishing import adaptation_step, finished
from locum.client.adapt.fitting import FitSettings
from locum.client.adapt.inputs import Inputs, gather
from locum.client.adapt.received import recall_received, recall_source
from locum.client.adapt.report import AdaptationReport
from locum.client.data import image_folder
from locum.client.data.feature_cache import FeatureCache
from locum.client.data.features import LabelledFeatures
from locum.client.folder import SiteFolder
from locum.client.store.alerts import chosen_alerts
from locum.client.store.ledger import read_ledger
from locum.client.store.models import Judgement, ModelStore, alert_lines
from locum.common.data.table import ImageTable
from locum.common.errors import InputError, LocumError
from locum.common.model.bundle import Bundle
from locum.common.model.manifest import Manifest
from locum.common.model.network import outputs_of
from locum.common.model.shared import SharedModel
from locum.common.protocol.summands import digest
from locum.common.scoring.comparison import Comparison, Role
from locum.common.scoring.evaluation import Evaluation
from locum.common.scoring.learned_from import image_marks
from locum.common.scoring.scores import Answers, score
from locum.common.scoring.validation import MIN_IMAGES, NOT_MEASURED, Validation
from locum.common.system.processes import release_memory
from locum.export.writing.onnx_file import export_onnx

log = logging.getLogger(__name__)

NEARLY_ALL = 95  # per cent of the site's images, overall and in the mean over the classes
_AGREEMENT_SAMPLE = 2000
_TOO_FEW = f"For a figure that it can carry, label {MIN_IMAGES} held-out images of two classes."
_REUSED = "The same patients judge all this site's models, which flatters the best of them."
_MAY_JUDGE = (
    "If the label table's patients were drawn at random or consecutively, put random_labels = true "
    "in site.toml. Then all of them judge, by cross-validation."
)


class _Said(NamedTuple):
    """One model, and its answers on a table."""

    manifest: Manifest
    answers: Answers
    refits: Refits | None = None


def publish(
    folder: SiteFolder,
    own: Bundle,
    received: SharedModel,
    inputs: Inputs,
    report: AdaptationReport,
    refit: Callable[[LabelledFeatures], Bundle] | None = None,
) -> Bundle:
    """Store and judge a model. It is given back with the alerts that were set for it.

    `refit` makes the same model of fewer labels. One that learned from none needs no refit.
    """
    refits = Refits.none(own.classes)
    if refit:
        refits = cross_validate(refit, inputs.teaching, inputs.drawn, own.classes)
    settings = last.settings if (last := recall_received(folder)) else FitSettings()
    step = adaptation_step(settings, inputs.images.digests, inputs.teaching.table)
    own = judged = finished(own, step, inputs.images.sample, chosen_alerts(folder))
    store, scored, figure = ModelStore(folder), inputs.scored, None
    if scored:
        blanks = FeatureCache(folder.cache).blanks()
        is_blank = [image in blanks for image in scored.table.digests]
        answers = Answers.of(own.manifest, *outputs_of(own, [scored.values], is_blank))
        models: dict[Role, _Said] = {"candidate": _Said(own.manifest, answers, refits)}
        alone = _fair(folder, inputs, scored.table, models, set()).with_alerts()
        own, figure = replace(own, manifest=alone.manifest), alone.validation(folder.config.name)
        judged = replace(own, manifest=alone.recalibrated().manifest.described(validation=figure))

    def write(path: Path) -> None:
        release_memory()  # The export is when a site needs most.
        export_onnx(judged, path)

    images = 0 if report.rejected else len(inputs.images)
    facts = {"images": images, "rejected": report.rejected, "doubts": report.warnings}
    known = {version.number for version in store.index().versions}
    number = store.add(write, _identity(own), **facts)
    stored_answers.keep_outputs(folder, number, own, inputs)
    if refits.table:
        stored_answers.keep_refits(folder, number, refits)
    earlier = store.manifest(number).validation if number in known else figure
    judge(folder, number, received, inputs, own.manifest.described(validation=earlier))
    if (in_use := store.index().in_use) and in_use != number:
        try:
            judge(folder, in_use, received, inputs)
        except LocumError as error:
            log.warning("The model in use cannot be scored: %s", error)
    if folder.config.promote == "auto":
        store.promote_if_safe(number)
    index = store.index()
    level = logging.WARNING if index.version(number).warning else logging.INFO
    log.log(level, "%s", " ".join(index.describe(number)))
    return own


def current_inputs(folder: SiteFolder) -> tuple[SharedModel, Inputs]:
    """With the model whose features they are. The caller holds `folder.adapting()`."""
    if not (received := recall_received(folder)):
        raise InputError("This site has no model yet.")
    images = list(image_folder.scan(folder, waits=False))
    return received.model, gather(folder, received.model, images)


def compare_stored(folder: SiteFolder, number: int) -> Comparison | None:
    """Score a stored model afresh, against the one now in use. None without held-out labels."""
    with folder.adapting():
        received, inputs = current_inputs(folder)
        if inputs.fault:
            raise InputError(inputs.fault)
        judge(folder, number, received, inputs)
    return ModelStore(folder).comparison(number)


def judge(
    folder: SiteFolder,
    number: int,
    received: SharedModel,
    inputs: Inputs,
    given: Manifest | None = None,
    more: Mapping[Role, tuple[Manifest, Answers]] = {},
) -> Evaluation | None:
    """Compare a stored model with the source and the one in use, and note what that shows.

    What it gives back is on the held-out patients alone, with no recalibration. `more` models'
    answers on those are kept in step, and have no say.
    """
    store, table = ModelStore(folder), inputs.scored.table
    index, manifest = store.index(), given or store.manifest(number)
    manifest = manifest.described(recalibration=None)  # It is fitted anew, to today's labels.
    against, titles = None if index.in_use == number else index.in_use, dict[str, str]()

    def said(of: int, rows: ImageTable, guesses: bool = False) -> _Said:
        own = manifest if of == number else store.manifest(of)
        probabilities, distances = stored_answers.model_outputs(folder, of, rows, inputs)
        answers = Answers.of(own, probabilities, None if guesses else distances)
        return _Said(own, answers, stored_answers.recall_refits(folder, of, rows, own.classes))

    models, agrees, comparison = dict[Role, _Said](), False, None
    try:
        if against:
            sample = inputs.images.table.at(range(min(_AGREEMENT_SAMPLE, len(inputs.images))))
            agrees = _agree(said(number, sample).answers, said(against, sample).answers)
            if table:
                models["in_use"] = said(against, table, guesses=True)
    except LocumError as error:
        log.warning("The model in use cannot be compared with: %s", error)
        against, agrees = None, False
    if table:
        if source := recall_source(folder, received):
            guesses, _ = stored_answers.source_outputs(folder, source, table, inputs)
        else:
            source, titles = received, {"source": "the model as it arrived"}
            guesses, _ = stored_answers.shared_outputs(folder, source, table, inputs)
        models["source"] = _Said(source.manifest, Answers.of(source.manifest, guesses))
        models["candidate"] = said(number, table)
        # The images of `eval_labels` are to be wholly unseen, but the table may have grown since.
        seen = stored_answers.adapted_on(folder, number) if folder.config.eval_labels else set()
        if (evaluation := _fair(folder, inputs, table, models, seen).recalibrated()).table:
            site = folder.config.name
            figure = _validation(evaluation, manifest, site)
            manifest = evaluation.manifest.described(validation=figure)
            comparison = replace(evaluation, manifest=manifest).comparison(
                site, in_use=f"model {against}", **titles
            )
            entries = {"name": f"model {number}", "remarks": _remarks(folder, inputs, comparison)}
            files: dict[Role, str | None] = {"candidate": index.version(number).sha256}
            comparison = comparison.model_copy(update=entries).recorded("this report", files)
    judgement = _judgement(manifest, comparison, against, agrees, len(index.versions) > 1)
    store.note(number, manifest, judgement, comparison)
    if not (comparison and (held_out := inputs.held_out.table)):
        return None
    first = range(len(held_out))
    models = {role: _Said(own.manifest, own.answers.at(first)) for role, own in models.items()}
    models |= {role: _Said(*own) for role, own in more.items()}
    return found if (found := _fair(folder, inputs, held_out, models, seen)).table else None


def _fair(
    folder: SiteFolder,
    inputs: Inputs,
    table: ImageTable,
    models: Mapping[Role, _Said],
    seen: set[str],
) -> Evaluation:
    """Through the pool, labels that have left the site have taught every later model."""
    manifests = {role: said.manifest for role, said in models.items()}
    pooled = (image for part in read_ledger(folder.store).contributions for image in part.images)
    at_source = (marks for m in manifests.values() for marks in (m.trained_on, m.calibrated_on))
    answers = {role: said.answers for role, said in models.items()}
    refitted = {}
    for role, said in models.items():
        if said.refits:
            answers[role] = said.refits.standing_in(table, said.answers)
            refitted[role] = set(said.refits.table.digests)
    seen = seen.union(image_marks(pooled), *at_source)
    return Evaluation.fair(table, manifests, answers, seen, inputs.unreadable, refitted)


def _remarks(folder: SiteFolder, inputs: Inputs, comparison: Comparison) -> tuple[str, ...]:
    """What a verdict must own up to about its labels, and how it could get more of them."""
    labels, teaching = inputs.labels, inputs.teaching.table
    drawn = (labels.answered.get(row.path) for row in teaching if row.digest in inputs.drawn)
    changed = sum(bool(settled and settled.changed_by) for settled in drawn)
    revisions = replace(labels.revisions, in_sight=labels.revisions.in_sight + changed)
    idle = teaching.where(
        lambda row: row.line and not row.line.split and row.digest not in inputs.drawn
    )
    may_help = comparison.verdict == "too few to tell" and not folder.config.eval_labels
    return tuple(filter(None, [str(revisions), _MAY_JUDGE if may_help and enough_of(idle) else ""]))


def _validation(evaluation: Evaluation, manifest: Manifest, site: str) -> Validation | None:
    """A figure that has not changed keeps its date, and so the model's file stays as it is."""
    old, new = manifest.validation, evaluation.validation(site)
    return old if old and new and new.model_copy(update={"date": old.date}) == old else new


def _identity(model: Bundle) -> str:
    """A digest of all that decides a model's answers."""
    manifest, weights = model.manifest, dict(model.classifier().state_dict())
    thresholds = {name: a.threshold for name, a in manifest.alerts.items() if not a.off}
    rules = manifest.model_dump(mode="json", include={"classes", "calibration", "extractor_hash"})
    return digest(weights, rules, thresholds)


def _agree(new: Answers, old: Answers) -> bool:
    """The mean over the classes keeps a rare one from vanishing unnoticed."""
    before, named = old.predictions(), old.is_classified.nonzero()[0]
    if not len(named):
        return False
    labels = old.at(named).as_labels()
    figures = score(labels, new.at(named), labels)
    overall = (
        figures.accuracy.value if new.findings else 100 * (new.predictions(before) == before).mean()
    )
    return bool(min(overall, figures.balanced_accuracy.value) >= NEARLY_ALL)


def _judgement(
    manifest: Manifest,
    comparison: Comparison | None,
    against: int | None,
    agrees: bool,
    has_others: bool,
) -> Judgement:
    sentences = comparison.sentences() if comparison else []
    if comparison:
        sentences += [
            f"It has no class '{name}', so the held-out images with that label count as errors. "
            "Check the label's spelling."
            for name in comparison.candidate.metrics.counts
            if name not in manifest.classes
        ]
        sentences += [_REUSED] * has_others
    gain = comparison.gains.get("in_use") if comparison else None
    is_measured = manifest.validation or not comparison
    return Judgement(
        standing=manifest.standing if is_measured else f"{NOT_MEASURED} {_TOO_FEW}",
        alerts=alert_lines(manifest),
        verdict=comparison.verdict if comparison else None,
        objection=comparison.objection if comparison else None,
        sentences=tuple(sentences),
        against=against,
        agrees=agrees,
        is_no_worse=bool(gain and gain.is_no_worse),
    )
