"""What the commands' parsers share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Command = Callable[[argparse.Namespace], int | None]

DATA_HELP = "a folder of class folders, a folder with a labels.csv, or a label table"


def add_command(
    commands: Commands,
    name: str,
    run: Command,
    extra: str | None = None,
) -> argparse.ArgumentParser:
    """Add a command whose help is the docstring of `run`, and which needs an `extra`."""
    summary = (run.__doc__ or "").partition("\n")[0]
    parser = commands.add_parser(name, help=summary, description=run.__doc__, allow_abbrev=False)
    parser.set_defaults(run=run, extra=extra)
    return parser


def add_out(parser: argparse.ArgumentParser, metavar: str, meaning: str) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar=metavar, help=meaning)


def add_data_root(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        metavar="ROOT",
        help="where the study's paths start (default: its folder)",
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", default="auto", help="cpu, cuda or cuda:N (default: CUDA when present)"
    )


def add_provider(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--provider", metavar="NAME", help="ONNX Runtime's execution provider (default: cpu)"
    )


def add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seed", type=natural, metavar="N", help="the random seed (default: the file's, or 0)"
    )


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="settings, or a whole study, in TOML"
    )


def add_new_class(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--new-class",
        type=_named_folder,
        action="append",
        default=[],
        metavar="NAME=DIR",
        help="add a class from a folder of its examples; repeatable",
    )


def _named_folder(text: str) -> tuple[str, Path]:
    from locum.common.names import check_class_name

    name, _, folder = text.partition("=")
    if not folder:
        raise argparse.ArgumentTypeError(f"write it as NAME=DIR, not '{text}'")
    try:
        # A shell expands no ~ after the equals sign.
        return check_class_name(name), Path(folder).expanduser()
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def add_case_mix(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--case-mix", metavar="nv=80,mel=20", help="the site's rough class shares")


def natural(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**63):
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 0 upwards")
    return int(text)
