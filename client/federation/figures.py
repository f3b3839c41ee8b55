"""Did it help? The figures that a site gives of its model, on its own held-out patients."""

import datetime
from contextlib import suppress
from dataclasses import replace

import numpy as np

from locum.client.adapt import judging
from locum.client.adapt.inputs import key_of
from locum.client.adapt.received import recall_source
from locum.client.adapt.stored_answers import shared_outputs
from locum.client.federation.policy import Policy
from locum.client.folder import SiteFolder
from locum.client.store.adaptation import last_adaptation
from locum.client.store.models import ModelStore
from locum.common.data.marks import ABSENT
from locum.common.errors import LocumError
from locum.common.model.manifest import Manifest
from locum.common.protocol.history import ScoredStage
from locum.common.record import Record
from locum.common.scoring.comparison import Gain, Role
from locum.common.scoring.evaluation import Evaluation
from locum.common.scoring.scores import Answers, Metrics, score

_STAGES: dict[ScoredStage, Role] = {
    "source_only": "source",
    "after_sap": "candidate",
    "travelling": "shared",
}


class Figures(Record):
    format_version: int = 1
    key: str = ""  # of all that they were worked out from
    patients: frozenset[str] = frozenset()  # who are behind the last figures that left
    stages: dict[ScoredStage, Metrics] = {}
    gain: Gain | None = None


def shared_figures(folder: SiteFolder, policy: Policy) -> Figures:
    """Of the model in use, or the newest where none is. One that was not adapted has none."""
    index, last = ModelStore(folder).index(), last_adaptation(folder)
    number = index.in_use or index.newest
    if not (number and last and "metrics" in policy.shared) or index.version(number).rejected:
        return Figures()
    kept = folder.store.get("figures", Figures) or Figures()
    if kept.key != (key := key_of(number, last.key, policy.min_scored_images)):
        # With a fault the last figures stand. The site's adaptation reports it.
        with suppress(LocumError, OSError), folder.adapting():
            kept = _scored(folder, number, policy, kept.patients).model_copy(update={"key": key})
            folder.store.put("figures", kept)
    return kept


def _scored(folder: SiteFolder, number: int, policy: Policy, before: frozenset[str]) -> Figures:
    """They cover only the model's classes with enough patients.

    The other images are left out whole, so that no total gives their number away.
    """
    received, inputs = judging.current_inputs(folder)
    if inputs.fault or not recall_source(folder, received):
        raise LocumError(inputs.fault or "The source model has yet to arrive.")
    if not (table := inputs.held_out.table):
        return Figures(patients=before)
    answers = Answers.of(received.manifest, shared_outputs(folder, received, table, inputs)[0])
    more: dict[Role, tuple[Manifest, Answers]] = {"shared": (received.manifest, answers)}
    if not (whole := judging.judge(folder, number, received, inputs, more=more)):
        return Figures(patients=before)
    least = policy.min_scored_images
    # The names come from the site's own model, so that a server cannot fish for other labels.
    common = _of_common_classes(whole, set(whole.manifest.shared_classes), least)
    if len(set(common.table.groups) - before) < least:
        # The difference from the last figures would be those few patients' labels and results.
        earlier = whole.where(lambda row: row.group in before)
        common = _of_common_classes(earlier, set(common.table.classes), least)
    if not common.table:
        return Figures(patients=before)
    gain, left_out = common.gain("source"), sorted({*whole.table.classes} - {*common.table.classes})
    covers = f"That covers {len(common.table)} of the {len(whole.table)} held-out images."
    if left_out:
        covers = (
            f"That covers {', '.join(common.table.classes)}, and not {', '.join(left_out)}. No "
            f"figure leaves of a class that has under {least} patients, or that the study lacks."
        )
    ModelStore(folder).note_sent(
        number,
        f"On {datetime.date.today()} the coordinator was sent its gain over the source model: "
        f"{gain.difference.points}, on {gain.patients} patients. {covers}",
    )
    return Figures(patients=frozenset(common.table.groups), stages=_stages(common), gain=gain)


def _of_common_classes(evaluation: Evaluation, known: set[str], least: int) -> Evaluation:
    """A finding needs as many patients without it, too."""
    table, patients = evaluation.table, evaluation.table.patients()
    common = [name for name in table.classes if name in known and patients[name] >= least]
    if not table.findings:
        return evaluation.where(lambda row: row.label in common)
    absent = (np.array(table.groups)[marks == ABSENT] for marks in table.marks(common).T)
    common = [name for name, own in zip(common, absent, strict=True) if len(set(own)) >= least]
    return replace(evaluation, table=table.marking(common)).where(lambda row: bool(row.label))


def _stages(evaluation: Evaluation) -> dict[ScoredStage, Metrics]:
    labels, patients = evaluation.table.labels, evaluation.table.groups
    floor = score(labels, Answers.commonest(labels), patients).metrics
    scores = {stage: evaluation.figures(role).metrics for stage, role in _STAGES.items()}
    return {"always_majority": floor, **scores}
