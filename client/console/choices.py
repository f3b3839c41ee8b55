"""Who gives a label, and the classes that they choose from."""

from collections import Counter
from typing import Annotated

from pydantic import AfterValidator

from locum.client.folder import SiteFolder
from locum.client.monitor.survey import read_survey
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


class Choice(Record):
    name: str
    title: str
    teaching: int  # labels
    held_out: int


def choices(folder: SiteFolder) -> list[Choice]:
    """The model's classes, and then any other that a label names."""
    if not (survey := read_survey(folder)):
        return []
    # The survey counted none of the images that it offers.
    entries = folder.label_journal.standing([*survey.to_teach, *survey.to_check])
    latest = {entry.image: entry.label for entry in entries if entry.label}
    teaching = [*survey.teaching.items(), *((latest[i], 1) for i in survey.to_teach if i in latest)]
    held_out = [*survey.held_out.items(), *((latest[i], 1) for i in survey.to_check if i in latest)]
    names = {class_key(name): name for name in survey.classes}
    uses = Counter[str](), Counter[str]()
    for use, counts in zip(uses, (teaching, held_out), strict=True):
        for name, count in counts:
            use[names.setdefault(class_key(name), name)] += count
    return [
        Choice(name=n, title=survey.classes.get(n, n), teaching=uses[0][n], held_out=uses[1][n])
        for n in names.values()
    ]


def class_named(typed: str, classes: list[Choice]) -> str:
    """A class that there is, however its name or title was typed, or else a new one."""
    known = {class_key(c.title): c.name for c in classes}
    known |= {class_key(c.name): c.name for c in classes}
    if class_key(typed) in known:
        return known[class_key(typed)]
    if len(classes) >= MAX_CLASSES:
        raise InputError(f"A model holds at most {MAX_CLASSES} classes.")
    try:
        return check_class_name(typed)
    except ValueError as error:
        raise InputError(f"{error}.") from error
