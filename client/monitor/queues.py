"""The held-out images that wait in the console, in orders that say nothing of any model."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from locum.client.data.image_names import stored_name
from locum.client.data.labels import SiteLabels
from locum.client.data.settling import agree
from locum.client.store.labels import Listed
from locum.common.data.marks import as_label
from locum.common.data.table import ImageTable, Row
from locum.common.scoring.answers import Answers

_FEWEST_OTHERS = 4  # among which the disputed labels of a second look are hidden


def checks(images: ImageTable, labels: SiteLabels) -> Iterator[Path]:
    """Unlabelled ones in the order of their digests, and one of each patient before any second."""
    done = {row.path for row in labels.table if row.label} | labels.skipped
    met, later = set(labels.held_out.groups), []
    groups = {row.path: row.group for row in labels.table if row.split == "test"}
    for _, path in sorted((row.digest, row.path) for row in images):
        if path in done or path not in groups:
            continue
        if groups[path] in met:
            later.append(path)
        else:
            met.add(groups[path])
            yield path
    yield from later


def rechecks(images: ImageTable, models: Sequence[Answers], labels: SiteLabels) -> list[Path]:
    """For a blind second look: labels that a model disputes, shuffled with as many others.

    Each image is offered once. The mix is drawn from the labels as they were first given, so
    that it does not shift with each answer. A table's label may rest on more than the picture,
    such as a biopsy, and is never offered.
    """
    held_out, disputed, others = set(labels.held_out.paths), list[Row](), list[Row]()
    for place, row in enumerate(images):
        settled = labels.answered.get(row.path) if row.path in held_out else None
        if settled and not settled.in_table:
            is_disputed = any(_disputes(answers, place, settled.first) for answers in models)
            (disputed if is_disputed else others).append(row)
    others.sort(key=lambda row: row.digest)
    mixed = disputed + others[: max(len(disputed), _FEWEST_OTHERS)] if disputed else []
    mixed.sort(key=lambda row: hashlib.sha256(row.digest.encode()).digest())
    return [
        row.path
        for row in mixed
        if all(entry.kind != "second look" for entry in labels.answered[row.path].entries)
    ]


def _disputes(answers: Answers, place: int, label: str) -> bool:
    """A model names some unlikely finding in most images, so only a likely one is a dispute."""
    one = answers.at([place])
    if not one.findings:
        return not agree(one.predictions()[0], label)
    said = zip(one.classes, one.chosen[0], one.probabilities[0] > 0.5, strict=True)
    sure = as_label({name: is_named for name, is_named, is_likely in said if is_named == is_likely})
    return bool(sure) and not agree(sure, label)


def listed(labels: SiteLabels, waiting: Sequence[Path], root: Path) -> Iterator[Listed]:
    """The tables' labels, and which of the images in the console are held out."""
    in_console = {*waiting, *labels.answered}
    for row in labels.table:
        is_held_out, settled = row.split == "test", labels.answered.get(row.path)
        # A new class's examples have neither a line of a table nor a part in the tests.
        label = (settled.in_table if settled else row.label) if row.line or is_held_out else ""
        if label or (is_held_out and row.path in in_console):
            yield Listed(stored_name(row.path, root), label, is_held_out)
