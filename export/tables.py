"""Predictions as rows, written one by one."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from locum.common.data.sheets import write_sheet
from locum.common.system.files import spooling
from locum.export.predictor import NOT_CLASSIFIED, Prediction, Predictor

Row = dict[str, Path | str | float | bool | list[str] | None]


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
        "foreign": None if result.error else result.foreign,
    }


def text_lines(predictor: Predictor, results: Iterable[Prediction]) -> Iterator[str]:
    """For a terminal. The path comes last, so that no row waits for the widest."""
    title = predictor.manifest.title
    width = max(len(NOT_CLASSIFIED), *(len(title(name)) for name in predictor.classes))
    yield f"{'prediction':{width}}  confidence  {'flag':10}  image\n"
    for result in results:
        named = title(result.prediction) if result.prediction else "-"
        confidence = f"{result.confidence:.2f}" if result.probabilities else ""
        lines = [f"{named:{width}}  {confidence:>10}  {result.flag or '':10}  {result.path}"]
        lines += [f"  ALERT: {title(c)}, {result.probabilities[c]:.2f}" for c in result.alerts]
        lines += [f"  error: {result.error}"] if result.error else []
        for line in lines:  # A file's name must not be able to steer the terminal.
            yield "".join(c if c.isprintable() else "?" for c in line) + "\n"


def write_csv(path: Path, predictor: Predictor, results: Iterable[Prediction]) -> None:
    header = list(as_row(predictor, Prediction(Path())))
    write_sheet(path, header, (as_row(predictor, result).values() for result in results))


def json_lines(predictor: Predictor, results: Iterable[Prediction]) -> Iterator[str]:
    return (json.dumps(as_row(predictor, result), default=str) + "\n" for result in results)


def write_json_lines(path: Path, predictor: Predictor, results: Iterable[Prediction]) -> None:
    with spooling(path, "ascii") as file:
        file.writelines(json_lines(predictor, results))
