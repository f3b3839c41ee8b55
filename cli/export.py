"""`locum export`."""

from pathlib import Path

from locum.cli.evaluate import print_comparison
from locum.cli.flags import InUse, Source, Split, TableFlags
from locum.cli.printing import print_lines


def export(
    bundle: Path,
    /,
    *,
    out: Path,
    int8: Path | None = None,
    validate: Path | None = None,
    split: Split | None = None,
    site: str | None = None,
    source: Source = None,
    in_use: InUse = None,
    intended_use: str | None = None,
    table: TableFlags = TableFlags(),
) -> int:
    """Write a bundle as one ONNX file, checked against PyTorch, with a model card beside it.

    Args:
        bundle: The model to export.
        out: The .onnx file to write.
        int8: Quantise the model, with these images of the site's own.
        validate: Score it on a site's labelled images, and set its alerts on them.
        split: The part of those to score (default: test where they have splits, and else all).
        site: Whose images those are (default: the site that it was adapted to, or their folder).
        intended_use: A text for the model card.
    """
    from locum.exporting import export_onnx

    written = export_onnx(
        bundle,
        out,
        int8=int8,
        validate=validate,
        split=split,
        layout=table.layout(),
        source=source,
        in_use=in_use,
        site=site,
        intended_use=intended_use,
    )
    manifest = written.predictor.manifest
    if written.comparison:
        print_comparison(written.comparison)
    print_lines("Alerts", [f"{manifest.title(c)}: {alert}" for c, alert in manifest.alerts.items()])
    print_lines("Its figure", [manifest.standing])
    print(f"\nIn fp32, its probabilities are within {written.difference:.1e} of PyTorch's.")
    if agreement := manifest.agreement:
        print(f"int8 agrees with fp32 on {agreement.overall:.1f}% of {agreement.images} images.")
    print(f"Wrote {written.path} and {written.card}")
    return 1 if written.unreadable else 0
