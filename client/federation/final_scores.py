"""Did it help? A site scores the models on its own held-out patients."""

import datetime
import logging
from collections import Counter

from locum.client.adapt import judging
from locum.client.adapt.received import keep_source
from locum.client.adapt.stored_answers import shared_outputs
from locum.client.federation.policy import Policy
from locum.client.folder import SiteFolder
from locum.client.store.models import ModelStore
from locum.common.model.shared import SharedModel
from locum.common.model.tensors import nest
from locum.common.protocol.messages import ScoredStage, ScoreReply, ScoreRequest
from locum.common.scoring.comparison import Role
from locum.common.scoring.evaluation import Evaluation
from locum.common.scoring.scores import Answers, Metrics, score

log = logging.getLogger(__name__)

_STAGES: dict[ScoredStage, Role] = {
    "source_only": "source",
    "after_sap": "candidate",
    "travelling": "shared",
}


def score_models(folder: SiteFolder, request: ScoreRequest, policy: Policy) -> ScoreReply:
    """Judge the model in use once more, or the newest where none is, and report that comparison.

    The reply covers only the model's classes with enough images. The other images are left out
    whole, so that no total gives their number away.
    """
    store = ModelStore(folder)
    index = store.index()
    if not (number := index.in_use or index.newest):
        return ScoreReply()
    with folder.adapting():
        received, inputs = judging.current_inputs(folder)
        if inputs.fault:
            log.error("No held-out patient is scored: %s", inputs.fault)
        if not (table := inputs.held_out.table):
            return ScoreReply()
        keep_source(folder, request.source_manifest, request.source)
        trunk = nest({"extractor": received.extractor.state_dict()})
        final = SharedModel.from_tensors(request.final_manifest, trunk | request.final)
        answers = Answers.of(final.manifest, shared_outputs(folder, final, table, inputs)[0])
        whole = judging.judge(
            folder, number, received, inputs, more={"shared": (final.manifest, answers)}
        )
    if not whole:
        return ScoreReply()
    # The names come from the site's own model, so that a server cannot fish for other labels.
    known = set(whole.manifest.shared_classes) & set(final.classes)
    counts, least = Counter(whole.table.labels), policy.min_scored_images
    common = whole.where(lambda row: row.label in known and counts[row.label] >= least)
    if not (common.table and "metrics" in policy.shared):
        return ScoreReply()
    gain, left_out = common.gain("source"), sorted(counts.keys() - common.table.classes)
    covers = "That covers all the held-out images."
    if left_out:
        covers = (
            f"That covers {', '.join(common.table.classes)}, and not {', '.join(left_out)}. No "
            f"figure leaves of a class that has under {least} images, or that the study lacks."
        )
    store.note_sent(
        number,
        f"On {datetime.date.today()} the coordinator was sent its gain over the source model: "
        f"{gain.difference.points}, on {gain.patients} patients. {covers}",
    )
    return ScoreReply(stages=_stages(common), gain=gain)


def _stages(evaluation: Evaluation) -> dict[ScoredStage, Metrics]:
    labels, patients = evaluation.table.labels, evaluation.table.groups
    floor = score(labels, Answers.commonest(labels), patients).metrics
    scores = {stage: evaluation.figures(role).metrics for stage, role in _STAGES.items()}
    return {"always_majority": floor, **scores}
