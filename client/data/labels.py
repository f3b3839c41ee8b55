"""A site's `ImageTable`: its images, with what its tables and its console say of them.

A row in `train` may teach. The others are held out: their labels judge the models, and never
teach one.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from locum.client.data.holdout import Holdout, site_holdout, unmatched_rows
from locum.client.data.identity import file_digest
from locum.client.data.image_names import image_at, normalised, stored_name
from locum.client.data.settling import Revisions, Settled, by_picture, settle
from locum.client.folder import SiteConfig, SiteFolder
from locum.common.data.errors import DataError
from locum.common.data.label_lists import check_findings
from locum.common.data.marks import example_label, is_marks, marks_of, names_in
from locum.common.data.opening import read_rows, with_one_spelling
from locum.common.data.patients import with_patients
from locum.common.data.splits import Split, draw_split
from locum.common.data.splitting import names_to_draw
from locum.common.data.table import ImageTable, Row
from locum.common.data.text import class_key
from locum.common.migrations.splits import held_out_as_released
from locum.common.system.digests import files_stamp


@dataclass(frozen=True)
class SiteLabels:
    table: ImageTable = field(default_factory=ImageTable)
    answered: Mapping[Path, Settled] = field(default_factory=dict)  # in the console
    missing: tuple[Path, ...] = ()  # labelled, but gone or replaced by another picture
    made: tuple[str, ...] = ()  # the classes that the console's labels name

    @property
    def skipped(self) -> frozenset[Path]:
        """Those that the console has shown, and that have no label or a disputed one."""
        return frozenset(path for path, settled in self.answered.items() if not settled.label)

    @property
    def revisions(self) -> Revisions:
        held_out = (self.answered.get(row.path) for row in self.table if row.split == "test")
        kinds = Counter(settled.changed_by for settled in held_out if settled)
        return Revisions(blind=kinds["second look"], in_sight=kinds["change"])

    @property
    def teaching(self) -> ImageTable:
        return self.table.where(lambda row: row.label and row.split == "train")

    @property
    def held_out(self) -> ImageTable:
        return self.table.where(lambda row: row.label and row.split in ("val", "test"))

    def check_classes(self, classes: Sequence[str], table: Path | None) -> None:
        """A table adds no class by itself, or every misspelling would."""
        known = {class_key(name) for name in (*classes, *self.made)}
        lines = sorted(row.line for row in self.table if row.line and row.line.label)
        if any(is_marks(line.label) for line in lines):
            names = sorted({name for line in lines for name in marks_of(line.label)})
            check_findings(names, [*classes, *self.made], table)
            return
        odd = {name for name in {line.label for line in lines} if class_key(name) not in known}
        if line := next((line for line in lines if line.label in odd), None):
            raise DataError(
                f"{table}, line {line.number}: '{line.label}' is not one of the model's classes, "
                f"which are {', '.join(classes)}. Mend the label or leave it blank. To add the "
                "class, give it to an image in the console, or name it under new_classes in "
                "site.toml."
            )


def read_site_labels(
    folder: SiteFolder, images: Iterable[Path] = (), examples: Mapping[str, list[Path]] = {}
) -> SiteLabels:
    """With a row for each of the `images`, and for each new class's `examples`.

    Raises an InputError that names a table's fault.
    """
    config, holdout, task = folder.config, site_holdout(folder), folder.task
    rows = {path: Row(path) for path in images}

    def add(new: Row) -> None:
        """What the new row leaves blank stays as it was."""
        old = rows.get(new.path)
        rows[new.path] = Row._make(a or b for a, b in zip(new, old, strict=True)) if old else new

    for row in read_rows(config.labels, config.layout, model=task) if config.labels else ():
        add(row._replace(path=normalised(row.path)))
    for listed in holdout.rows:
        # Where the two tables name a patient differently, both names are held out.
        patient = rows.get(listed.path, listed.row).patient
        add(listed.row._replace(patient=patient or listed.patient))
    answered, replaced, made = dict[Path, Settled](), set[Path](), dict[str, None]()
    for (name, content), entries in by_picture(folder.label_journal.standing()).items():
        path = image_at(name, config.image_root)
        row = rows.get(path) or Row(path)
        settled = settle(entries, row.label)
        made |= dict.fromkeys(n for e in settled.answers for n in names_in(e.label))
        if file_digest(path) == content:
            answered[path], rows[path] = settled, row._replace(label=settled.label)
        elif settled.answers:
            replaced.add(path)
    shown = [
        Row(path, example_label(name, task)) for name, paths in examples.items() for path in paths
    ]
    found = with_patients(with_one_spelling([*rows.values(), *shown]))
    found = _with_splits(folder, holdout, found[: len(rows)], found[len(rows) :])
    gone = {row.path for row in found if row.label and not row.path.exists()}
    found = [row for row in found if row.path not in gone]
    labels = SiteLabels(
        ImageTable(sorted(found, key=lambda row: row.path.parts)),
        answered,
        tuple(sorted(gone | (replaced - {row.path for row in found if row.label}))),
        tuple(made),
    )
    _check_unmatched(holdout, labels.teaching, config)
    return labels


def labels_stamp(folder: SiteFolder) -> tuple[str, int]:
    """It changes when a table, the console's journal or the model's classes do."""
    config = folder.config
    tables = files_stamp(config.labels, config.eval_labels)
    return f"{tables} {folder.task}", folder.label_journal.changes()


def _with_splits(
    folder: SiteFolder, holdout: Holdout, rows: list[Row], examples: list[Row]
) -> list[Row]:
    """The tables decide first, and one held-out image holds its patient out. A hash draws the rest.

    Someone chose the examples, so no hash holds them out. A table or a held-out label does.
    """
    decided: dict[str, Split] = {row.group: "train" for row in rows if row.split}
    decided |= {row.group: "test" for row in rows if row.split in ("val", "test")}
    decided |= {listed.row.group: "test" for listed in holdout.withheld}
    share = 0 if holdout.rows else folder.config.held_out_share
    drawn: list[Split] = ["test" if held else "train" for held in _draw(folder, rows, share)]
    rows = [r._replace(split=decided.get(r.group, s)) for r, s in zip(rows, drawn, strict=True)]
    apart = {r.group for r in rows if r.split == "test" and (r.label or r.group in decided)}
    rows += [row._replace(split="train") for row in examples if row.group not in apart]
    taught = [row.path for row in rows if row.label and row.split == "train"]
    copies = set(taught).difference(holdout.remove_from(taught))
    return [row._replace(split=None) if row.path in copies else row for row in rows]


def _draw(folder: SiteFolder, rows: list[Row], share: float) -> list[bool]:
    root = folder.config.image_root
    if folder.config.split_rule != "by patient":
        return held_out_as_released(rows, (stored_name(row.path, root) for row in rows), share)
    return [draw_split(name, {"val": share}) == "val" for name in names_to_draw(rows, [root])]


def _check_unmatched(holdout: Holdout, teaching: ImageTable, config: SiteConfig) -> None:
    """A mistyped row's image may be any whose patient is not known to be somebody else."""
    unmatched = holdout.unmatched
    rows = [*(listed.row for listed in unmatched), *teaching]
    is_named = all(row.patient for row in rows) or all(row.lesion for row in rows)
    if unmatched and teaching and not is_named:
        raise DataError(
            f"{unmatched_rows(unmatched, config.eval_labels)} Until then no label teaches, since "
            "it may be of such a patient."
        )
