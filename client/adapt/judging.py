"""A site's models on its held-out patients: each is judged, given a card, and stored.

Half of those patients choose between the models. The other half give a model its quoted figure.
"""

import hashlib
import logging
from pathlib import Path

from locum.client.adapt.material import Material, gather
from locum.client.adapt.report import AdaptationReport
from locum.client.adapt.stored_answers import store_answers, stored_answers
from locum.client.daemon.model_store import UNCHECKED, Findings, ModelStore
from locum.client.data import image_folder
from locum.client.data.identity import file_digest
from locum.client.data.labels import read_site_labels
from locum.client.folder import SiteFolder
from locum.common.errors import InputError, LocumError
from locum.common.model.bundle import Bundle
from locum.common.model.loading import load_shared
from locum.common.model.manifest import Manifest
from locum.common.model.tensors import serialise
from locum.common.scoring.comparison import Comparison, Role, chooses
from locum.common.scoring.figures import Answers, Case
from locum.common.scoring.metrics import MIN_IMAGES_PER_CLASS
from locum.common.scoring.trial import Trial
from locum.common.system.files import write_file
from locum.common.system.processes import release_memory
from locum.export.evaluation import ScoredImage
from locum.export.writing.card import card_path, model_card
from locum.export.writing.onnx_file import export_onnx

log = logging.getLogger(__name__)

_HALVES = (
    "The comparison below is on one half of the site's held-out patients, who choose between its "
    "models. A validated figure is on the other half."
)
_TWICE = "Only half of the held-out patients are compared, so label twice as many as are needed."
_ENOUGH_LABELS = 30  # A class of one image in ten is then missed about one time in twenty-five.
_TOO_FEW = (
    "Not validated. That takes held-out labels of about "
    f"{2 * MIN_IMAGES_PER_CLASS} images in each of two classes."
)


def held_out(folder: SiteFolder) -> list[ScoredImage]:
    """There are none while a table is wrong, since nobody can then say who is held out."""
    try:
        labels = read_site_labels(folder)
    except InputError as error:
        log.error("No held-out patient is scored: %s", error)
        return []
    return [
        ScoredImage(
            label.image, Case(str(label.image), label.name, labels.patients.group(label.image))
        )
        for label in labels.held_out
    ]


def publish(
    folder: SiteFolder, own: Bundle, received: Bundle, material: Material, report: AdaptationReport
) -> Bundle:
    """Judge a new model and store it. It is given back with the alerts that were set for it."""
    store, comparison, validation = ModelStore(folder), None, None
    in_use, rejected = store.index().in_use, report.rejected
    weights = _digest(own, material, rejected)
    if material.held_out:
        trial = _trial(store, _answers(own, material), received, in_use, material)
        comparison = _choose(trial, folder, in_use)
        if trial.cases:
            quoting = trial.where(lambda case: not chooses(case.patient))
            validation = quoting.validation(folder.config.name)
            own = own.described(alerts=trial.alerts())
    judged = own.described(validation=validation)
    caution = _caution(own.manifest, material) if in_use else None
    made = Findings(rejected=rejected, caution=caution, doubts=report.warnings)
    findings = _findings(made, judged.manifest, comparison, in_use)

    def write(path: Path) -> None:
        release_memory()  # The export is when a site needs most.
        digest = export_onnx(judged, path)[0].digest
        write_file(card_path(path), _card(judged.manifest, path, digest, findings, comparison))
        store_answers(path, judged, material)

    seen = [] if rejected else [*material.images.digests, *material.teaching.digests]
    images = 0 if rejected else len(material.images.digests)
    index = store.add(write, weights, images, findings, comparison, seen)
    newest = index.versions[-1]
    level = logging.WARNING if newest.warning else logging.INFO
    log.log(level, "%s", " ".join(index.describe(newest.number)))
    return own


