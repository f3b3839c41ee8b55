"""Where a model comes from, in the words of its card and its report."""

import json
from collections.abc import Iterator, Mapping

from locum.common.model.manifest import Manifest
from locum.common.model.provenance import Step
from locum.common.scoring.tables import Table


def origins(manifest: Manifest) -> Iterator[str]:
    """What it learned from, in sentences."""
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
        whole = (100 if max(mix.values()) >= 1 else 1) if manifest.findings else sum(mix.values())
        shares = {name: f"{share / whole:.0%}" for name, share in mix.items()}
        yield f"The case mix that {here} stated: {by_class(shares)}."
    if learned.labels:
        kind = "findings marked in the labels" if manifest.findings else "labels"
        yield f"{sum(learned.labels.values())} {kind} from {here}: {by_class(learned.labels)}."
    else:
        yield f"No label from {here}."
    yield from learned.steps


def recalibrated(manifest: Manifest) -> str:
    assert manifest.recalibration
    is_stated = manifest.learned_from and manifest.learned_from.case_mix
    return (
        f"Its probabilities are recalibrated on {manifest.recalibration.patients} labelled "
        "patients of the site. They take the classes to be as common as "
        + ("the case mix says." if is_stated else "among those patients.")
    )


def record_of(step: Step) -> Table:
    """What is needed to repeat one step."""
    settings = (f"{name} = {json.dumps(v)}" for name, v in step.settings.items() if v is not None)
    rows = {
        "seed": "" if step.seed is None else str(step.seed),
        "settings": "; ".join(settings),
        **{f"SHA-256 of {name}": digest for name, digest in step.data.items()},
        "versions": by_class(step.versions),
    }
    return Table(f"The record of {step.command}", ["", ""], [[*r] for r in rows.items() if r[1]])


def by_class(figures: Mapping[str, object]) -> str:
    return ", ".join(f"{name} {figure}" for name, figure in figures.items())
