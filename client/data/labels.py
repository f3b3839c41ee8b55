"""A site's labels, from its tables and its console, and which of its patients are held out.

A held-out patient's labels judge the models, so they never teach one.
"""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from locum.client.data.holdout import Holdout, site_holdout
from locum.client.data.identity import dicom_patient, file_digest
from locum.client.data.image_names import image_at, normalised, stored_name
from locum.client.data.label_table import read_label_table
from locum.client.folder import SiteConfig, SiteFolder
from locum.common.data.errors import DataError
from locum.common.data.labelled import Label
from locum.common.data.splits import Split
from locum.common.data.tables import Row
from locum.common.data.text import class_key
from locum.common.system.digests import files_stamp


@dataclass(frozen=True)
class Patients:
    """Whose each image is, and who is held out: those whom a table says, and a share by hash."""

    root: Path
    share: float
    named: Mapping[Path, str] = field(default_factory=dict)  # by the tables
    decided: Mapping[str, bool] = field(default_factory=dict)  # whether a group is held out

    def of(self, image: Path) -> str:
        return self.named.get(image) or dicom_patient(image)

    def group(self, image: Path) -> str:
        """An image whose patient is unknown is a group of its own."""
        return self.of(image) or f"image {stored_name(image, self.root)}"

    def is_held_out(self, image: Path) -> bool:
        group = self.group(image)
        drawn = int.from_bytes(hashlib.sha256(os.fsencode(group)).digest()[:8]) / 2**64
        return self.decided.get(group, drawn < self.share)


@dataclass(frozen=True)
class SiteLabels:
    patients: Patients
    teaching: tuple[Label, ...] = ()
    held_out: tuple[Label, ...] = ()
    skipped: frozenset[Path] = frozenset()  # in the console
    missing: tuple[Path, ...] = ()  # labelled, but gone or replaced by another picture
    tabled: Mapping[str, str] = field(default_factory=dict)  # where the table first has each class
    made: frozenset[str] = frozenset()  # the classes that the console's labels name

    def check_classes(self, classes: Sequence[str]) -> None:
        """A table adds no class by itself, or every misspelling would."""
        known = {class_key(name) for name in (*classes, *self.made)}
        for name, place in self.tabled.items():
            if class_key(name) not in known:
                raise DataError(
                    f"{place}: '{name}' is not one of the model's classes, which are "
                    f"{', '.join(classes)}. Mend the label or leave it blank. To add the class, "
                    "give it to an image in the console, or name it under new_classes in site.toml."
                )


def read_site_labels(folder: SiteFolder) -> SiteLabels:
    """Raises an InputError that names the table's fault. A table overrules the console."""
    config = folder.config
    rows = read_label_table(config)
    holdout = site_holdout(folder)
    patients = _patients(config, rows, holdout)

    names, skipped, replaced = dict[Path, str](), set(), set()
    entries = folder.label_journal.standing().values()
    for entry in entries:
        image = image_at(entry.image, config.image_root)
        if file_digest(image) != entry.content:
            replaced |= {image} if entry.label else set()
        elif entry.label:
            names[image] = entry.label
        else:
            skipped.add(image)
    names |= {image: row.label for image, (row, _) in rows.items() if row.label}
    names |= {normalised(image): name for image, name in holdout.scored.items()} if holdout else {}

    spelling = {class_key(name): " ".join(name.split()) for name in reversed(names.values())}
    labels = {
        image: Label(image, spelling[class_key(name)], patients.of(image))
        for image, name in sorted(names.items())
        if image.is_file()
    }
    held = [image for image in labels if patients.is_held_out(image)]
    apart = Holdout(withheld=[*held, *(holdout.withheld if holdout else ())])
    firsts = {row.label: row.line for row, _ in reversed(rows.values()) if row.label}
    return SiteLabels(
        patients,
        teaching=tuple(labels[image] for image in apart.remove_from(list(labels))),
        held_out=tuple(labels[image] for image in held),
        skipped=frozenset(skipped),
        missing=tuple(sorted({*names, *replaced} - set(labels))),
        tabled={name: f"{config.labels}, line {line}" for name, line in firsts.items()},
        made=frozenset(entry.label for entry in entries if entry.label),
    )


def labels_stamp(folder: SiteFolder) -> str:
    """It changes when a table or the console's journal does, and reads neither."""
    return files_stamp(folder.config.labels, folder.config.eval_labels, folder.label_journal.path)


def _patients(
    config: SiteConfig, rows: Mapping[Path, tuple[Row, Split | None]], holdout: Holdout | None
) -> Patients:
    named = {image: row.group_key for image, (row, _) in rows.items() if row.group}
    splits = {image: split != "train" for image, (_, split) in rows.items() if split}
    if holdout:
        named = {normalised(image): name for image, name in holdout.patients.items()} | named
        splits |= dict.fromkeys(map(normalised, holdout.withheld), True)
    patients = Patients(config.image_root, 0 if holdout else config.held_out_share, named)
    # One held-out image holds its patient out, so those come last.
    decided = {
        patients.group(image): splits[image] for image in sorted(splits, key=splits.__getitem__)
    }
    if holdout:
        decided |= {holdout.patients[i]: True for i in holdout.withheld if i in holdout.patients}
    return replace(patients, decided=decided)
