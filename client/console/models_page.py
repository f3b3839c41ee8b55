"""The Models page: whether a model may be switched on, its alerts, and where it goes wrong."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from locum.client.console.advice import advise
from locum.client.console.choices import has_findings
from locum.client.console.pictures import Pictures
from locum.client.console.rendering import PAGES, shown
from locum.client.folder import SiteFolder
from locum.client.store.alerts import choose_alerts
from locum.client.store.models import ModelStore
from locum.common.data.attributes import USUAL, from_dicom
from locum.common.data.sheets import as_line
from locum.common.errors import InputError, LocumError
from locum.common.record import Record
from locum.common.scoring.alerts import MIN_CASES, Alert
from locum.common.scoring.comparison import Comparison
from locum.common.scoring.curves import Line, OperatingPoint, Question, roc_line
from locum.common.scoring.report.page import evidence, templates

_TEMPLATES = templates(PAGES)
_MOST_OFFERED = 20  # classes for which an alert can be chosen on the page


class Order(Record):
    action: Literal["promote", "rollback", "compare", "alert"]
    number: int  # for a rollback, the model that the page showed to be in use
    alerts: dict[str, float] = {}  # sensitivities, by class


@dataclass(frozen=True)
class _Choice:
    """One class's alert, and those that the site could have instead."""

    name: str
    current: Alert | None
    options: list[tuple[Alert, OperatingPoint]]
    roc: Line | None


def models_page(folder: SiteFolder, pictures: Pictures, number: int | None) -> str:
    """By default, and for a model that is no longer kept, it shows the newest."""
    store = ModelStore(folder)
    index, template = store.index(), _TEMPLATES.get_template("models.html")
    versions = {version.number: version for version in reversed(index.versions)}
    if not (chosen := versions.get(number or 0) or versions.get(index.newest or 0)):
        return template.render(chosen=None)
    comparison, card, alerts, held_back = _comparison(store, chosen.number), None, {}, ""
    with suppress(LocumError):  # A damaged file has none, and is named when it is promoted.
        card, manifest = store.card(chosen.number), store.manifest(chosen.number)
        alerts, held_back = manifest.alerts, manifest.held_back_notice
    figures: dict[str, object] = {"comparison": None, "title": str}
    if comparison:
        figures = evidence(
            comparison, lambda m: {"data-picture": pictures.offer(m.path or m.image)}
        )
    page = template.render(
        figures,
        index=index,
        versions=versions.values(),
        chosen=chosen,
        advice=advise(index, chosen.number, comparison),
        choices=_choices(comparison, alerts),
        fewest=MIN_CASES,
        card=card,
        findings=has_findings(folder),
        held_back=held_back,
    )
    return shown(page)


def model_file(folder: SiteFolder, number: int, name: str) -> str:
    """The text of one of the page's downloads."""
    if not ((comparison := _comparison(ModelStore(folder), number)) and comparison.cases):
        raise InputError(f"Model {number} has no scores. Compare it again.")
    if name == "scores.csv":
        columns = comparison.cases.columns()
        lines = map(as_line, [list(columns), *zip(*columns.values(), strict=True)])
        return shown("\ufeff" + "".join(lines))
    if name not in ("report.html", "report-without-pictures.html"):
        raise InputError("The console offers no such file.")
    return comparison.report(pictures=name == "report.html")


def carry_out(order: Order, folder: SiteFolder) -> None:
    store = ModelStore(folder)
    if order.action == "promote":
        store.promote(order.number)
    elif order.action == "alert":
        choose_alerts(folder, order.number, order.alerts)
    elif order.action == "compare":
        from locum.client.adapt.judging import compare_stored  # It imports PyTorch.

        if not compare_stored(folder, order.number):
            raise InputError("There are too few held-out labels to compare on. Label some first.")
    elif store.index().in_use == order.number:
        store.rollback()
    else:
        raise LocumError(f"Model {order.number} is no longer in use. Look again before you choose.")


def _comparison(store: ModelStore, number: int) -> Comparison | None:
    """With the subgroups that the images' DICOM tags give."""
    if not ((comparison := store.comparison(number)) and comparison.cases):
        return comparison
    tags = from_dicom(comparison.cases.images, USUAL).items()
    return comparison.by({name: of for name, of in tags if len({*of.values()} - {""}) > 1})


def _choices(comparison: Comparison | None, alerts: dict[str, Alert]) -> list[_Choice]:
    """First the classes that have an alert, and then others that have the patients for one."""
    if not (comparison and comparison.cases):
        return [_Choice(name, alert, [], None) for name, alert in alerts.items()]
    cases, found = comparison.cases, list[_Choice]()
    raw = cases.answers()["candidate"].uncalibrated
    has_others = raw.findings or len(comparison.points) > 1
    for name in dict.fromkeys([*alerts, *comparison.points]):
        is_offered = len(found) < _MOST_OFFERED and has_others
        options = comparison.alert_options(name) if is_offered else []
        if options or name in alerts:
            rows, is_case, _ = Question.of(name, cases.labels, cases.patients)
            roc = roc_line(raw.probability_of(name)[rows], is_case) if options else None
            found.append(_Choice(name, alerts.get(name), options, roc))
    return found
