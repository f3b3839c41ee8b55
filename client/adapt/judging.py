"""A site's models on its held-out patients: each is stored, judged and perhaps put into use."""

import logging
from collections.abc import Mapping
from pathlib import Path

from locum.client.adapt import stored_answers
from locum.client.adapt.inputs import Inputs, gather
from locum.client.adapt.received import recall_received, recall_source
from locum.client.adapt.report import AdaptationReport
from locum.client.data import image_folder
from locum.client.data.feature_cache import FeatureCache
from locum.client.folder import SiteFolder
from locum.client.store.ledger import read_ledger
from locum.client.store.models import Findings, ModelStore
from locum.common.data.table import ImageTable
from locum.common.errors import InputError, LocumError
from locum.common.model.bundle import Bundle
from locum.common.model.manifest import Manifest
from locum.common.model.network import outputs_of
from locum.common.model.shared import SharedModel
from locum.common.protocol.summands import digest
from locum.common.scoring.comparison import TITLES, Comparison, Role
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


def publish(
    folder: SiteFolder, own: Bundle, received: SharedModel, inputs: Inputs, report: AdaptationReport
) -> Bundle:
    """Store and judge a model. It is given back with the alerts that were set for it."""
    store, held_out, figure = ModelStore(folder), inputs.held_out, None
    if held_out:
        blanks = FeatureCache(folder.cache).blanks()
        is_blank = [image in blanks for image in held_out.table.digests]
        answers = Answers.of(own.manifest, *outputs_of(own, [held_out.values], is_blank))
        alone = _fair(folder, inputs, {"candidate": (own.manifest, answers)}, set())
        own, figure = (
            own.described(alerts=alone.with_alerts().manifest.alerts),
            alone.validation(folder.config.name),
        )

    def write(path: Path) -> None:
        release_memory()  # The export is when a site needs most.
        export_onnx(own.described(validation=figure), path)

    images = 0 if report.rejected else len(inputs.images)
    facts = {"images": images, "rejected": report.rejected, "doubts": report.warnings}
    known = {version.number for version in store.index().versions}
    number = store.add(write, _identity(own), **facts)
    stored_answers.keep_outputs(folder, number, own, inputs)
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

    The answers of `more` models are kept in step, and have no say.
    """
    store, table = ModelStore(folder), inputs.held_out.table
    index, manifest = store.index(), given or store.manifest(number)
    against, titles = None if index.in_use == number else index.in_use, dict[str, str]()

    def answers(of: int, rows: ImageTable) -> tuple[Manifest, Answers]:
        own = manifest if of == number else store.manifest(of)
        return own, Answers.of(own, *stored_answers.model_outputs(folder, of, rows, inputs))

    models, agrees, evaluation, comparison = dict(more), False, None, None
    try:
        if against:
            sample = inputs.images.table.at(range(min(_AGREEMENT_SAMPLE, len(inputs.images))))
            agrees = _agree(answers(number, sample)[1], answers(against, sample)[1])
            if table:
                guesses, _ = stored_answers.model_outputs(folder, against, table, inputs)
                models["in_use"] = (rival := store.manifest(against)), Answers.of(rival, guesses)
    except LocumError as error:
        log.warning("The model in use cannot be compared with: %s", error)
        against, agrees = None, False
    if table:
        if source := recall_source(folder, received):
            guesses, _ = stored_answers.source_outputs(folder, source, table, inputs)
        else:
            source, titles = received, {"source": "the model as it arrived"}
            guesses, _ = stored_answers.shared_outputs(folder, source, table, inputs)
        models["source"] = source.manifest, Answers.of(source.manifest, guesses)
        # The images of `eval_labels` are to be wholly unseen, but the table may have grown since.
        seen = stored_answers.adapted_on(folder, number) if folder.config.eval_labels else set()
        evaluation = _fair(folder, inputs, {"candidate": answers(number, table), **models}, seen)
    if evaluation and evaluation.table:
        site, rivals = folder.config.name, [role for role in TITLES if role not in more]
        comparison = evaluation.of(rivals).comparison(site, in_use=f"model {against}", **titles)
        manifest = manifest.described(validation=_validation(evaluation, manifest, site))
    findings = _findings(manifest, comparison, against, agrees, len(index.versions) > 1)
    store.note(number, manifest, findings, comparison)
    return evaluation if comparison else None


def _fair(
    folder: SiteFolder,
    inputs: Inputs,
    models: Mapping[Role, tuple[Manifest, Answers]],
    seen: set[str],
) -> Evaluation:
    """Through the pool, labels that have left the site have taught every later model."""
    manifests = {role: manifest for role, (manifest, _) in models.items()}
    pooled = (image for part in read_ledger(folder.store).contributions for image in part.images)
    seen = seen.union(image_marks(pooled), *(m.taught_by() for m in manifests.values()))
    answers = {role: answers for role, (_, answers) in models.items()}
    return Evaluation.fair(inputs.held_out.table, manifests, answers, seen, inputs.unreadable)


def _validation(evaluation: Evaluation, manifest: Manifest, site: str) -> Validation | None:
    """A figure that has not changed keeps its date, and so the model's file stays as it is."""
    old, new = manifest.validation, evaluation.validation(site)
    return old if old and new and new.model_copy(update={"date": old.date}) == old else new


def _identity(model: Bundle) -> str:
    """A digest of all that decides a model's answers."""
    manifest, weights = model.manifest, dict(model.classifier().state_dict())
    thresholds = {name: alert.threshold for name, alert in manifest.alerts.items()}
    rules = manifest.model_dump(mode="json", include={"classes", "calibration", "extractor_hash"})
    return digest(weights, rules, thresholds)


def _agree(new: Answers, old: Answers) -> bool:
    """The mean over the classes keeps a rare one from vanishing unnoticed."""
    before, named = old.predictions(), old.is_classified.nonzero()[0]
    if not len(named) or 100 * (new.predictions(before) == before).mean() < NEARLY_ALL:
        return False
    names = before[named].tolist()
    return score(names, new.at(named), names).balanced_accuracy.value >= NEARLY_ALL


def _findings(
    manifest: Manifest,
    comparison: Comparison | None,
    against: int | None,
    agrees: bool,
    has_others: bool,
) -> Findings:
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
    return Findings(
        standing=manifest.standing if is_measured else f"{NOT_MEASURED} {_TOO_FEW}",
        alerts=tuple(f"Its alert for {name}: {alert}" for name, alert in manifest.alerts.items()),
        verdict=comparison.verdict if comparison else None,
        objection=comparison.objection if comparison else None,
        sentences=tuple(sentences),
        against=against,
        agrees=agrees,
        is_no_worse=bool(gain and gain.is_no_worse),
    )
