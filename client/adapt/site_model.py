"""A site's own model, judged by the guard. The API, the edge client and the benchmark come here."""

from dataclasses import dataclass

from torch import Tensor

from locum.client.adapt import guard
from locum.client.adapt.fitting import FitSettings, fit_site_model
from locum.client.adapt.knowledge import Knowledge
from locum.client.adapt.report import AdaptationReport, Change, doubts, labels_used, steps_taken
from locum.client.adapt.unlabelled import Visit
from locum.client.data.features import LabelledFeatures
from locum.common.method.seeding import evenly
from locum.common.method.site_adapter import MOST_IMAGES
from locum.common.model.bundle import Bundle
from locum.common.model.site import SiteModel
from locum.common.scoring.gain import Gain
from locum.common.scoring.scores import Answers


@dataclass(frozen=True)
class Outcome:
    model: SiteModel | None  # None where the guard rejected it
    report: AdaptationReport


def own_model(
    visit: Visit, features: Tensor, knowledge: Knowledge, settings: FitSettings
) -> Outcome:
    """Labels, a case mix and the pool enter here, and change nothing in `visit`."""
    shared = visit.model
    report = AdaptationReport(site=visit.site, images=len(features), shift=visit.shift)
    # Whoever labels an image has seen that it is of the model's kind.
    if reason := visit.failed or (None if knowledge.labelled else visit.foreign):
        return Outcome(None, report.model_copy(update={"rejected": reason}))

    others = shared  # The site's own labels count once, so they leave the pool first.
    if shared.pool and knowledge.contributed:
        others = shared.with_pool(shared.pool - knowledge.contributed)
    model = fit_site_model(visit, others, features, knowledge, settings)
    declines_pool = False
    if others.pool and knowledge.held_out:
        source = shared.with_pool(None).with_classes(others.pooled_classes())
        without = fit_site_model(visit, source, features, knowledge, settings)
        if declines_pool := _is_worse(model, without, knowledge.held_out):
            model = without

    sample = evenly(features, MOST_IMAGES)
    if reason := guard.check_model(shared, model, sample, knowledge.shares(shared)):
        return Outcome(None, report.model_copy(update={"rejected": reason}))
    steps = tuple(steps_taken(model, visit, settings, knowledge, declines_pool))
    assert model.manifest.learned_from
    learned_from = model.manifest.learned_from.model_copy(update={"steps": steps})
    entries = {
        "steps": (*steps, *labels_used(learned_from, len(knowledge.labelled), declines_pool)),
        "change": Change.between(shared, model, sample),
        "warnings": tuple(doubts(model, knowledge, sample)),
    }
    return Outcome(model.described(learned_from=learned_from), report.model_copy(update=entries))


def _is_worse(model: Bundle, other: Bundle, held_out: LabelledFeatures) -> bool:
    answers = guesses_of(model, held_out), guesses_of(other, held_out)
    return Gain.between(held_out.table, *answers).verdict == "worse"


def guesses_of(model: Bundle, labelled: LabelledFeatures) -> Answers:
    """Its best guess for each image, however unfamiliar."""
    return Answers.of(model.manifest, model.probabilities(labelled.values).numpy())
