"""A result as a DICOM Structured Report (TID 1500), which references its image or its series."""

import hashlib
import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from highdicom import UID, PatientSexValues, sr
from pydicom import Dataset, config, uid
from pydicom.sr.codedict import codes
from pydicom.valuerep import DA, TM, validate_value

from locum.common.data.dicom import read_header
from locum.common.data.errors import ImageError
from locum.common.data.images import Content, is_dicom
from locum.common.data.series import slices_in
from locum.common.model.manifest import NOTICE, Manifest
from locum.common.pacs.fingerprint import filing
from locum.common.system.files import replacing
from locum.export.predictor import ABOUT_FINDINGS, Prediction, Predictor

_SCHEME = "99LOCUM"  # DICOM keeps the prefix 99 for private coding schemes.
_IDENTIFIERS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
# A report must have these, if only empty, and many images lack them.
_COPIED = ("PatientID", "PatientName", "AccessionNumber", "StudyID", "ReferringPhysicianName")
# These are left empty where the image breaks the standard.
_CHECKED: dict[str, Callable[[str], object]] = {
    "PatientAge": lambda age: validate_value("AS", age, config.RAISE),
    "PatientBirthDate": DA,
    "PatientSex": PatientSexValues,
    "StudyDate": DA,
    "StudyTime": TM,
}
_PREFIXES = {"Probability of": "p", "Threshold for": "t", "Above threshold:": "f"}
_FOREIGN = (
    "This picture is unlike those that the model knows, so no class is named. "
    "That does not mean that it is normal."
)


def write_report(folder: Path, predictor: Predictor, result: Prediction) -> Path | None:
    """None for an image that is not DICOM. It names a patient, so only its owner can read it."""
    if (report := make_report(predictor, result)) is None:
        return None
    path = folder / f"{report.SOPInstanceUID}.dcm"
    with suppress(OSError):  # `replacing` names the cause.
        folder.mkdir(mode=0o700, parents=True)
    with replacing(path) as scratch:
        report.save_as(scratch)
    return path


def make_report(
    predictor: Predictor, result: Prediction, content: Content | None = None
) -> Dataset | None:
    """None for an image that is not DICOM. With `content`, no file is opened.

    A series gets one report, which cites every slice. The same images and model give the same
    report's UID, until the images are filed elsewhere.
    """
    if not (headers := list(_headers(result.path, content))):
        return None
    if missing := [name for one in headers for name in _IDENTIFIERS if not one.get(name)]:
        raise ImageError(result.path, f"no report can refer to an image with no {missing[0]}")
    images = dict(sorted({str(one.SOPInstanceUID): one for one in headers}.items()))
    image, kinds = images[min(images)], {name: one.SOPClassUID for name, one in images.items()}

    def derived(*parts: str) -> UID:
        return UID(uid.generate_uid(entropy_srcs=[predictor.digest, *parts]))

    try:
        with warnings.catch_warnings(action="ignore"):  # They can quote a patient's name.
            instance = derived(*images, filing(image), str(result.probabilities))
            series = derived(filing(image))
            _complete(image)
            tree = _content(predictor, result, kinds, derived(instance), derived())
            # highdicom looks the class up to learn which tags to copy, and knows only current ones.
            image.SOPClassUID = uid.SecondaryCaptureImageStorage
            report = sr.ComprehensiveSR(
                evidence=list(images.values()),
                content=tree,
                series_instance_uid=series,
                series_number=900,
                sop_instance_uid=instance,
                instance_number=1,
                manufacturer="Locum",
                series_description="Locum: research use only",
                software_versions=version("locum"),
                specific_character_set="ISO_IR 192",
                is_complete=True,
            )
            study = report.CurrentRequestedProcedureEvidenceSequence[0]
            cited = study.ReferencedSeriesSequence[0].ReferencedSOPSequence[0]
            cited.ReferencedSOPClassUID = kinds[cited.ReferencedSOPInstanceUID]
            _decode_sequences(report)
    except Exception as error:  # pydicom raises many kinds for a damaged tag.
        raise ImageError(result.path, f"its tags do not allow a report: {error}") from error
    return report


def _headers(path: Path, content: Content | None) -> Iterator[Dataset]:
    """Those of a case's DICOM files."""
    given = (slices_in(path) if path.is_dir() else [path]) if content is None else content
    for one in given if isinstance(given, list | tuple) else [given]:
        with one.open("rb") if isinstance(one, Path) else io.BytesIO(one) as file:
            if is_dicom(file):
                yield read_header(file)


def _decode_sequences(dataset: Dataset) -> None:
    """Read the text in copied sequences, which would else be written as the image's bytes."""
    for element in dataset:
        for item in element.value if element.VR == "SQ" else ():
            item.remove_private_tags()  # Nothing says which of their bytes are text.
            _decode_sequences(item)
            item.pop("SpecificCharacterSet", None)


