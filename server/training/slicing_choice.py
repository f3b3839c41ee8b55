"""Whether the source holds volumes, and how to cut them, as the source itself shows."""

import logging
import math
from contextlib import suppress
from statistics import mode

from locum.common.config import override
from locum.common.data.errors import ImageError
from locum.common.data.form import Slicing
from locum.common.data.images import read_volume
from locum.common.data.series import are_volumes, some_of
from locum.common.data.table import ImageTable
from locum.common.study import Recipe

log = logging.getLogger(__name__)

_WIDTH_STEP = 2 ** (1 / 4)  # Widths are rounded up, so that a few more cases change no slice.


def with_slicing(recipe: Recipe, table: ImageTable) -> Recipe:
    """The recipe, with what it leaves open about volumes decided by some of the training cases."""
    model, paths = recipe.model, table.split("train").paths
    if not (are_volumes(paths) if model.volumes is None else model.volumes):
        return recipe
    given, found = model.slicing, []
    for path in some_of(paths):
        with suppress(ImageError):  # It is named when the source is read.
            if (volume := read_volume(path)).plane:
                is_ct = volume.is_ct if given.hounsfield is None else given.hounsfield
                found.append(
                    (volume.plane, is_ct, volume.width(given.plane or volume.plane, is_ct))
                )
    slicing, how = given, f"{given.slices} frames of each loop"
    if found:
        planes, are_ct, widths = zip(*found, strict=True)
        width = _WIDTH_STEP ** math.ceil(math.log(max(widths), _WIDTH_STEP))
        slicing = Slicing(
            slices=given.slices,
            plane=given.plane or mode(planes),
            hounsfield=mode(are_ct),
            width_mm=given.width_mm or float(f"{width:.3g}"),
        )
        how = f"{slicing.slices} {slicing.plane} slabs of each, {slicing.width_mm:g} mm wide"
        how += ", in Hounsfield units" if slicing.hounsfield else ""
    log.info("The data are volumes. The model takes %s.", how)
    return override(recipe, model={"volumes": True, "slicing": slicing.model_dump()})
