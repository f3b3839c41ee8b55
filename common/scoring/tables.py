"""A comparison as rows of text, the same on a terminal and on a model's card."""

from typing import NamedTuple

from locum.common.scoring.comparison import Comparison
from locum.common.scoring.intervals import Estimate
from locum.common.scoring.scores import Figures

_POINT = ("sensitivity", "specificity", "PPV", "NPV")


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def comparison_tables(comparison: Comparison) -> list[Table]:
    by_name = _findings if comparison.candidate.findings else _classes
    tables = [_models(comparison), by_name(comparison), _changes(comparison), _alerts(comparison)]
    tables += [price_table(comparison, name) for name in comparison.critical]
    tables += [_confusion(comparison), *(_subgroups(comparison, n) for n in comparison.subgroups)]
    return [table for table in tables if table.rows]


def price_table(comparison: Comparison, name: str) -> Table:
    return Table(
        f"What an alert for {name} would cost here",
        ["asked for", "guaranteed", "false alerts", "PPV"],
        [
            [f"{a.sensitivity:.0%}", f"{a.promise}%", _share(a.false_alerts), _share(point.ppv)]
            for a, point in comparison.alert_options(name)
        ],
    )


def footnote(comparison: Comparison) -> str:
    if comparison.candidate.findings:
        return (
            "Brackets hold 95% intervals, which allow for several images of one patient. Unknown "
            "marks are left out. AUROC is the chance that an image with a finding outranks one "
            "without, and chance scores 50. The log loss of the probabilities is 0 at best."
        )
    return (
        "Brackets hold 95% intervals, which allow for several images of one patient. Balanced "
        "accuracy is the mean sensitivity of these classes. Always naming one "
        f"class scores {comparison.candidate.chance:.1f}, and an accuracy of at most "
        f"{comparison.candidate.metrics.always_majority:.1f}. The confidence and the calibration "
        "error are rough: with few images, chance alone makes that error large."
    )


def _models(comparison: Comparison) -> Table:
    title = f"On {comparison.scored}, in per cent"
    if comparison.candidate.findings:
        return Table(
            title,
            ["model", "mean AUROC", "balanced accuracy", "log loss (a plain number)"],
            [
                [comparison.titles[role], _share(f.auroc), _share(f.balanced_accuracy), _loss(f)]
                for role, f in comparison.figures.items()
            ],
        )
    return Table(
        title,
        ["model", "balanced accuracy", "accuracy", "AUROC", "confidence", "calibration error"],
        [
            [
                comparison.titles[role],
                _share(figures.balanced_accuracy),
                _share(figures.accuracy),
                _share(figures.auroc),
                f"{figures.calibration.confidence:.0f}",
                f"{figures.calibration.error:.0f}",
            ]
            for role, figures in comparison.figures.items()
        ],
    )


def _classes(comparison: Comparison) -> Table:
    figures, points = comparison.candidate, comparison.points
    return Table(
        "This model, by class",
        ["class", "images", *_POINT, "AUROC"],
        [
            [
                name,
                str(count),
                _share(figures.sensitivity[name]),
                _share(points[name].specificity if points else None),
                _share(figures.precision.get(name)),
                _share(points[name].npv if points else None),
                _share(figures.class_auroc.get(name)),
            ]
            for name, count in figures.metrics.counts.items()
        ],
    )


def _findings(comparison: Comparison) -> Table:
    figures = comparison.candidate
    return Table(
        "This model, by finding",
        ["finding", "present", "absent", "AUROC", *_POINT],
        [
            [
                name,
                *(str(counts.get(name, 0)) for counts in (figures.metrics.counts, figures.absent)),
                _share(figures.class_auroc.get(name)),
                *map(_share, (point.sensitivity, point.specificity, point.ppv, point.npv)),
            ]
            for name, point in comparison.points.items()
        ],
    )


def _changes(comparison: Comparison) -> Table:
    gains, own = comparison.gains, comparison.candidate
    kind, figure = ("finding", "AUROC") if own.findings else ("class", "sensitivity")
    return Table(
        f"Its change of {figure}, in points",
        [kind, *(f"against {comparison.titles[role]}" for role in gains)],
        [
            [name, *(_change(gain.classes[name]) for gain in gains.values())]
            for name in (own.class_auroc if own.findings else own.metrics.counts)
            if gains
        ],
    )


def _alerts(comparison: Comparison) -> Table:
    return Table(
        "Its alerts" + ", on the patients who set them" * bool(comparison.tuned),
        ["class", *_POINT],
        [
            [name, *map(_share, (point.sensitivity, point.specificity, point.ppv, point.npv))]
            for name, point in comparison.alerts.items()
        ],
    )


def _subgroups(comparison: Comparison, column: str) -> Table:
    rival = [f"against {comparison.titles[comparison.rival]}"] if comparison.rival else []
    kinds = "findings" if comparison.candidate.findings else "classes"
    return Table(
        f"This model, by {column}",
        [column, "images", "patients", kinds, "balanced accuracy", "AUROC", *rival],
        [
            [
                name,
                *map(str, (part.figures.metrics.images, part.patients)),
                str(len(part.figures.averaged or part.figures.sensitivity)),
                _share(part.figures.balanced_accuracy),
                _share(part.figures.auroc),
                *([_change(part.gain.difference)] if part.gain else []),
            ]
            for name, part in comparison.subgroups[column].items()
        ],
    )


def _confusion(comparison: Comparison) -> Table:
    confusion = comparison.candidate.confusion
    names = list(dict.fromkeys([*confusion, *(n for row in confusion.values() for n in row)]))
    return Table(
        "What it called the images of each class",
        ["true class", *names],
        [[label, *(str(row.get(name, 0)) for name in names)] for label, row in confusion.items()],
    )


def _share(share: Estimate | None) -> str:
    return f"{share.value:.1f} ({share.low:.0f} to {share.high:.0f})" if share else "-"


def _loss(figures: Figures) -> str:
    loss = figures.log_loss
    return f"{loss.value:.3f} ({loss.low:.2f} to {loss.high:.2f})" if loss else "-"


def _change(change: Estimate) -> str:
    mark = "WORSE " if change.high < 0 else ""
    return f"{mark}{change.value:+.1f} ({change.low:+.0f} to {change.high:+.0f})"
