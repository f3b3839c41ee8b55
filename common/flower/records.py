"""Named tensors in Flower's own record, for an app that does without Locum's envelope."""

from collections.abc import Mapping

import torch
from flwr.app import Array, ArrayRecord
from torch import Tensor

from locum.common.model.tensors import Tensors, as_arrays


def as_record(tensors: Mapping[str, Tensor]) -> ArrayRecord:
    return ArrayRecord({name: Array(array) for name, array in as_arrays(tensors).items()})


def from_record(record: ArrayRecord) -> Tensors:
    return {name: torch.tensor(array.numpy()) for name, array in record.items()}
