"""From a comparison to HTML. Whatever goes into a template stays text."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jinja2 import Environment

from locum.common.model.manifest import NOTICE
from locum.common.scoring import origins
from locum.common.scoring.comparison import Comparison, Mistake
from locum.common.scoring.curves import (
    GRID,
    RESAMPLES,
    Band,
    ClassCalibration,
    Curves,
    Line,
    Question,
    roc_line,
)
from locum.common.scoring.thumbnails import SHOWN, thumbnail
from locum.common.web.templates import environment, styles

STYLESHEET = Path(__file__).with_name("evidence.css")
TONES = {"better": "good", "worse": "bad"}

_MOST_PLOTTED = 50  # classes

# The attributes of a mistake's <img>, or None where there is no picture to show.
Picture = Callable[[Mistake], Mapping[str, str] | None]


@dataclass(frozen=True)
class ClassPlots:
    name: str
    patients: int
    curves: Curves
    calibration: ClassCalibration
    rival: Line | None  # the ROC curve of the model that it would replace
    before: ClassCalibration | None  # its recalibration


def templates(*folders: Path) -> Environment:
    """The report's templates, and those in `folders`."""
    found = environment(STYLESHEET.parent, *folders)
    found.filters.update(count="{:,}".format, line=_line, band=_band)
    found.globals.update(tones=TONES, resamples=RESAMPLES, origins=origins)
    return found


def evidence(comparison: Comparison, picture: Picture | None) -> dict[str, object]:
    """What `evidence.html` needs. With no `picture`, it shows no single case."""
    confusion = comparison.candidate.confusion
    mistakes = sorted(comparison.mistakes, key=lambda mistake: not mistake.is_new)[:SHOWN]
    return {
        "comparison": comparison,
        "title": comparison.model.title if comparison.model else str,
        "plots": list(_plots(comparison)),
        "predicted": list(dict.fromkeys([*confusion, *(c for r in confusion.values() for c in r)])),
        "mistakes": [(mistake, picture(mistake)) for mistake in mistakes] if picture else None,
    }


def whole_page(comparison: Comparison, pictures: bool) -> str:
    def embedded(mistake: Mistake) -> dict[str, str] | None:
        source = mistake.picture or thumbnail(mistake.path or mistake.image)
        return {"src": source, "title": Path(mistake.image).name} if source else None

    page = (
        templates()
        .get_template("report.html")
        .render(
            evidence(comparison, embedded if pictures else None),
            styles=styles(STYLESHEET),
            notice=NOTICE,
        )
    )
    return page.encode(errors="replace").decode()  # A file's name need not be valid text.


def _plots(comparison: Comparison) -> Iterator[ClassPlots]:
    counts = comparison.candidate.metrics.counts
    if not comparison.cases:
        return
    table, answers = comparison.cases.table(), comparison.cases.answers()
    labels, patients = table.labels, np.unique(table.groups, return_inverse=True)[1]
    own, rival = answers["candidate"], answers[comparison.rival] if comparison.rival else None
    ranked = comparison.candidate.class_auroc
    first = sorted(ranked, key=lambda name: (name not in comparison.critical, -counts[name]))
    for name in first[:_MOST_PLOTTED]:
        question = Question.of(name, labels, patients)
        rows, is_case, people = question
        before = own.uncalibrated.probability_of(name)
        yield ClassPlots(
            name,
            len(np.unique(people[is_case])),
            question.curves(own.score_of(name)),
            question.calibration(own.probability_of(name)),
            roc_line(rival.score_of(name)[rows], is_case) if rival else None,
            None if own.before is None else question.calibration(before),
        )


def _line(line: Line) -> str:
    """As SVG's points in a square of 100, without those that no screen could tell apart."""
    points = np.round(np.column_stack([line.x, 1 - line.y]) * 400) / 4
    is_new = np.r_[True, np.diff(points, axis=0).any(axis=1)]
    return " ".join(f"{x:g},{y:g}" for x, y in points[is_new])


def _band(band: Band) -> str:
    return _line(Line(np.r_[GRID, GRID[::-1]], np.r_[band.high, band.low[::-1]]))