def compare_stored(folder: SiteFolder, number: int) -> Comparison | None:
    """Score a stored model afresh, against the one now in use. None without held-out labels."""
    with folder.adapting():
        store, received = ModelStore(folder), load_shared(folder.received)
        images = image_folder.scan(folder, waits=False)
        if (material := gather(folder, received, list(images))).fault:
            raise InputError(material.fault)
        if not material.held_out:
            return None
        index = store.index()
        made, in_use = index.version(number), None if index.in_use == number else index.in_use
        model = stored_answers(store, number, material.held_out)
        if comparison := _choose(_trial(store, model, received, in_use, material), folder, in_use):
            findings = _findings(made, model.manifest, comparison, in_use)
            path = store.path(number)
            card = _card(model.manifest, path, file_digest(path), findings, comparison)
            store.note(number, findings, comparison, card)
    return comparison


def _digest(model: Bundle, material: Material, rejected: str | None) -> str:
    """The same weights are another model on other held-out labels, which set its alerts."""
    own = {name: t for name, t in model.tensors().items() if not name.startswith("extractor/")}
    circumstances = f"{material.stamp()} {rejected}".encode()
    return hashlib.sha256(serialise(own, model.manifest) + circumstances).hexdigest()


def _answers(model: Bundle, material: Material) -> Answers:
    return Answers(model.manifest, model.probabilities(material.held_out.values).numpy())


def _trial(
    store: ModelStore, candidate: Answers, received: Bundle, in_use: int | None, material: Material
) -> Trial:
    labelled, patients = material.held_out, material.labels.patients
    answers: dict[Role, Answers] = {"candidate": candidate, "source": _answers(received, material)}
    if in_use:
        try:
            answers["in_use"] = stored_answers(store, in_use, labelled)
        except LocumError as error:
            log.warning("The model in use cannot be compared with: %s", error)
    cases = [Case(str(one.image), one.name, patients.group(one.image)) for one in labelled.labels]
    return Trial.fair(
        cases, [[digest] for digest in labelled.digests], answers, material.unreadable
    )


def _choose(trial: Trial, folder: SiteFolder, in_use: int | None) -> Comparison | None:
    choosing = trial.where(lambda case: chooses(case.patient))
    if not choosing.cases:
        return None
    return choosing.comparison(
        folder.config.name, source="the model as it arrived", in_use=f"model {in_use}"
    )


def _caution(manifest: Manifest, material: Material) -> str | None:
    """Labels of two classes make a model seldom name the others. A person may just have begun."""
    labelled, source = set(material.teaching.names), manifest.source_classes
    missing = [name for name in source if name not in labelled]
    is_early = len(material.teaching) < _ENOUGH_LABELS and len(source) - len(missing) > 1
    if missing and is_early and not material.case_mix:
        return f"its {len(material.teaching)} labels include no {', '.join(missing)}"
    return None


def _findings(
    made: Findings, manifest: Manifest, comparison: Comparison | None, in_use: int | None
) -> Findings:
    """`made` holds what was found when the model was made, which no comparison changes."""
    findings = Findings(
        rejected=made.rejected,
        caution=made.caution,
        doubts=made.doubts,
        standing=_TOO_FEW if comparison and not manifest.validation else manifest.standing,
        alerts=tuple(f"Its alert for {name}: {alert}" for name, alert in manifest.alerts.items()),
    )
    if not comparison:
        return findings
    sentences = comparison.sentences()
    if any(gain.more_patients for gain in comparison.gains.values()):
        sentences.append(_TWICE)
    sentences += [
        f"It has no class '{name}', so the held-out images with that label count as errors. "
        "Check the label's spelling."
        for name in comparison.candidate.metrics.counts
        if name not in manifest.classes
    ]
    compared = {
        "verdict": comparison.verdict,
        "objection": comparison.objection,
        "sentences": tuple(sentences),
        "against": in_use if "in_use" in comparison.gains else None,
    }
    return findings.model_copy(update=compared)


def _card(
    manifest: Manifest, path: Path, digest: str, findings: Findings, comparison: Comparison | None
) -> str:
    remarks = [_HALVES if comparison else UNCHECKED]
    if findings.rejected:
        remarks.insert(0, f"Its adaptation to this site was rejected: {findings.rejected}.")
    return model_card(manifest, f"model {path.stem}", digest, comparison, remarks)
