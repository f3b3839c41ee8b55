"""How the volume models of Locum 0.1.0 and 0.2.0 read NIfTI: as one sheet of 4 by 4 tiles."""

import math
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from locum.common.data.depth import bands, extent, stretch, to_bytes
from locum.common.data.errors import ImageError
from locum.common.data.limits import MAX_PIXELS, TOO_MANY_PIXELS, check_length, check_shape
from locum.common.data.nifti import read_header, unpacked

_TILES = 4
_SLABS = 3 * _TILES**2  # A tile's red, green and blue are three neighbours.


def read_sheet(file: BinaryIO, path: Path) -> Image.Image:
    """Axial slabs from foot to head, in rows. Anterior is up, and the patient's right is right."""
    header = read_header(file, path)
    import nibabel

    narrowest, *widest = sorted(shape := header.get_data_shape()[:3])
    check_shape(path, widest[0], widest[1], frames=1)
    if math.prod(widest) * max(narrowest, _SLABS) > MAX_PIXELS:  # A thin volume grows to the slabs.
        raise ImageError(path, TOO_MANY_PIXELS)
    length = header.get_data_offset() + math.prod(shape) * header.get_data_dtype().itemsize
    check_length(path, length)
    content = header.binaryblock + memoryview(unpacked(file).read(length))[header.sizeof_hdr :]
    kind = nibabel.Nifti2Image if isinstance(header, nibabel.Nifti2Header) else nibabel.Nifti1Image
    volume = nibabel.as_closest_canonical(kind.from_bytes(content))
    voxels = volume.get_fdata(dtype=np.float32).reshape(volume.shape[:3])
    del content, volume
    low, high = extent(bands(voxels))
    if high > low:
        window = np.percentile(voxels[np.isfinite(voxels)], (0.1, 99.9), overwrite_input=True)
        low, high = map(float, window) if window[1] > window[0] else (low, high)
    slices = voxels.transpose(2, 1, 0)[:, ::-1].copy()
    del voxels
    for band in bands(slices):
        band[:] = np.nan_to_num(stretch(band, low, high)).clip(0, 1)
    depth, height, width = slices.shape
    stack = Image.fromarray(slices.reshape(depth, -1))
    slabs = np.asarray(stack.resize((stack.width, _SLABS), Image.Resampling.BILINEAR))
    tiles = slabs.reshape(_TILES, _TILES, 3, height, width).transpose(0, 3, 1, 4, 2)
    return Image.fromarray(to_bytes(tiles.reshape(_TILES * height, _TILES * width, 3)))
