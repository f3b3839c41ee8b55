"""A DICOM file's compressed stream, checked before a decoder takes its word for anything."""

import struct
from collections.abc import Iterator
from pathlib import Path

from pydicom import Dataset, encaps, uid

from locum.common.data.errors import ImageError
from locum.common.data.limits import check_shape

COLOUR_MODELS = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")

_JPEG, _J2K, _JP2 = b"\xff\xd8", b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  "
_END = b"\xff\xd9"  # of JPEG, JPEG-LS and JPEG 2000 alike
_FRAME_MARKERS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}  # of JPEG and JPEG-LS
_LOSSY, _SEQUENTIAL, _JPEG_LS = (0xC0, 0xC1, 0xC2), (0xC0, 0xC1, 0xC3), 0xF7
_SCAN, _JFIF, _ADOBE = 0xDA, 0xE0, 0xEE
_ADOBE_SEGMENT = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0"  # A last byte of 1 says YCbCr, and 0 RGB.
_MAX_SEGMENTS, _MAX_HEADER_BYTES = 2**12, 2**22
_CODING_STYLE, _SYCC_BOX = b"\xff\x52", b"colr\1\0\0\0\0\0\x12"
_MAX_TILES = 2**14  # A decoder of JPEG 2000 sets memory aside for each.


def read_stream(dataset: Dataset, decoder: str, path: Path) -> tuple[bytes, str]:
    """The one frame to decode, and the colour model that this plugin of pydicom will give."""
    syntax = dataset.file_meta.TransferSyntaxUID
    is_rle, starts = syntax == uid.RLELossless, (_JPEG + b"\xff", _J2K, _JP2)
    _, *fragments = encaps.generate_fragments(dataset.PixelData)  # The first holds offsets.
    later = sum(is_rle or fragment.startswith(starts) for fragment in fragments[1:])
    check_shape(path, 0, 0, frames=1 + later)
    stream = b"".join(fragments)
    if is_rle:  # It states no size, but takes at most two bytes for each.
        samples = dataset.Rows * dataset.Columns * dataset.SamplesPerPixel
        if len(stream) > samples * dataset.BitsAllocated // 4 + 2**12:
            raise ImageError(path, "the compressed picture is larger than its Rows and Columns")
        return stream, dataset.PhotometricInterpretation
    try:
        if syntax in uid.JPEG2000TransferSyntaxes:
            return _read_j2k(stream, dataset, path)
        return _read_jpeg(stream, dataset, decoder, path)
    except ImageError:
        raise
    except (struct.error, ValueError, IndexError, ZeroDivisionError) as error:
        raise ImageError(path, "the header of the compressed picture is damaged") from error


def _check_size(shape: tuple[int, ...], dataset: Dataset, path: Path) -> None:
    check_shape(path, shape[1], shape[0], frames=1)
    if shape != (stated := (dataset.Rows, dataset.Columns, dataset.SamplesPerPixel)):
        raise ImageError(
            path,
            f"its Rows, Columns and SamplesPerPixel are {stated}, but those of the "
            f"compressed picture are {shape}",
        )


def _end(stream: bytes, start: int, path: Path) -> int:
    """Where the picture ends. Some decoders would make up the part that is missing."""
    if (end := stream.rfind(_END, start)) < 0:
        raise ImageError(path, "the compressed picture is cut short")
    return end


def _read_jpeg(stream: bytes, dataset: Dataset, decoder: str, path: Path) -> tuple[bytes, str]:
    """The header is written anew, with no stray bytes and one statement of its colours."""
    *segments, scans = _segments(stream)
    [frame] = (segment for segment in segments if segment[1] in _FRAME_MARKERS)
    _check_size(struct.unpack_from(">HHB", frame, 5), dataset, path)
    scans, end, model = scans[: _end(scans, 0, path)], _END, dataset.PhotometricInterpretation
    kept = [segment for segment in segments if segment[1] not in (_JFIF, _ADOBE)]
    if dataset.SamplesPerPixel == 3 and frame[1] != _JPEG_LS:
        converts = False
        if frame[1] in _LOSSY and model in COLOUR_MODELS:
            is_ycc = _is_ycc(segments, frame, stated=model != "RGB")
            converts = is_ycc and decoder == "pillow"
            model = "YBR_FULL" if is_ycc and not converts else "RGB"
        kept.insert(0, _ADOBE_SEGMENT + bytes([converts]))
    is_one_pass = frame[1] in _SEQUENTIAL and scans.count(b"\xff\xda") == 1
    if is_one_pass and decoder in ("pillow", "gdcm"):
        end = bytes(16)  # At an early end marker, libjpeg paints the rest grey. At none, it fails.
    return b"".join([_JPEG, *kept, scans, end]), model


