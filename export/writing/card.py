"""The model card: what a model is for, what it learned from, and what was measured."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tabulate import tabulate

from locum.common.model.manifest import NOTICE, Manifest
from locum.common.scoring.comparison import Comparison
from locum.common.scoring.tables import Table, comparison_tables, footnote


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
    use = manifest.intended_use or (
        "Research on sorting single images into the classes below, "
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
        "It names one of its classes for any picture, also for a disease that it does not know. "
        "An image may be wrongly classed and carry no flag and no alert.",
        *_table(_classes(manifest), "##"),
        "## Alerts",
        _list(alerts) or "It raises none.",
        "## What it learned from",
        _list(_learned_from(manifest)),
        "## What was measured",
        _list(_measurements(manifest)),
        *(_comparison(comparison) if comparison else ()),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _classes(manifest: Manifest) -> Table:
    shares = zip(manifest.classes, manifest.calibration.prior, strict=True)
    rows = [[name, manifest.title(name), f"{share:.1%}"] for name, share in shares]
    return Table("Classes", ["class", "name", "assumed share"], rows)


def _learned_from(manifest: Manifest) -> Iterator[str]:
    learned = manifest.learned_from
    count = f"{learned.source_images} " if learned and learned.source_images else ""
    if manifest.model.imported:
        yield "It was trained elsewhere and then imported, and Locum does not know on what."
    yield f"The source's {count}labelled images, of {', '.join(manifest.source_classes)}."
    if manifest.rap_rounds:
        yield f"{manifest.rap_rounds} rounds of training on the hospitals' unlabelled images."
    if manifest.sites:
        yield f"The unlabelled images of the sites that it visited: {', '.join(manifest.sites)}."
    for name in manifest.classes[len(manifest.source_classes) :]:
        yield f"A few examples of {name}, which the source never had."
    if not learned:
        if manifest.adapted_to:
            yield f"It does not record whether {manifest.adapted_to} gave it labels."
        return
    if learned.pool_sites:
        yield f"{learned.pool_labels} labels pooled from {learned.pool_sites} hospitals."
    here = manifest.adapted_to or "this site"
    yield f"{learned.unlabelled_images} unlabelled images of {here}."
    if mix := learned.case_mix:
        shares = {name: f"{share / sum(mix.values()):.0%}" for name, share in mix.items()}
        yield f"The case mix that {here} stated: {_by_class(shares)}."
    if learned.labels:
        yield f"{sum(learned.labels.values())} labels from {here}: {_by_class(learned.labels)}."
    else:
        yield f"No label from {here}."
    yield from learned.steps


def _measurements(manifest: Manifest) -> Iterator[str]:
    if manifest.source_validation is not None:
        yield (
            f"Before adaptation it had {manifest.source_validation:.1f}% balanced accuracy on the "
            "source's validation images. They also tuned it, and say little about another site."
        )
    if scored := manifest.validation:
        found = {c: f"{scored.sensitivity[c]:.0f}% of {n}" for c, n in scored.counts.items()}
        yield f"{scored} Sensitivity: {_by_class(found)}."
    else:
        yield "It has no figure from a site. Exporting it with --validate gives it one."
    if agreement := manifest.agreement:
        found = {name: f"{share:.0f}%" for name, share in agreement.by_class.items()}
        yield (
            f"int8 agreed with fp32 on {agreement.overall:.1f}% of {agreement.images} images "
            f"that it was not calibrated on: {_by_class(found)}."
        )


def _comparison(comparison: Comparison) -> Iterator[str]:
    yield f"## The comparison of {comparison.date}"
    yield _list(comparison.sentences())
    for table in comparison_tables(comparison):
        yield from _table(table, "###")
    yield _text(footnote(comparison))


def _by_class(figures: Mapping[str, object]) -> str:
    return ", ".join(f"{name} {figure}" for name, figure in figures.items())


def _table(table: Table, level: str) -> tuple[str, str]:
    header, *rows = ([_text(cell) for cell in row] for row in (table.header, *table.rows))
    return f"{level} {_text(table.title)}", tabulate(rows, header, "github", disable_numparse=True)


def _list(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_text(line)}" for line in lines)


def _text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#&!~])", r"\\\1", " ".join(text.split()))
