"""`locum export`."""

import argparse
from pathlib import Path

from locum.cli.parsing import Commands, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "export", export, "train")
    parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    parser.add_argument("--out", type=Path, required=True, metavar="model.onnx")


def export(arguments: argparse.Namespace) -> None:
    """Write a bundle as one ONNX file, checked against PyTorch."""
    from locum.common.bundle import Bundle
    from locum.common.files import check_writable
    from locum.export.writer import export_onnx

    check_writable(arguments.out, arguments.bundle)
    difference = export_onnx(Bundle.load(arguments.bundle), arguments.out)
    print(f"Wrote {arguments.out}. Its probabilities are within {difference:.1e} of PyTorch's.")
