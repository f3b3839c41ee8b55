"""Each scored image with its label and the models' answers, from which every figure follows."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

import numpy as np

from locum.common.data.marks import UNKNOWN, shown
from locum.common.data.sheets import Cell
from locum.common.data.stored_path import StoredPath
from locum.common.data.table import ImageTable, Row
from locum.common.record import Record
from locum.common.scoring.scores import Answers

Role = Literal["candidate", "source", "in_use", "shared"]


class _Answers(Record):
    classes: tuple[str, ...]
    probabilities: list[list[float]]
    chosen: list[int] | list[list[bool]]
    before: list[list[float]] | None = None
    is_cross_fitted: bool = False


class Cases(Record):
    """In columns. It names files and patients, so it stays at the site."""

    images: tuple[StoredPath, ...]
    digests: tuple[str, ...]
    labels: tuple[str, ...]
    patients: tuple[str, ...]  # empty where none is named
    models: dict[Role, _Answers]
    refitted: tuple[int, ...] = ()  # the places of those scored by cross-validation
    alerts: dict[str, list[bool]] = {}  # by class, whether the candidate raised it
    attributes: dict[str, list[str]] = {}  # by which the subgroups were formed

    @classmethod
    def of(cls, table: ImageTable, answers: Mapping[Role, Answers]) -> Self:
        return cls(
            images=tuple(table.paths),
            digests=tuple(table.digests),
            labels=tuple(table.labels),
            patients=tuple(row.patient or row.lesion for row in table),
            models={
                role: _Answers(
                    classes=tuple(found.classes),
                    probabilities=found.probabilities.tolist(),
                    chosen=found.chosen.tolist(),
                    before=None if found.before is None else found.before.tolist(),
                    is_cross_fitted=found.is_cross_fitted,
                )
                for role, found in answers.items()
            },
        )

    def table(self) -> ImageTable:
        columns = zip(self.images, self.labels, self.patients, self.digests, strict=True)
        return ImageTable([Row(Path(i), label, who, digest=d) for i, label, who, d in columns])

    def answers(self) -> dict[Role, Answers]:
        return {
            role: Answers(
                kept.classes,
                np.array(kept.probabilities),
                np.array(kept.chosen, bool if np.ndim(kept.chosen) == 2 else np.intp),
                None if kept.before is None else np.array(kept.before),
                kept.is_cross_fitted,
            )
            for role, kept in self.models.items()
        }

    def columns(self) -> dict[str, Sequence[Cell]]:
        """As `predict` names them, with the label beside. `pandas.DataFrame` takes this."""
        found: dict[str, Sequence[Cell]] = {
            "path": self.images,
            "label": tuple(map(shown, self.labels)),
            "patient": self.patients,
        }
        if (table := self.table()).findings:
            for name, marks in zip(table.classes, table.marks(table.classes).T, strict=True):
                found[f"has_{name}"] = [None if m == UNKNOWN else m for m in marks.tolist()]
        for role, answers in self.answers().items():
            prefix = "" if role == "candidate" else f"{role}_"
            found |= {prefix + name: cells for name, cells in self._said(answers)}
            if not prefix:
                raised = self.alerts.items()
                rows = range(len(self.labels))
                found["alerts"] = [[name for name, is_on in raised if is_on[n]] for n in rows]
        if refitted := set(self.refitted):
            found["cross_validated"] = [place in refitted for place in range(len(self.labels))]
        found["pixels_sha256"] = [digest and f"sha256:{digest}" for digest in self.digests]
        return found | {name: v for name, v in self.attributes.items() if name not in found}

    def _said(self, answers: Answers) -> Iterator[tuple[str, Sequence[Cell]]]:
        yield "prediction", answers.predictions(self.labels).tolist()
        for kind, values in {"p": answers.probabilities, "raw_p": answers.before}.items():
            if values is not None:
                known = values.astype(object)
                known[~answers.is_classified] = None
                names = (f"{kind}_{name}" for name in answers.classes)
                yield from zip(names, known.T.tolist(), strict=True)
