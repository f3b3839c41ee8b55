"""A checkpoint's figure on labelled images, which alone can show its outputs to be out of order."""

import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from locum.common.data.marks import ABSENT, PRESENT
from locum.common.errors import InputError
from locum.common.scoring.intervals import (
    Estimate,
    paired_difference,
    ranking,
    ranking_difference,
    share,
)
from locum.common.scoring.scores import averaged_findings, measure_of
from locum.server.training.source_data import SourceData

log = logging.getLogger(__name__)

# The figure as given, and the better order with its figure, if there is one.
_Scored = tuple[Estimate, tuple[NDArray[np.intp], Estimate] | None]


def checked_score(logits: Tensor, labels: Tensor, data: SourceData) -> Estimate:
    """The balanced accuracy, or the mean AUROC of findings. `logits` has a column for each name."""
    findings, classes = data.questions.findings, np.array(data.classes)
    patients = np.array(data.train.table.groups + data.val.table.groups)
    scorer, chance = (_of_findings, 50) if findings else (_of_classes, 100 / len(classes))
    figure, better = scorer(logits.numpy(), labels.numpy(), patients)
    if better:
        raise InputError(
            f"The classes seem to be out of order. As given, the {measure_of(findings)} is "
            f"{figure}. In the order {', '.join(classes[better[0]])}, it is {better[1]}. Name them "
            "in the order of the checkpoint's outputs. If they are, check the labels and the "
            "preprocessing."
        )
    if figure.low <= chance:
        log.warning(
            "These images do not show that the checkpoint beats chance, %.1f%%. Check its "
            "preprocessing and the order of its classes, or give more images.",
            chance,
        )
    return figure


def _of_classes(
    logits: NDArray[np.floating], labels: NDArray[np.int64], patients: NDArray[np.str_]
) -> _Scored:
    chosen, confusion = logits.argmax(axis=1), np.zeros((len(logits.T), len(logits.T)))
    np.add.at(confusion, (chosen, labels), 1 / np.bincount(labels)[labels])
    order = linear_sum_assignment(confusion, maximize=True)[1]
    hits, reordered = chosen == labels, order[chosen] == labels
    is_better = paired_difference(reordered, hits, patients, labels).low > 0
    better = (order, share(reordered, patients, labels)) if is_better else None
    return share(hits, patients, labels), better


def _of_findings(
    logits: NDArray[np.floating], marks: NDArray[Any], patients: NDArray[np.str_]
) -> _Scored:
    """Half the patients choose an order and the others test it, since some order always wins."""
    choose = np.unique(patients, return_inverse=True)[1] % 2 == 0
    sides = marks[choose] == PRESENT, marks[choose] == ABSENT
    present, absent = (side / side.sum(axis=0).clip(min=1) for side in sides)
    scores = (logits - logits.mean(axis=0)) / logits.std(axis=0).clip(min=1e-12)
    order = linear_sum_assignment(scores[choose].T @ (present - absent), maximize=True)[1]
    reordered, tested = logits[:, order.argsort()], averaged_findings(marks[~choose])
    new, old, truth = (part[~choose][:, tested] for part in (reordered, logits, marks))
    is_better = tested.any() and ranking_difference(new, old, truth, patients[~choose]).low > 0
    in_mean = averaged_findings(marks)
    given, best = (ranking(s[:, in_mean], marks[:, in_mean], patients) for s in (logits, reordered))
    return given, (order, best) if is_better else None
