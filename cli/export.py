"""`locum export`."""

from pathlib import Path

from locum.cli.evaluate import print_comparison, print_fitted
from locum.cli.flags import Alerts, InUse, ReportFlags, Source, Split, TableFlags, chosen_alerts
from locum.cli.printing import print_lines
from locum.common.errors import InputError


def export(
    bundle: Path,
    /,
    *,
    out: Path,
    int8: Path | None = None,
    validate: Path | None = None,
    split: Split | None = None,
    site: str | None = None,
    alert: Alerts = (),
    no_recalibration: bool = False,
    source: Source = None,
    in_use: InUse = None,
    intended_use: str | None = None,
    report: ReportFlags = ReportFlags(),
    table: TableFlags = TableFlags(),
) -> int:
    """Write a bundle as one ONNX file, checked against PyTorch, with a model card beside it.

    Args:
        bundle: The model to export.
        out: The .onnx file to write.
        int8: Quantise the model, with these images of the site's own.
        validate: Score it on a site's labelled images, which also set its alerts and
            recalibrate its probabilities.
        split: The part of those to score (default: test where they have splits, and else all).
        site: Whose images those are (default: the site that it was adapted to, or their folder).
        no_recalibration: Leave the probabilities alone, as where the labelled images hold more of
            a class than the site sees.
        intended_use: A text for the model card.
    """
    from locum.common.data.outputs import check_outputs

    choices = chosen_alerts(alert)
    if outputs := report.outputs():
        if not validate:
            raise InputError("--report and --scores need labelled images. Give --validate.")
        check_outputs([out, *outputs], [bundle, validate, source, in_use])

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
        by=report.by,
        site=site,
        alerts=choices,
        recalibrate=not no_recalibration,
        intended_use=intended_use,
    )
    manifest = written.predictor.manifest
    if written.comparison:
        print_comparison(written.comparison)
        report.write(written.comparison)
    print_fitted(manifest)
    print_lines("Its figure", [manifest.standing])
    print(f"\nIn fp32, its probabilities are within {written.difference:.1e} of PyTorch's.")
    if agreement := manifest.agreement:
        print(f"int8 agrees with fp32 on {agreement.overall:.1f}% of {agreement.images} images.")
    print(f"Wrote {written.path} and {written.card}")
    return 1 if written.unreadable else 0
