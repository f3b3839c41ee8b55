"""Tables on standard output."""

from collections.abc import Iterable, Sequence


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1
) -> None:
    from tabulate import tabulate

    cells = [[_cell(value) for value in row] for row in rows]
    sides = ["left"] * text_columns + ["right"] * (len(header) - text_columns)
    print(tabulate(cells, header, disable_numparse=True, colalign=sides if cells else None))


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.1f}"
    # A file's name must not be able to steer the terminal.
    return "".join(c if c.isprintable() else "?" for c in ("-" if value is None else str(value)))
