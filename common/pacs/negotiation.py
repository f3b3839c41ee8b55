"""Which of the SOP classes and transfer syntaxes that a sender offers are accepted."""

from collections.abc import Iterable, Iterator

from pydicom import pixels, uid
from pynetdicom import build_context
from pynetdicom.pdu_primitives import SOPClassCommonExtendedNegotiation
from pynetdicom.presentation import PresentationContext

from locum.common.data.dicom import is_raw_class

_VERIFICATION, _STORAGE_SERVICE = uid.UID("1.2.840.10008.1.1"), uid.UID("1.2.840.10008.4.2")
# Of those that a sender offers together, the first in this list is chosen. So none is asked to
# compress an image with loss.
_SYNTAXES = (
    *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian),
    *(uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, uid.JPEGLosslessSV1, uid.JPEGLossless),
    *(uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL),
    *(uid.JPEG2000, uid.HTJ2K, uid.JPEGLSNearLossless, uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit),
)


def supported(offered: Iterable[PresentationContext]) -> list[PresentationContext]:
    """A PACS decompresses what we could not decode, once it finds that we do not accept it."""
    readable = [syntax for syntax in _SYNTAXES if pixels.get_decoder(syntax).is_available]
    kinds = [_VERIFICATION, *_image_classes(offered)]
    return [build_context(kind, list(readable)) for kind in kinds]


def as_storage(
    offered: Iterable[PresentationContext],
) -> dict[uid.UID, SOPClassCommonExtendedNegotiation]:
    """pynetdicom would abort at the first image of a retired or private class, unless told."""
    items = {kind: SOPClassCommonExtendedNegotiation() for kind in _image_classes(offered)}
    for kind, item in items.items():
        item.sop_class_uid, item.service_class_uid = kind, _STORAGE_SERVICE
    return items


def refusals(
    offered: Iterable[PresentationContext], refused: Iterable[PresentationContext]
) -> Iterator[str]:
    """Each class or syntax that was refused, and why."""
    numbers = {context.context_id for context in refused}
    for context in offered:
        if context.context_id not in numbers or not (kind := context.abstract_syntax):
            continue
        if is_raw_class(kind):
            yield f'the class {_named(kind)}, which is raw. Send images "For Presentation".'
        elif kind != _VERIFICATION and not _may_be_image(kind):
            yield f"the class {_named(kind)}, which is no image."
        else:
            for syntax in context.transfer_syntax:
                yield (
                    f"the transfer syntax {_named(syntax)}, which Locum cannot decode. Let the "
                    "PACS decompress such images."
                )


def _image_classes(offered: Iterable[PresentationContext]) -> set[uid.UID]:
    kinds = (context.abstract_syntax for context in offered)
    return {kind for kind in kinds if kind and _may_be_image(kind) and not is_raw_class(kind)}


def _may_be_image(kind: uid.UID) -> bool:
    """Of a vendor's class, or one that is newer than pydicom, only the data can tell."""
    return "Image Storage" in kind.name or kind.name == kind


def _named(kind: uid.UID) -> str:
    return ascii(str(kind)) if kind.name == kind else f"{kind.name} ({kind})"