def _complete(image: Dataset) -> None:
    for name in (*_COPIED, *_CHECKED):
        value = image.get(name) or None
        try:
            if value and name in _CHECKED:
                _CHECKED[name](value)
        except (ValueError, TypeError):
            value = None
        setattr(image, name, value)


def _content(
    predictor: Predictor, result: Prediction, kinds: dict[str, UID], tracking: UID, device: UID
) -> sr.MeasurementReport:
    """`kinds` holds the SOP class of each image, by its instance's UID."""
    manifest, withheld = predictor.manifest, _why_no_class(result)
    validated = codes.SCT.Yes if manifest.is_validated else codes.SCT.No
    evaluations = [] if withheld else _classes(manifest, result)
    evaluations.append(
        sr.QualitativeEvaluation(_code("validated", "Better than chance at some site"), validated)
    )
    if flag := result.flag:
        evaluations.append(sr.QualitativeEvaluation(_code("flag", "Flag"), _code(flag, flag)))
    group = sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(tracking, "Locum prediction"),
        measurements=None if withheld else _probabilities(predictor, result),
        qualitative_evaluations=evaluations,
        source_images=[sr.SourceImageForMeasurementGroup(kinds[name], name) for name in kinds],
    )
    sources = [item for item in group[0].ContentSequence if item.ValueType == "IMAGE"]
    for source, kind in zip(sources, kinds.values(), strict=True):
        if kind.is_private:  # DCMTK would reject a report that calls it an image.
            source.ValueType = "COMPOSITE"
    group[0].ContentSequence.extend(_remarks(manifest, result))
    observer = sr.ObserverContext(
        codes.DCM.Device, sr.DeviceObserverIdentifyingAttributes(device, name="Locum")
    )
    return sr.MeasurementReport(
        sr.ObservationContext(observer_device_context=observer),
        procedure_reported=_code("classify", "Image classification"),
        imaging_measurements=[group],
    )


def _why_no_class(result: Prediction) -> str | None:
    """A report stays in a patient's record, where a diagnosis of the wrong picture does harm."""
    if result.error:
        return f"The image could not be read: {result.error}."
    return _FOREIGN if result.foreign else None


def _classes(manifest: Manifest, result: Prediction) -> list[sr.QualitativeEvaluation]:
    assert result.prediction is not None
    if manifest.findings:
        # Not "present", which a patient's record would keep of a finding that is far from likely.
        named = dict.fromkeys(result.findings, codes.SCT.Yes)
        marks = named | {name: codes.SCT.No for name in manifest.classes if name not in named}
        said = [(_about(manifest, n, "Above threshold:"), mark) for n, mark in marks.items()]
    else:
        said = [(_code("prediction", "Predicted class"), _class(manifest, result.prediction))]
    said += [(_code("alert", "Alert"), _class(manifest, name)) for name in result.alerts]
    return [sr.QualitativeEvaluation(*pair) for pair in said]


def _probabilities(predictor: Predictor, result: Prediction) -> list[sr.Measurement]:
    manifest = predictor.manifest
    algorithm = sr.AlgorithmIdentification("Locum", f"sha256:{predictor.digest}", [NOTICE])
    figures = {"Probability of": result.probabilities, "Threshold for": predictor.thresholds}
    return [
        sr.Measurement(
            _about(manifest, name, what),
            round(shares[name], 6),
            codes.UCUM.NoUnits,
            algorithm_id=algorithm,
        )
        for name in manifest.classes
        for what, shares in figures.items()
        if shares
    ]


def _remarks(manifest: Manifest, result: Prediction) -> list[sr.TextContentItem]:
    if withheld := _why_no_class(result):
        remarks = [(_code("unclassified", "Not classified"), withheld)]
    else:
        about = _code("threshold", "About the alert")
        remarks = [(about, f"{manifest.title(c)}: {manifest.alerts[c]}") for c in result.alerts]
        remarks += [(_code("findings", "About the findings"), ABOUT_FINDINGS)] * manifest.findings
    remarks.append((_code("validation", "What was measured"), manifest.standing))
    remarks.append((_code("notice", "Notice"), NOTICE))
    return [sr.TextContentItem(*remark, sr.RelationshipTypeValues.CONTAINS) for remark in remarks]


def _class(manifest: Manifest, name: str) -> sr.CodedConcept:
    """A code means one class in every model. With a prefix, it still fits in 16 characters."""
    title = manifest.title(name)
    digest = hashlib.sha256((title if name.isdigit() else name).encode()).hexdigest()
    return _code(f"c{digest[:14]}", title)


def _about(manifest: Manifest, name: str, what: str) -> sr.CodedConcept:
    """The code of something that is said of one class."""
    code = _class(manifest, name)
    return _code(_PREFIXES[what] + code.value, f"{what} {manifest.title(name)}")


def _code(value: str, meaning: str) -> sr.CodedConcept:
    return sr.CodedConcept(value, _SCHEME, meaning.replace("\\", "/")[:64])
