"""The sensitivities that a site has chosen for its alerts. It needs no torch."""

from collections.abc import Mapping

from locum.client.folder import SiteFolder
from locum.client.store.models import Judgement, ModelStore, alert_lines
from locum.common.errors import InputError
from locum.common.record import Record
from locum.common.scoring.alerts import checked_choices, with_choices
from locum.common.scoring.evaluation import Evaluation


class _Choices(Record):
    format_version: int = 1
    sensitivities: dict[str, float] = {}


def chosen_alerts(folder: SiteFolder) -> dict[str, float]:
    return (folder.store.get("alerts", _Choices) or _Choices()).sensitivities


def choose_alerts(folder: SiteFolder, number: int, choices: Mapping[str, float]) -> None:
    """Set them in this model, and in every later one. Workstations get them with their model.

    Each model's thresholds come from its last comparison, whose prices are those that were shown.
    """
    store = ModelStore(folder)
    with folder.adapting():
        index = store.index()
        index.version(number)
        choices = checked_choices(choices, store.manifest(number).classes)
        if evaluation := _last_evaluation(store, number):
            evaluation.check_enough_for(choices)
        elif any(choices.values()):
            raise InputError(
                f"Model {number} has no scores on which to set an alert. Label held-out patients, "
                "or compare it again on the console's Models page."
            )
        folder.store.put("alerts", _Choices(sensitivities=chosen_alerts(folder) | choices))
        for version in index.versions:
            if version.number >= number or version.number == index.newest:
                _apply(store, version.number, choices)
                if version.number == index.in_use:
                    store.promote(version.number)


def _apply(store: ModelStore, number: int, choices: Mapping[str, float]) -> None:
    manifest, comparison = store.manifest(number), store.comparison(number)
    known = {name: wanted for name, wanted in choices.items() if name in manifest.classes}
    if comparison and (evaluation := _last_evaluation(store, number)):
        evaluation = evaluation.with_alerts(known, keeps_others=True)
        manifest, comparison = evaluation.manifest, evaluation.with_its_model(comparison)
    else:
        manifest = with_choices(manifest, known)
    judgement = store.index().version(number).model_dump(include=set(Judgement.model_fields))
    judgement |= {"alerts": alert_lines(manifest), "objection": comparison and comparison.objection}
    store.note(number, manifest, Judgement(**judgement), comparison)


def _last_evaluation(store: ModelStore, number: int) -> Evaluation | None:
    if not ((comparison := store.comparison(number)) and (cases := comparison.cases)):
        return None
    refitted = {cases.digests[place] for place in cases.refitted}
    manifest = store.manifest(number)
    return Evaluation(cases.table(), cases.answers(), manifest, comparison.left_out, refitted)
