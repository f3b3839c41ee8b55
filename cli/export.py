"""`locum export`."""

import argparse
from pathlib import Path

from locum.cli.evaluate import add_rivals, print_comparison
from locum.cli.parsing import Commands, add_command, add_out
from locum.cli.printing import print_lines
from locum.cli.table_flags import add_table_flags, table_layout


def register(commands: Commands) -> None:
    parser = add_command(commands, "export", export, "train")
    parser.add_argument("bundle", type=Path, metavar="BUNDLE", help="the model to export")
    add_out(parser, "model.onnx", "where to write it")
    parser.add_argument(
        "--int8", type=Path, metavar="IMAGES", help="quantise, with the site's own images"
    )
    parser.add_argument(
        "--validate",
        type=Path,
        metavar="DATA",
        help="score it on a site's labelled images, and set its alerts on them",
    )
    parser.add_argument(
        "--split",
        choices=["train", "val", "test", "all"],
        help="of DATA (default: test where it has splits of its own, and else all)",
    )
    parser.add_argument(
        "--site",
        metavar="NAME",
        help="whose images DATA holds (default: the site that it was adapted to, or DATA's folder)",
    )
    add_rivals(parser)
    parser.add_argument("--intended-use", metavar="TEXT", help="for the model card")
    add_table_flags(parser)


def export(arguments: argparse.Namespace) -> int:
    """Write a bundle as one ONNX file, checked against PyTorch, with a model card beside it."""
    from locum.exporting import export_onnx

    written = export_onnx(
        arguments.bundle,
        arguments.out,
        int8=arguments.int8,
        validate=arguments.validate,
        split=arguments.split,
        layout=table_layout(arguments),
        source=arguments.source,
        in_use=arguments.in_use,
        site=arguments.site,
        intended_use=arguments.intended_use,
    )
    manifest = written.predictor.manifest
    if written.comparison:
        print_comparison(written.comparison)
    print_lines("Alerts", [f"{manifest.title(c)}: {alert}" for c, alert in manifest.alerts.items()])
    print_lines("Validation", [manifest.standing])
    print(f"\nIn fp32, its probabilities are within {written.difference:.1e} of PyTorch's.")
    if agreement := manifest.agreement:
        print(f"int8 agrees with fp32 on {agreement.overall:.1f}% of {agreement.images} images.")
    print(f"Wrote {written.path} and {written.card}")
    return 1 if written.unreadable else 0