def _segments(stream: bytes) -> Iterator[bytes]:
    """Those of the header, and then all the rest, by annex B of ITU-T T.81."""
    if not stream.startswith(_JPEG):
        raise ValueError("no JPEG stream")
    at = 2
    for _ in range(_MAX_SEGMENTS):
        marker = stream[(at := stream.index(b"\xff", at)) + 1]
        if marker == _SCAN:
            yield stream[at:]
            return
        if marker >= 0xC0 and marker != 0xFF and not 0xD0 <= marker <= 0xD9:
            yield stream[at : (at := at + 2 + int.from_bytes(stream[at + 2 : at + 4]))]
        else:
            at += 1
    raise ValueError("too many segments")


def _is_ycc(segments: list[bytes], frame: bytes, stated: bool) -> bool:
    """Whether a lossy JPEG holds YCbCr, and not RGB.

    Programs that wrap a JPEG often state its colours wrongly, while its encoder knew them. So the
    stream's own signs decide, unless there are none or they disagree.
    """
    signs = set()
    for segment in segments:
        if segment[1] == _JFIF and segment.startswith(b"JFIF", 4):
            signs.add(True)
        if segment[1] == _ADOBE and segment.startswith(b"Adobe", 4) and len(segment) > 15:
            if segment[15]:
                signs.add(True)
            elif not stated:  # The encoder kept the colours that it was given, be they YCbCr.
                signs.add(False)
    names, sampling = frame[10:19:3], frame[11:19:3]
    if names.upper() == b"RGB":
        signs.add(False)
    if len(set(sampling)) > 1:
        signs.add(True)
    return signs.pop() if len(signs) == 1 else stated


def _read_j2k(stream: bytes, dataset: Dataset, path: Path) -> tuple[bytes, str]:
    """By annex A of ITU-T T.800. Some writers leave the boxes of a JP2 file around it."""
    at, head = 0, stream[:_MAX_HEADER_BYTES]
    while head.startswith(_JP2) and head[at + 4 : at + 8] != b"jp2c":
        length, kind = struct.unpack_from(">I4s", head, at)
        if kind == b"ihdr":
            _check_size(struct.unpack_from(">IIH", head, at + 8), dataset, path)
        at += 8 if kind == b"jp2h" else max(8, length)
    at = head.index(_J2K, at)
    fields = struct.unpack_from(">8IH", head, at + 8)
    right, bottom, left, top, tile_width, tile_height, _, _, samples = fields
    _check_size((bottom - top, right - left, samples), dataset, path)
    if (right // tile_width + 1) * (bottom // tile_height + 1) > _MAX_TILES:
        raise ValueError("too many tiles")
    _end(stream, at, path)
    model = dataset.PhotometricInterpretation
    if samples != 3 or not model.startswith("YBR_FULL"):
        return stream, model
    # OpenJPEG's callers turn these two kinds into RGB by themselves.
    if _SYCC_BOX in head[:at] or head[at + 46 : at + 48] != b"\1\1":
        return stream, "RGB"
    at += 2
    while not head.startswith(_CODING_STYLE, at):
        at += 2 + struct.unpack_from(">H", head, at + 2)[0]
    if head[at + 8]:  # Section 8.2.4 of part 5 forbids it, and either of the two may be wrong.
        raise ImageError(path, f"its colours are {model}, but the compressed picture's are RGB")
    return stream, model
