"""The features that a model sees."""

from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray

from locum.arguments import FilePath
from locum.common.data.errors import ImageError
from locum.common.data.images import Images, read_images
from locum.common.data.pairing import unpacked
from locum.common.data.series import as_cases
from locum.common.model.activations import features_of
from locum.common.model.bundle import Bundle
from locum.common.model.computing import INFERENCE_BATCH
from locum.common.system.progress import track
from locum.loading import on_device


def features(
    model: FilePath | Bundle, images: Images, *, device: str = "auto"
) -> NDArray[np.float32]:
    """Compute the features that a model's guides and head are given.

    Args:
        model: A bundle, or its path.
        images: Paths, arrays or PIL images, or a folder, whose files are taken in the order of
            their paths.
        device: "auto", "cpu", or a GPU such as "cuda".

    Returns:
        One row for each image, in their order.

    Raises:
        LocumError: If an image cannot be read, since a gap would shift the rows.
    """
    bundle = on_device(model, device)
    extractor = bundle.travelling().extractor
    given = list(as_cases(unpacked(images), bundle.manifest.volumes))
    waiting = iter(
        track(read_images(given, bundle.manifest.form), "Computing features", len(given))
    )
    rows = [torch.empty(0, extractor.width)]
    while batch := list(islice(waiting, INFERENCE_BATCH)):
        if errors := [each for each in batch if isinstance(each, ImageError)]:
            raise errors[0]
        rows.append(features_of(extractor, torch.from_numpy(np.array(batch)), title=""))
    return torch.cat(rows).numpy()
