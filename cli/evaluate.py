"""`locum evaluate`."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from locum.cli.parsing import DATA_HELP, Commands, add_command
from locum.cli.printing import print_lines, print_table
from locum.cli.table_flags import add_table_flags, table_layout

if TYPE_CHECKING:
    from locum.common.scoring.comparison import Comparison


def register(commands: Commands) -> None:
    parser = add_command(commands, "evaluate", evaluate)
    parser.add_argument("model", type=Path, metavar="MODEL", help="an ONNX model or a bundle")
    parser.add_argument("data", type=Path, metavar="DATA", help=DATA_HELP)
    add_rivals(parser)
    add_table_flags(parser)
    parser.add_argument(
        "--split",
        choices=["train", "val", "test", "all"],
        default="all",
        help="the part of DATA to score (default: all)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with the mistakes")


def add_rivals(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--source",
        type=Path,
        metavar="MODEL",
        help="compare it with this source model (default: the shared model in a site's bundle)",
    )
    parser.add_argument(
        "--in-use", type=Path, metavar="MODEL", help="compare it with the model that it may replace"
    )


def evaluate(arguments: argparse.Namespace) -> int:
    """Score a model on labelled images, and say whether it is better or worse than others.

    Images that gave a model a label or an example are left out, with their patients.
    """
    from locum import evaluation
    from locum.common.model.manifest import NOTICE

    found = evaluation.evaluate(
        arguments.model,
        arguments.data,
        split=arguments.split,
        layout=table_layout(arguments),
        source=arguments.source,
        in_use=arguments.in_use,
    )
    if arguments.json:
        entries = {
            "split": arguments.split,
            "unreadable": found.left_out.unreadable,
            "verdict": found.verdict,
            "comparison": found.model_dump(mode="json"),
        }
        print(json.dumps(found.candidate.metrics.summary() | entries))
    else:
        print_comparison(found)
        print(f"\n{NOTICE}")
    return 1 if found.left_out.unreadable else 0


def print_comparison(comparison: "Comparison") -> None:
    from locum.common.scoring.tables import comparison_tables, footnote

    for title, header, rows in comparison_tables(comparison):
        print(f"{title}:\n")
        print_table(header, rows)
        print()
    print(footnote(comparison))
    alone = [] if comparison.gains else ["None. Name a model to compare with: --source, --in-use."]
    print_lines("Verdict", [*alone, *comparison.sentences()])
