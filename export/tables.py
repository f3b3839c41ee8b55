"""Predictions as rows, written one by one."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from locum.common.data.columns import column_key
from locum.common.data.folders import may_be_dicom
from locum.common.data.sheets import write_sheet
from locum.common.system.files import spooling
from locum.export.grouping import GroupPrediction
from locum.export.predictor import NOT_CLASSIFIED, Prediction, Predictor

Row = dict[str, Path | str | float | bool | list[str] | None]

_UIDS = ("study_instance_uid", "series_instance_uid", "sop_instance_uid")


def as_row(predictor: Predictor, result: Prediction) -> Row:
    return {
        "path": result.path,
        "prediction": result.prediction,
        "confidence": None if result.foreign else result.confidence,
        **{f"p_{name}": result.probabilities.get(name) for name in predictor.classes},
        "flag": result.flag,
        "error": result.error,
        "alerts": list(result.alerts),
        "title": result.prediction and predictor.manifest.title(result.prediction),
        # With its prefix, a spreadsheet cannot take the digest for a number.
        "model": f"sha256:{predictor.version}",
        "validated": predictor.validated,
        "validation": predictor.manifest.standing,
        "foreign": None if result.prediction is None else result.foreign,
    }


def file_row(predictor: Predictor, result: Prediction, per: str | None = None) -> Row:
    """`as_row` for images on this machine, with their DICOM UIDs and any group that they form."""
    if not isinstance(result, GroupPrediction):
        return as_row(predictor, result) | _uids([result.path])
    group: Row = {per or "group": result.group or None, "images": len(result.members)}
    paths = [member.path for member in result.members]
    return as_row(predictor, result) | group | {"left_out": result.left_out} | _uids(paths)


def text_lines(
    predictor: Predictor, results: Iterable[Prediction], per: str | None = None
) -> Iterator[str]:
    """For a terminal. What is widest comes last, so that no row waits for it."""
    title, findings = predictor.manifest.title, predictor.manifest.findings
    width = max(len(NOT_CLASSIFIED), *(len(title(name)) for name in predictor.classes))
    first = "" if findings else f"{'prediction':{width}}  confidence  "
    yield f"{first}{'flag':10}  {per or 'image'}{', and its findings' if findings else ''}\n"
    for result in results:
        named = title(result.prediction) if result.prediction else "-"
        line = f"{result.flag or '':10}  {_subject(result)}"
        if findings:
            found = (f"{title(c)} {result.probabilities[c]:.2f}" for c in result.findings)
            lines = [f"{line}: {', '.join(found) or named}"]
        else:
            confidence = f"{result.confidence:.2f}" if result.probabilities else ""
            lines = [f"{named:{width}}  {confidence:>10}  {line}"]
        members = result.members if isinstance(result, GroupPrediction) else [result]
        for name in result.alerts:
            highest = max(member.probabilities[name] for member in members if name in member.alerts)
            lines += [f"  ALERT: {title(name)}, {highest:.2f}"]
        lines += [f"  error: {result.error}"] if result.error else []
        for line in lines:  # A file's name must not be able to steer the terminal.
            yield "".join(c if c.isprintable() else "?" for c in line) + "\n"


def write_csv(
    path: Path, predictor: Predictor, results: Iterable[Prediction], per: str | None = None
) -> None:
    blank = GroupPrediction(Path()) if per else Prediction(Path("none.png"))
    rows = (file_row(predictor, result, per).values() for result in results)
    write_sheet(path, list(file_row(predictor, blank, per)), rows)


def json_lines(
    predictor: Predictor, results: Iterable[Prediction], per: str | None = None
) -> Iterator[str]:
    return (json.dumps(file_row(predictor, result, per), default=str) + "\n" for result in results)


def write_json_lines(
    path: Path, predictor: Predictor, results: Iterable[Prediction], per: str | None = None
) -> None:
    with spooling(path, "ascii") as file:
        file.writelines(json_lines(predictor, results, per))


def _subject(result: Prediction) -> str:
    if not (isinstance(result, GroupPrediction) and result.group):
        return str(result.path)
    total = len(result.members)
    used = f"{total - result.left_out} of " if result.left_out else ""
    return f"{result.group} ({used}{total} image{'s' * (total > 1)})"


def _uids(paths: Sequence[Path]) -> Row:
    """Those that all the files share. A series' folder has no one instance."""
    if not any(may_be_dicom(path.name) for path in paths):
        return dict.fromkeys(_UIDS)
    from locum.common.data.attributes import from_dicom  # Photos are spared the import.

    found = from_dicom(paths, keys := list(map(column_key, _UIDS)))
    values = [{found[key].get(path) for path in paths} for key in keys]
    row: Row = {n: (len(v) == 1 and v.pop()) or None for n, v in zip(_UIDS, values, strict=True)}
    return row | {_UIDS[-1]: None} if any(path.is_dir() for path in paths) else row
