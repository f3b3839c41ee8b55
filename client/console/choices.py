"""Who gives a label, and the classes or findings that they choose from."""

from collections import Counter
from typing import Annotated

from pydantic import AfterValidator, Field

from locum.client.folder import SiteFolder
from locum.client.monitor.survey import read_survey
from locum.common.data.columns import COLUMN_NAMES, NO_FINDING_NAMES, NOT_FINDINGS, column_key
from locum.common.data.marks import SEPARATOR, as_label, finding_key, marks_of, names_in
from locum.common.data.text import class_key
from locum.common.errors import InputError
from locum.common.model.manifest import MAX_CLASSES
from locum.common.names import check_class_name
from locum.common.record import Record


def _check_person(name: str) -> str:
    name = " ".join(name.split())
    if not (0 < len(name) <= 100 and name.isprintable()):
        raise ValueError("give your name, in up to 100 characters")
    return name


Person = Annotated[str, AfterValidator(_check_person)]
Label = Annotated[str, Field(max_length=100 * MAX_CLASSES)]  # a class, or the marks of findings

# In the downloaded table, a column of such a name would not be read back as a finding.
_RESERVED = NO_FINDING_NAMES.union(NOT_FINDINGS, *COLUMN_NAMES.values())


class Choice(Record):
    name: str
    title: str
    teaching: int  # labels of the class, or in which the finding is present
    held_out: int


def choices(folder: SiteFolder) -> list[Choice]:
    """The model's classes, and then any other that a label names."""
    if not (survey := read_survey(folder)):
        return []
    # The survey counted none of the images that it offers.
    entries = folder.label_journal.standing([*survey.to_teach, *survey.to_check])
    latest = {entry.image: entry.label for entry in entries if entry.label}
    key = finding_key if has_findings(folder) else class_key
    names, uses = {key(name): name for name in survey.classes}, (Counter[str](), Counter[str]())
    counted = (survey.teaching, survey.to_teach), (survey.held_out, survey.to_check)
    for use, (counts, offered) in zip(uses, counted, strict=True):
        since = [(name, 1) for image in offered for name in names_in(latest.get(image, ""))]
        for name, count in [*counts.items(), *since]:
            use[names.setdefault(key(name), name)] += count
    return [
        Choice(name=n, title=survey.classes.get(n, n), teaching=uses[0][n], held_out=uses[1][n])
        for n in names.values()
    ]


def has_findings(folder: SiteFolder) -> bool:
    return bool((task := folder.task) and task.findings)


def checked_label(given: str, folder: SiteFolder) -> str:
    """The label that a page sent, with each name spelled as the site spells it.

    A name that the site lacks is a new class or finding, unless it is marked as absent.
    """
    classes, findings = choices(folder), has_findings(folder)
    key = finding_key if findings else class_key
    known = {key(c.title): c.name for c in classes} | {key(c.name): c.name for c in classes}

    def named(typed: str) -> str:
        if key(typed) in known:
            return known[key(typed)]
        if len({*known.values()}) >= MAX_CLASSES:
            raise InputError(f"A model holds at most {MAX_CLASSES} classes.")
        if findings and (SEPARATOR in typed or column_key(typed) in {"", *_RESERVED}):
            raise InputError(f"A table could not hold a finding called '{typed[:70]}'. Rename it.")
        try:
            return known.setdefault(key(typed), check_class_name(typed))
        except ValueError as error:
            raise InputError(f"{error}.") from error

    if bool(marks := marks_of(given)) != findings:
        raise InputError("That label does not suit the site's model. Reload the page.")
    if not findings:
        return named(given)
    absent = {known[key(name)]: False for name in marks if key(name) in known}
    return as_label(absent | {named(name): True for name in names_in(given)})
