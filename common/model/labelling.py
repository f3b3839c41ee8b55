"""A table's labels and patients, as the mathematics takes them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from locum.common.data.table import ImageTable


def label_tensor(table: ImageTable, classes: Sequence[str], findings: bool) -> Tensor:
    """A table's labels, as indices into the `classes` or as their marks."""
    if findings:
        return torch.from_numpy(table.marks(classes)).long()
    places = {name: place for place, name in enumerate(classes)}
    return torch.tensor([places[name] for name in table.labels], dtype=torch.long)


def patient_numbers(table: ImageTable) -> Tensor:
    """Each row's patient, numbered from 0."""
    numbers = {patient: number for number, patient in enumerate(dict.fromkeys(table.groups))}
    return torch.tensor([numbers[patient] for patient in table.groups], dtype=torch.long)
