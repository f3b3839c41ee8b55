"""Labels that are written out: a class, or a list of findings such as NIH's `Edema|Mass`."""

import logging
import re
from ast import literal_eval
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import lru_cache

from locum.common.data.columns import NO_FINDING_NAMES, column_key
from locum.common.data.errors import DataError
from locum.common.data.layout import Layout
from locum.common.data.marks import NO_FINDING, SEPARATOR, HasTask, as_label, finding_key, is_marks
from locum.common.data.text import class_key

log = logging.getLogger(__name__)

RARELY = 0.05  # In a smaller share of the rows, several labels may as well be slips.
# As pandas saves a list of names, and as Label Studio exports several choices.
_QUOTED_LIST = re.compile(r"""(?:\{"choices": ?)?(\[(?:(?:"[^"]*"|'[^']*')(?:, ?)?)*\])\}?""")


def wants_findings(layout: Layout, model: HasTask | None) -> bool | None:
    """Whether the model or the user says that the labels are findings. None if neither says."""
    return True if model and model.findings else layout.findings


def check_takes_findings(model: HasTask | None, origin: object) -> None:
    if model and not model.findings:
        raise DataError(
            f"{origin} has findings, several to an image, but the model names one class for each: "
            f"{', '.join(model.classes[:20])}. Train a model on this table, or make classes of "
            "its labels with --label-column and --map."
        )


def check_findings(names: Sequence[str], findings: Sequence[str], origin: object) -> None:
    """A table may mark more findings than a model has, but not only others, or a misspelled one."""
    known = {finding_key(name): name for name in findings}
    foreign = [name for name in names if finding_key(name) not in known]
    if names and len(foreign) == len(names):
        raise DataError(
            f"{origin} marks {', '.join(names[:20])}, and none of the model's findings "
            f"({', '.join(findings)}). Rename them, or map them with --map NAME=FINDING."
        )
    for name in foreign:
        for near in get_close_matches(finding_key(name), known, 1, cutoff=0.85):
            raise DataError(
                f"{origin}: the model lacks '{name}', but has '{known[near]}'. Mend the name, or "
                f"leave it out with --map '{name}='."
            )
    if foreign:
        _warn_once(
            f"The model lacks these findings, whose marks are not used: {', '.join(foreign)}"
        )


@lru_cache(1)  # A running site reads its table again and again.
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def read_labels(
    written: Iterable[str], layout: Layout, model: HasTask | None, origin: object
) -> dict[str, str]:
    """What each written label means: its class after the layout's map, or its marks.

    A list marks as absent every other finding that any of the lists names.
    """
    counts, wanted = Counter(filter(None, written)), wants_findings(layout, model)
    if counts and all(map(is_marks, counts)):
        check_takes_findings(model, origin)
        return {label: label for label in counts}
    separator = _separator(counts, model)
    lists = {label: _parts(label, separator) for label in counts}
    if wanted is None:
        wanted = not layout.classes and _seem_lists(lists, counts, model, origin)
    if not wanted:
        return layout.map_labels(counts.elements(), origin)
    check_takes_findings(model, origin)
    parts = Counter(part.rstrip("? ") for label in counts.elements() for part in lists[label])
    named = {part: layout.finding_of(part, origin) for part in sorted(parts, key=parts.__getitem__)}
    named = {part: name for part, name in named.items() if name and not _is_normal(name)}
    spelling = {finding_key(name): name for name in named.values()}
    others = {finding_key(name): name for name in model.classes} if model else {}

    def label(given: list[str]) -> str:
        is_normal = given and all(map(_is_normal, given))
        marks = dict.fromkeys((others | spelling if is_normal else spelling).values(), False)
        for part in sorted(given, key=lambda part: not part.endswith("?")):
            if name := named.get(part.rstrip("? ")):
                marks.pop(name := spelling[finding_key(name)], None)
                marks |= {} if part.endswith("?") else {name: True}
        return as_label(marks) if any(part.strip("? ") for part in given) else ""

    return {text: label(given) for text, given in lists.items()}


def _is_normal(name: str) -> bool:
    return column_key(name) in NO_FINDING_NAMES


def _parts(label: str, separator: str) -> list[str]:
    parts = label.split(separator)
    if listed := _QUOTED_LIST.fullmatch(label):
        with suppress(ValueError, SyntaxError):
            parts = literal_eval(listed[1]) or [NO_FINDING]
    return [" ".join(part.split()) for part in parts if part.strip()]


def _separator(labels: Mapping[str, int], model: HasTask | None) -> str:
    """Names may hold commas, so those part a list only where they part it into known names."""
    if any(SEPARATOR in label for label in labels):
        return SEPARATOR
    known = set(map(finding_key, (*labels, *(model.classes if model else ()))))
    for separator in ";,":
        for parts in (_parts(label, separator) for label in labels):
            if len(parts) > 1 and known.issuperset(map(finding_key, parts)):
                return separator
    return SEPARATOR


def _seem_lists(
    lists: Mapping[str, list[str]], counts: Mapping[str, int], model: HasTask | None, origin: object
) -> bool:
    """Whether some labels name several findings. Where that is in doubt, it raises a DataError."""
    several = [label for label, parts in lists.items() if len(parts) > 1]
    if not several or (model and set(map(class_key, several)) & set(map(class_key, model.classes))):
        return False
    alone = {finding_key(parts[0]) for parts in lists.values() if len(parts) == 1}
    # The parts of 'benign|nevus' and 'benign|lentigo' never stand alone.
    recurs = any(finding_key(part) in alone for label in several for part in lists[label])
    is_common = sum(counts[label] for label in several) >= max(2, RARELY * sum(counts.values()))
    if (recurs and is_common) or alone & {"nofinding", "nofindings"}:
        return True
    raise DataError(
        f"{origin}: the label '{several[0][:80]}' could be one class, or several findings. Mend "
        "it, or say which with --findings or --no-findings."
    )
