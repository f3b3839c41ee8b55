"""The one rule that gives each row of an `ImageTable` its split."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from locum.common.data.errors import DataError
from locum.common.data.folders import image_stem
from locum.common.data.splits import (
    DEFAULT_SHARES,
    SPLITS,
    VAL_FROM_TRAIN,
    Split,
    SplitRule,
    draw_split,
)
from locum.common.data.table import ImageTable, Row, image_digest
from locum.common.data.text import fold


def with_splits(
    table: ImageTable,
    rule: SplitRule = "by patient",
    shares: Mapping[Split, float] = DEFAULT_SHARES,
) -> ImageTable:
    """Keep the data's own splits, and draw those that it lacks.

    A patient with images in several splits belongs to the last of train, val and test. Their
    other images are in no split.
    """
    given = {row.split for row in table if row.label}
    if len(given) > 1 and None in given:
        stray = next(row for row in table if row.label and not row.split)
        raise DataError(f"{stray.path} is outside the train, val and test folders. Move it in.")
    table = replace(table, has_own_splits=any(given), split_rule=rule)
    if rule != "by patient":
        from locum.common.migrations.splits import split_as_released

        return kept_apart(table.having(split_as_released(rule, table.rows, table.roots)))
    if "val" in given:
        return kept_apart(table)
    to_draw, shares = ("train", VAL_FROM_TRAIN) if any(given) else (None, shares)
    rows = (
        row._replace(split=draw_split(name, shares)) if row.split == to_draw else row
        for row, name in zip(table, names_to_draw(table, table.roots), strict=True)
    )
    return kept_apart(table.having(rows)) if any(given) else table.having(rows)


def kept_apart(table: ImageTable) -> ImageTable:
    """With no split for a row whose patient is also in a later one."""
    splits = defaultdict(set)
    for row in table:
        if row.split:
            splits[row.group].add(row.split)
    last = {
        group: max(found, key=SPLITS.index) for group, found in splits.items() if len(found) > 1
    }
    if not last:
        return table
    rows = (r if last.get(r.group, r.split) == r.split else r._replace(split=None) for r in table)
    return replace(table.having(rows), straddling=sorted(last))


def names_to_draw(rows: Iterable[Row], roots: Sequence[Path]) -> Iterator[str]:
    """The patient or the lesion. A lone image goes by its path, less what machines differ in."""
    # Unlike `resolve`, `abspath` leaves links as they are.
    starts = [os.path.join(os.path.abspath(root), "") for root in roots]  # noqa: PTH100, PTH118
    for row in rows:
        if named := row.patient or row.lesion:
            yield named
        elif row.picture is not None:
            yield image_digest(np.asarray(row.picture))
        else:
            whole = os.path.abspath(row.path)  # noqa: PTH100
            start = next(filter(whole.startswith, starts), None)
            inside = whole.removeprefix(start) if start else "/".join(Path(whole).parts[-2:])
            yield fold(image_stem(inside.replace(os.sep, "/")))
