"""The table of labels that a site learns from."""

from dataclasses import replace
from pathlib import Path

from locum.client.data.image_names import normalised
from locum.client.folder import SiteConfig
from locum.common.data.errors import DataError
from locum.common.data.layout import Layout
from locum.common.data.locator import Locator
from locum.common.data.splits import Split
from locum.common.data.tables import Row, read_table, row_splits
from locum.common.data.text import class_key


def read_label_table(config: SiteConfig) -> dict[Path, tuple[Row, Split | None]]:
    """Each image's row and split. A row with no label still names the image's patient."""
    if not (table := config.labels):
        return {}
    layout = config.label_layout or Layout()
    rows = [row for row in read_table(table, layout) if row.image]
    splits = row_splits(rows, table)
    locator = Locator(table, layout.images or (config.images if config.images.is_dir() else None))
    found: dict[Path, tuple[Row, Split | None]] = {}
    for row in rows:
        image = normalised(locator.locate(row))
        first, split = found.get(image, (row, splits[row]))
        pairs = [(first.label, row.label), (first.group_key, row.group_key)]
        if split != splits[row] or any(a and b and class_key(a) != class_key(b) for a, b in pairs):
            raise DataError(
                f"{table}, lines {first.line} and {row.line}: {row.image} has two labels, "
                "patients or splits. Keep one of the rows."
            )
        merged = replace(first, label=first.label or row.label, group=first.group or row.group)
        found[image] = merged, split
    if found and not any(image.is_file() for image in found):
        raise DataError(
            f"None of the images that {table} names, such as {rows[0].image}, is in "
            f"{config.images} or beside the table."
        )
    return found
