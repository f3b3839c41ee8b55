"""Did it help? A site scores the models on its own held-out patients."""

import logging
from collections import Counter
from collections.abc import Collection

from locum.client.adapt.judging import held_out
from locum.client.adapt.refresh import last_adaptation
from locum.client.daemon.model_store import ModelStore
from locum.client.federation.kept_extractor import read_holding
from locum.client.folder import SiteFolder
from locum.common.config import write_stored
from locum.common.model.network import BundleRunner
from locum.common.model.shared import SharedModel
from locum.common.model.tensors import nest
from locum.common.protocol.messages import ScoredStage, ScoreReply, ScoreRequest
from locum.common.record import Record
from locum.common.scoring.comparison import Gain, Role, chooses
from locum.common.scoring.learned_from import image_mark
from locum.common.scoring.metrics import Metrics, score, score_majority
from locum.common.scoring.trial import Trial
from locum.export.evaluation import Model, run_trial

log = logging.getLogger(__name__)

_STAGES: dict[ScoredStage, Role] = {
    "source_only": "source",
    "after_sap": "candidate",
    "travelling": "shared",
}


class Evaluation(Record):
    format_version: int = 1
    stages: dict[ScoredStage, Metrics]
    model: int | None = None  # the site's model that was scored
    gain: Gain | None = None  # of that model, over the source


def score_models(folder: SiteFolder, request: ScoreRequest, min_images: int) -> ScoreReply:
    """Score the model in use, or the newest where none is.

    The full figures stay here. The reply's cover only the model's classes with `min_images`. The
    other images are left out whole, so that no total gives their number away.
    """
    store = ModelStore(folder)
    index = store.index()
    if not (index.versions and (labelled := held_out(folder))):
        return ScoreReply()
    number = index.in_use or index.versions[-1].number
    source = SharedModel.from_tensors(
        request.source_manifest, nest({"extractor": read_holding(folder)[1]}) | request.source
    )
    final = SharedModel.from_tensors(
        request.final_manifest, nest({"extractor": source.extractor.state_dict()}) | request.final
    )
    models: dict[Role, Model] = {
        "candidate": store.open(number),
        "source": BundleRunner(source),
        "shared": BundleRunner(final),
    }
    trial = run_trial(models, labelled, _adapted_on(folder, number))
    if left_out := str(trial.left_out):
        log.warning("%s", left_out)
    if len(index.versions) > 1:  # Then the other patients have had a say in which one is scored.
        trial = trial.where(lambda case: not chooses(case.patient))
    if not trial.cases:
        return ScoreReply()
    evaluation = Evaluation(stages=_stages(trial), model=number, gain=_gain(trial))
    write_stored(folder.evaluation, evaluation)
    log.info("The study has finished. The figures of model %d are in %s", number, folder.evaluation)

    counts, classes = Counter(case.label for case in trial.cases), request.final_manifest.classes
    if foreign := ", ".join(sorted(set(counts) - set(classes))):
        log.warning("No figure is shared for labels that the model lacks: %s", foreign)
    # The names come from the site's own model, so that a server cannot fish for other labels.
    known = set(models["candidate"].manifest.shared_classes) & set(classes)
    common = trial.where(lambda case: case.label in known and counts[case.label] >= min_images)
    return ScoreReply(stages=_stages(common), gain=_gain(common)) if common.cases else ScoreReply()


def _adapted_on(folder: SiteFolder, number: int) -> Collection[str]:
    """The images of `eval_labels` are to be wholly unseen, but the table may have grown since."""
    if not folder.config.eval_labels:
        return ()
    if (marks := ModelStore(folder).adapted_on(number)) is not None:
        return marks
    last = last_adaptation(folder)
    return set(map(image_mark, last.images if last else ()))


def _stages(trial: Trial) -> dict[ScoredStage, Metrics]:
    labels = [case.label for case in trial.cases]
    answers = {stage: trial.answers[role] for stage, role in _STAGES.items()}
    scores = {stage: score(labels, a.probabilities, a.manifest) for stage, a in answers.items()}
    return {"always_majority": score_majority(labels), **scores}


def _gain(trial: Trial) -> Gain:
    return Gain.between(trial.cases, trial.answers["candidate"], trial.answers["source"])
