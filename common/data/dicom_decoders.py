"""Which decoder reads a DICOM file's pixels, and in which process."""

from functools import partial
from pathlib import Path
from typing import Any

from pydicom import Dataset, encaps, pixels, uid

from locum.common.data.depth import Values
from locum.common.data.dicom_streams import read_stream
from locum.common.data.errors import ImageError
from locum.common.data.workers import CrashError, run_in_worker
from locum.common.system.extras import install_command

_EXTRA = f"Run: {install_command('dicom')}"
# A decoder's time: many times what the slowest takes on a busy machine.
_SECONDS, _SECONDS_PER_SAMPLE = 20, 3e-6


def decode_pixels(dataset: Dataset, path: Path) -> tuple[Values, str]:
    """The stored values, and the colour model that they are in once they are decoded."""
    syntax = dataset.file_meta.TransferSyntaxUID
    options = pixels.as_pixel_options(dataset)
    if not syntax.is_encapsulated:
        stored, _ = pixels.get_decoder(syntax).as_array(dataset, raw=True, **options)
        return stored, dataset.PhotometricInterpretation
    if syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8:
        syntax = uid.JPEGLossless  # GDCM reads both alike, but pydicom offers it only this one.
    plugin = _plugin(syntax, dataset, path)
    stream, colour_model = read_stream(dataset, plugin, path)
    options.pop("extended_offsets", None)  # They could lead to other bytes than were checked.
    options["planar_configuration"] = 0  # The stream governs, by section 8.2 of part 5.
    call = partial(_decompress, encaps.encapsulate([stream]), syntax, plugin, options)
    try:
        # Python's own code and Pillow's JPEG decoder report damage. The others can abort or hang.
        if plugin == "pydicom" or (plugin == "pillow" and syntax in uid.JPEGTransferSyntaxes):
            return call(), colour_model
        samples = dataset.Rows * dataset.Columns * dataset.SamplesPerPixel
        return run_in_worker(call, _SECONDS + samples * _SECONDS_PER_SAMPLE), colour_model
    except RuntimeError as error:
        raise ImageError(path, "the compressed picture is damaged or cut short") from error
    except CrashError as error:
        cause = f"the compressed picture could not be read: its decoder {error}"
        raise ImageError(path, cause) from error


def _decompress(data: bytes, syntax: uid.UID, plugin: str, options: dict[str, Any]) -> Values:
    return pixels.get_decoder(syntax).as_array(data, raw=True, decoding_plugin=plugin, **options)[0]


def _plugin(syntax: uid.UID, dataset: Dataset, path: Path) -> str:
    """Pillow takes JPEG 2000 except for deep colour, and JPEG of 8 bits."""
    is_grey_j2k = syntax in uid.JPEG2000TransferSyntaxes and dataset.SamplesPerPixel == 1
    by_pillow = dataset.BitsStored <= 8 or is_grey_j2k
    wanted = ("pydicom", *["pillow"] * by_pillow, "pyjpegls", "pylibjpeg", "gdcm")
    available = pixels.get_decoder(syntax).available_plugins
    if plugin := next((name for name in wanted if name in available), None):
        return plugin
    name = dataset.file_meta.TransferSyntaxUID.name
    raise ImageError(path, f"{name} of {dataset.BitsStored} bits needs a decoder. {_EXTRA}")
