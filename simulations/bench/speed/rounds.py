"""Timing a site's share of a round beside the encoding of its sample, in this process."""

import time
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path

import torch

from locum.client.federation.rap_round import MAX_IMAGES, site_update
from locum.common.data.images import stack_images
from locum.common.method.settings import RapSettings, SapSettings
from locum.common.model.computing import in_batches
from locum.common.model.shared import SharedModel
from locum.common.protocol.summands import update_words


def compare_round(model: SharedModel, photos: Sequence[Path]) -> Iterator[list[object]]:
    """Two rows for the table of `prediction.compare`. `photos` must be of the model's kind."""
    sample = list(islice(cycle(photos), MAX_IMAGES))
    start = _clocks()
    pixels = torch.from_numpy(stack_images(sample, model.manifest.form))
    tokens = in_batches(model.extractor.encoder, pixels)
    in_batches(model.extractor.tail, tokens)
    middle = _clocks()
    update, _ = site_update(model, tokens, SapSettings(), RapSettings(), seed=0)
    megabytes = update_words(update, model).nbytes / 1e6
    encoding, training = (middle - start).tolist(), (_clocks() - middle).tolist()
    yield ["a site encodes its sample", MAX_IMAGES, *encoding, None, 1.0]
    title = f"it takes a round, and sends {megabytes:.1f} MB"
    yield [title, MAX_IMAGES, *training, None, encoding[0] / training[0]]


def _clocks() -> torch.Tensor:
    return torch.tensor([time.perf_counter(), time.process_time()], dtype=torch.float64)
