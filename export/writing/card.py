"""The model card: what a model is for, what it learned from, and what was measured."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from tabulate import tabulate

from locum.common.model.manifest import NOTICE, Manifest
from locum.common.scoring.comparison import Comparison
from locum.common.scoring.origins import by_class, origins, recalibrated, record_of
from locum.common.scoring.scores import measure_of
from locum.common.scoring.tables import Table, comparison_tables, footnote

_OF_CLASSES = (
    "sorting {} into the classes below",
    "It names one of its classes for any picture, also for a disease that it does not know.",
)
_OF_FINDINGS = (
    "looking for the findings below in {}",
    "It looks for no other finding, so an image in which it names none need not be normal.",
)


def card_path(model: Path) -> Path:
    return model.with_name(f"{model.stem}.card.md")


def model_card(
    manifest: Manifest,
    name: str,
    digest: str,
    comparison: Comparison | None = None,
    remarks: Iterable[str] = (),
) -> str:
    """In Markdown. It names no image and no patient. `remarks` stand at its top."""
    model, site = manifest.model, manifest.adapted_to
    task, limit = _OF_FINDINGS if manifest.findings else _OF_CLASSES
    use = manifest.intended_use or (
        f"Research on {task.format('volumes' if model.volumes else 'single images')}, "
        + (f"at {site}." if site else "at a site like the one that it was trained at.")
    )
    alerts = [f"{manifest.title(c)}: {alert}" for c, alert in manifest.alerts.items()]
    parts = [
        f"# Model card: {_text(name)}",
        NOTICE,
        f"{_text(model.backbone)}, {model.image_size} px, {manifest.precision}.",
        f"SHA-256 `{digest}`.",
        _text(manifest.standing),
        *map(_text, remarks),
        "## Intended use",
        _text(use),
        f"{limit} An image may be wrongly classed and carry no flag and no alert.",
        *_table(_classes(manifest), "##"),
        _text(manifest.held_back_notice),
        "## Alerts",
        _list(alerts) or "It raises none.",
        "## What it learned from",
        _list(origins(manifest)),
        "## What was measured",
        _list(_measurements(manifest)),
        *(_comparison(comparison) if comparison else ()),
        *(part for step in manifest.provenance for part in _table(record_of(step), "##")),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _classes(manifest: Manifest) -> Table:
    shares = zip(manifest.classes, manifest.calibration.prior, strict=True)
    rows = [[name, manifest.title(name), f"{share:.1%}"] for name, share in shares]
    if manifest.findings:
        limits = manifest.reported(manifest.thresholds)
        rows = [[*row, f"{limit:.1%}"] for row, limit in zip(rows, limits, strict=True)]
        return Table("Findings", ["finding", "name", "assumed prevalence", "named above"], rows)
    return Table("Classes", ["class", "name", "assumed share"], rows)


def _measurements(manifest: Manifest) -> Iterator[str]:
    if manifest.source_validation is not None:
        yield (
            f"Before adaptation it had {manifest.source_validation:.1f}% "
            f"{measure_of(manifest.findings)} on the source's validation images. They also tuned "
            "it, and say little about another site."
        )
    if scored := manifest.validation:
        found = {c: f"{scored.sensitivity[c]:.0f}% of {n}" for c, n in scored.counts.items()}
        yield f"{scored} Sensitivity: {by_class(found)}."
    else:
        yield "It has no figure from a site. Exporting it with --validate gives it one."
    if manifest.recalibration:
        yield recalibrated(manifest)
    if agreement := manifest.agreement:
        found = {name: f"{share:.0f}%" for name, share in agreement.by_class.items()}
        yield (
            f"int8 agreed with fp32 on {agreement.overall:.1f}% of {agreement.images} images "
            f"that it was not calibrated on: {by_class(found)}."
        )


def _comparison(comparison: Comparison) -> Iterator[str]:
    yield f"## The comparison of {comparison.date}"
    yield _list(comparison.sentences())
    for table in comparison_tables(comparison):
        yield from _table(table, "###")
    yield _text(footnote(comparison))


def _table(table: Table, level: str) -> tuple[str, str]:
    header, *rows = ([_text(cell) for cell in row] for row in (table.header, *table.rows))
    return f"{level} {_text(table.title)}", tabulate(rows, header, "github", disable_numparse=True)


def _list(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_text(line)}" for line in lines)


def _text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#&!~])", r"\\\1", " ".join(text.split()))
