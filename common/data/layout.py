"""What a user can say about a label table that its header does not."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from locum.common.data.errors import DataError
from locum.common.data.text import fold, id_key

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Layout:
    """How to read a label table, where its header does not say. Every field may be left out."""

    image_column: str | None = None
    label_columns: tuple[str, ...] = ()  # one that holds labels, or several that hold marks
    group_column: str | None = None
    unmarked: str | None = None  # the label of a row with no mark
    where: Mapping[str, str] = field(default_factory=dict)  # only rows with these values
    classes: Mapping[str, str] = field(default_factory=dict)  # by label; "" leaves the label out
    images: Path | None = None  # where the files are, if not below the table
    findings: bool | None = None  # whether an image may have several labels; None to see

    def __post_init__(self) -> None:
        """Python callers give numbers for labels, text for a path, and one name for a list."""
        columns = (
            [self.label_columns] if isinstance(self.label_columns, str) else self.label_columns
        )
        values = {
            "label_columns": tuple(map(str, columns)),
            "unmarked": None if self.unmarked is None else str(self.unmarked),
            "where": {str(column): str(value) for column, value in self.where.items()},
            "classes": {str(k): "" if v is None else str(v) for k, v in self.classes.items()},
            "images": self.images and Path(self.images),
        }
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def names(self, label: str) -> bool:
        """Whether the map has this very label, or a class of its name."""
        return bool(label) and fold(label) in map(fold, (*self.classes, *self.classes.values()))

    def map_labels(self, labels: Iterable[str], origin: object) -> dict[str, str]:
        """Each label's class. With a map, a label that it does not cover is an error."""
        counts = Counter(labels)
        if not self.classes:
            return {label: label for label in counts}
        found = {label: self._class_of(label, origin) for label in counts}
        if odd := [f"'{label}' ({n})" for label, n in counts.most_common() if found[label] is None]:
            raise DataError(
                f"{origin} has labels that are not mapped: {', '.join(odd)}. Map each to a class, "
                "or to nothing to leave its images out."
            )
        if dropped := [f"'{label}' ({n})" for label, n in counts.most_common() if not found[label]]:
            log.info("%s: left out the labels %s", origin, ", ".join(dropped))
        return {label: name or "" for label, name in found.items()}

    def finding_of(self, name: str, origin: object) -> str:
        """A finding's name after the map, which need not cover it. '' leaves it out."""
        mapped = self._class_of(name, origin) if self.classes else None
        return " ".join((name if mapped is None else mapped).split())

    def _class_of(self, label: str, origin: object) -> str | None:
        """The label's own entry, else the class of that name, else a pattern with '*'."""
        rules = [(fold(key), name.strip()) for key, name in self.classes.items()]
        patterns = [(".*".join(map(re.escape, key.split("*"))), name) for key, name in rules]
        for names in (
            [name for key, name in rules if key == fold(label)],
            [name for key, name in rules if id_key(key) == id_key(label)],
            [name for _, name in rules if id_key(name) == id_key(label)],
            [label] if label == self.unmarked else [],
            [name for key, name in patterns if key != ".*" and re.fullmatch(key, fold(label))],
            [name for key, name in rules if key == "*"],
        ):
            if len(set(map(fold, names))) > 1:
                raise DataError(f"{origin}: the map gives '{label}' two classes. Keep one rule.")
            if names:
                return names[0]
        return None
