"""The flags that say how to read a label table."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from locum.common.data.layout import Layout


def add_table_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the label table, where its header does not say enough")
    group.add_argument("--image-column", metavar="NAME", help="the column that names the image")
    group.add_argument(
        "--label-column",
        action="append",
        default=[],
        metavar="NAME",
        help="the column of labels; repeat it where each class has a column of 0 and 1",
    )
    group.add_argument("--group-column", metavar="NAME", help="the column of patients or lesions")
    group.add_argument("--unmarked", metavar="CLASS", help="the class of a row of zeros")
    group.add_argument(
        "--map",
        action="append",
        default=[],
        type=pair,
        metavar="LABEL=CLASS",
        help="rename a label; repeatable, '*' stands for any text, and no CLASS leaves it out",
    )
    group.add_argument(
        "--where",
        action="append",
        default=[],
        type=pair,
        metavar="COLUMN=VALUE",
        help="only these rows",
    )
    group.add_argument(
        "--image-folder",
        type=Path,
        metavar="DIR",
        help="where the images are (default: the table's own folder)",
    )


def table_layout(arguments: argparse.Namespace) -> "Layout":
    from locum.common.data.layout import Layout
    from locum.common.errors import InputError

    for flag, pairs in (("--map", arguments.map), ("--where", arguments.where)):
        if len(dict(pairs)) < len(set(pairs)):
            raise InputError(f"{flag} gives one name two values. Keep one.")
    return Layout(
        image_column=arguments.image_column,
        label_columns=tuple(arguments.label_column),
        group_column=arguments.group_column,
        unmarked=arguments.unmarked,
        where=dict(arguments.where),
        classes=dict(arguments.map),
        images=arguments.image_folder,
    )


def pair(text: str) -> tuple[str, str]:
    name, equals, value = text.rpartition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form NAME=VALUE")
    return name, value
